//! Several sites by host name, and directories mounted under prefixes.

use crate::support::{Request, Setup};
use crate::ways::{TEN, every_http1_way, every_way};

const SITES: &str = r#"
    [[site]]
    hosts = ["*.example.com"]
    root = "root/wild"
    [[site]]
    hosts = ["*.eu.example.com"]
    root = "root/longer"
    [[site]]
    hosts = ["example.com", "www.eu.example.com"]
    root = "root/exact"
"#;

/// Each site, the top-level one too, has a file `name` that says which it is.
fn sites(setup: Setup, config: &str) -> Setup {
    for name in ["wild", "longer", "exact"] {
        setup.root.dir(name).write("name", name);
    }
    setup.home.write("name", "the working directory");
    setup.file("name", "top").config(config)
}

#[test]
fn the_most_specific_host_pattern_picks_the_site() {
    every_way(
        |setup| sites(setup, SITES),
        |way| {
            for (host, name) in [
                ("example.com", "exact"),
                ("EXAMPLE.com:8080", "exact"),
                ("example.com.", "exact"),
                ("www.eu.example.com", "exact"),
                ("a.example.com", "wild"),
                ("a.b.example.com", "wild"),
                ("eu.example.com", "wild"),
                ("a.eu.example.com", "longer"),
                ("notexample.com", "top"),
                ("example.com.evil.test", "top"),
                ("[::1]:80", "top"),
            ] {
                way.send(&Request::get("/name").host(host)).serves(name);
            }
        },
    );
}

#[test]
fn an_absolute_target_overrides_the_host_header() {
    every_http1_way(
        |setup| sites(setup, SITES),
        |way| {
            way.send(&Request::get("http://example.com/name").host("a.example.com"))
                .serves("exact");
        },
    );
}

#[test]
fn an_unknown_host_gets_the_default_site_or_404() {
    every_way(
        |setup| sites(setup, SITES).without("--root"),
        |way| _ = way.get("/name").has_status(404),
    );
    every_way(
        |setup| sites(setup, &format!("{SITES}\ndefault = true")),
        |way| _ = way.get("/name").serves("exact"),
    );
}

#[test]
fn sites_on_one_directory_keep_their_own_rules() {
    let config = r#"
        header = "X-Shared: yes"
        clean-urls = true
        [media-types]
        txt = "application/x-shared"
        [[redirect]]
        from = "/old"
        to = "/new"
        [[site]]
        hosts = ["open.test"]
        root = "root"
        dotfiles = "allow"
        listing = true
        [[site.headers]]
        match = "*.txt"
        set = { X-Site = "open" }
        [[site]]
        hosts = ["strict.test"]
        root = "root"
        clean-urls = false
    "#;
    every_way(
        |setup| setup.file(".env", "").file("page.html", "").config(config),
        |way| {
            let mut get = |host, target| way.send(&Request::get(target).host(host));
            for target in ["/.env", "/", "/page"] {
                get("open.test", target).has_status(200);
                get("strict.test", target).has_status(404);
            }
            for (host, own) in [("open.test", Some("open")), ("strict.test", None), ("top", None)] {
                let reply = get(host, "/ten.txt");
                reply
                    .has_header("x-shared", "yes")
                    .has_header("content-type", "application/x-shared");
                assert_eq!(reply.header("x-site"), own);
                get(host, "/old").has_status(if host == "top" { 301 } else { 404 });
            }
        },
    );
}

#[test]
fn the_longest_mount_prefix_picks_the_directory_and_its_settings() {
    let config = r#"
        root = "root/site"
        [[mount]]
        prefix = "/dl"
        root = "root/downloads"
        listing = true
        [[mount]]
        prefix = "/dl/nightly"
        root = "root/builds"
        index = "latest"
        dotfiles = "allow"
    "#;
    every_way(
        |setup| {
            for name in ["site/dl/a", "site/dlx/a", "downloads/a", "downloads/sub/.b"] {
                setup.root.write(name, name);
            }
            setup.root.write("builds/latest", "latest").write("builds/.b", TEN);
            setup.root.link("downloads/out", "../site/dlx/a").write("site/dl/shadowed", "");
            setup.without("--root").config(config)
        },
        |way| {
            way.get("/dl/a").serves("downloads/a");
            way.get("/dlx/a").serves("site/dlx/a");
            way.get("/dl/nightly/").serves("latest");
            way.get("/dl/nightly/.b").serves(TEN);
            assert!(way.get("/dl/").has_status(200).text().contains("href=\"sub/\""));
            for target in ["/dl", "/dl/sub", "/dl/nightly"] {
                way.get(target).has_status(301).has_header("location", &format!("{target}/"));
            }
            for target in ["/dlx/", "/dl/sub/.b", "/dl/out", "/dl/shadowed"] {
                way.get(target).has_status(404);
            }
            for target in ["/dl/../ten.txt", "/dl../ten.txt", "/dl/..%2ften.txt"] {
                way.get(target).has_status_in(&[400, 404]);
            }
            way.root.write("downloads/a", "changed");
            way.get("/dl/a").serves("changed");
        },
    );
}
