//! Rules by path: headers, redirects, media types and the base path.

use crate::ways::{TEN, every_way};

const IMMUTABLE: &str = "public, max-age=31536000, immutable";

#[test]
fn the_header_flag_applies_to_every_answer_but_errors_are_not_cacheable() {
    every_way(
        |setup| {
            let setup = setup.args(["--header", "Content-Security-Policy: img-src a:b, c"]);
            setup.args(["--header", "Cache-Control: max-age=60"])
        },
        |way| {
            for (target, header, status, caching) in [
                ("/ten.txt", ("Accept", "*/*"), 200, "max-age=60"),
                ("/ten.txt", ("Range", "bytes=1-2"), 206, "max-age=60"),
                ("/ten.txt", ("If-None-Match", "*"), 304, "max-age=60"),
                ("/ten.txt", ("Range", "bytes=50-"), 416, "no-cache"),
                ("/missing", ("Accept", "*/*"), 404, "no-cache"),
            ] {
                way.get_with(target, &[header])
                    .has_status(status)
                    .has_header("content-security-policy", "img-src a:b, c")
                    .has_header("cache-control", caching);
            }
            way.get(&"/long".repeat(2000))
                .has_status(414)
                .has_header("content-security-policy", "img-src a:b, c")
                .has_header("cache-control", "no-cache");
        },
    );
}

#[test]
fn a_long_lived_rule_never_makes_a_404_cacheable() {
    let config = "[[headers]]\nmatch = '/fonts/**'\nset = { Cache-Control = 'max-age=9999' }";
    every_way(
        |setup| setup.config(config).args(["--immutable", "/assets/**"]),
        |way| {
            for (name, caching) in [("assets/js/a.js", IMMUTABLE), ("fonts/a.woff", "max-age=9999")]
            {
                let target = format!("/{name}");
                way.get(&target).has_status(404).has_header("cache-control", "no-cache");
                way.root.write("404.html", "missing");
                way.get(&target).has_status(404).has_header("cache-control", "no-cache");
                way.root.remove("404.html").write(name, TEN);
                way.get(&target).serves(TEN).has_header("cache-control", caching);
            }
        },
    );
}

#[test]
fn header_rules_match_the_normalised_path_and_later_ones_win() {
    let config = r#"
        [[headers]]
        match = "/docs/**"
        set = { "X-Rule" = "deep" }
        [[headers]]
        match = "/docs/*"
        set = { "x-rule" = "shallow" }
        [[headers]]
        match = "*.js"
        set = { "X-Rule" = "script", "X-Content-Type-Options" = "", "Content-Type" = "text/x-own" }
        [[headers]]
        match = "/docs/plain/**"
        set = { "X-Rule" = "", "Cache-Control" = "" }
    "#;
    every_way(
        |setup| setup.config(config),
        |way| {
            for name in ["docs/a", "docs/x/a", "docs/x/a.js", "docs/plain/a", "docsx/a"] {
                way.root.write(name, TEN);
            }
            for (target, rule) in [
                ("/docs/a", Some("shallow")),
                ("//%64ocs//a?x.js", Some("shallow")),
                ("/docs/x/a", Some("deep")),
                ("/docs/x/a.js", Some("script")),
                ("/docs/plain/a", None),
                ("/docsx/a", None),
            ] {
                assert_eq!(way.get(target).serves(TEN).header("x-rule"), rule, "{target}");
            }
            let script = way.get("/docs/x/a.js");
            script.lacks_header("x-content-type-options").has_header("content-type", "text/x-own");
            way.get("/docs/plain/a").lacks_header("cache-control");
            way.get("/docs/missing").has_status(404).lacks_header("x-rule");
        },
    );
}

#[test]
fn the_first_matching_redirect_answers_and_keeps_the_query() {
    let config = r#"
        redirect = [
            { from = "/ten.txt", to = "https://example.com/ten", status = 302 },
            { from = "/blog/special", to = "/special", status = 307 },
            { from = "/blog/*", to = "/news/$1" },
            { from = "/swap/*/and/*", to = "/$2/$1", status = 308 },
            { from = "/find/*", to = "/search?q=$1", status = 303 },
            { from = "/strip/*", to = "/$1" },
        ]
    "#;
    every_way(
        |setup| setup.config(config),
        |way| {
            for (target, status, location) in [
                ("/ten.txt", 302, "https://example.com/ten"),
                ("/blog/special", 307, "/special"),
                ("/blog/2020/a?x=1", 301, "/news/2020/a?x=1"),
                ("/blog/2020/a?x=2", 301, "/news/2020/a?x=2"),
                ("//%62log/a", 301, "/news/a"),
                ("/blog/a%20b%3F%0D%0A", 301, "/news/a%20b%3F%0D%0A"),
                ("/swap/a/b/and/c", 308, "/c/a/b"),
                ("/find/a?x=1", 303, "/search?q=a&x=1"),
                ("/strip//example.com", 301, "/example.com"),
                ("/strip/%5Cexample.com", 301, "/%5Cexample.com"),
            ] {
                way.get(target).has_status(status).has_header("location", location);
            }
            way.get("/blogger").has_status(404);
            way.get("/ten.txt/x").has_status(404);
        },
    );
}

#[test]
fn media_types_can_be_added_and_replaced() {
    let config = "[media-types]\ntrack = 'application/gpx+xml'\ntxt = 'text/plain; charset=koi8-r'";
    every_way(
        |setup| setup.file("a.TRACK", "").file("a.png", "").config(config),
        |way| {
            way.get("/a.TRACK").has_header("content-type", "application/gpx+xml");
            way.get("/ten.txt").has_header("content-type", "text/plain; charset=koi8-r");
            way.get("/a.png").has_header("content-type", "image/png");
        },
    );
}

#[test]
fn a_base_path_moves_the_site_and_its_rules() {
    let config = "[[redirect]]\nfrom = '/old/*'\nto = '/new/$1'";
    every_way(
        |setup| {
            let setup = setup.file("index.html", "shell").file("dir/index.html", "dir");
            setup.config(config).args(["--base-path", "/app", "--immutable", "/ten.txt", "--spa"])
        },
        |way| {
            let navigation = [("Accept", "text/html")];
            way.get("/app/").serves("shell");
            way.get_with("/app/users/7", &navigation).serves("shell");
            way.get("/app/ten.txt").serves(TEN).has_header("cache-control", IMMUTABLE);
            for (target, location) in [
                ("/app", "/app/"),
                ("/app?x=1", "/app/?x=1"),
                ("/app/dir", "/app/dir/"),
                ("/app/old/a", "/app/new/a"),
            ] {
                way.get(target).has_status(301).has_header("location", location);
            }
            for target in ["/ten.txt", "/appten.txt", "/application/", "/old/a", "/app/../ten.txt"]
            {
                way.get_with(target, &navigation).has_status_in(&[400, 404]);
            }
        },
    );
}

#[test]
fn headers_larger_than_an_http2_frame_arrive_whole() {
    // Header compression cannot shorten this character.
    let value = "~".repeat(40_000);
    every_way(
        |setup| setup.args(["--header", &format!("X-Large: {value}")]),
        |way| {
            for _ in 0..2 {
                way.get("/ten.txt").serves(TEN).has_header("x-large", &value);
            }
        },
    );
}

#[test]
fn the_config_file_has_rewrites_and_rules_that_yield_to_files() {
    let config = "redirect = [{ from = '/latest/*', to = '/v2/$1', status = 200 }, \
                  { from = '/*.txt', to = '/elsewhere', force = false }, { from = '/old', to = '/v2/a', status = 410 }]\n\
                  immutable = '/v2/**'";
    every_way(
        |setup| setup.file("v2/a", "two").file("latest/own", "own").config(config),
        |way| {
            way.get("/latest/a").serves("two").has_header("cache-control", "no-cache");
            way.get("/latest/own").serves("own");
            way.get("/ten.txt").has_status(200);
            way.get("/none.txt").has_header("location", "/elsewhere");
            way.get("/old").has_status(410).has_body("two");
        },
    );
}

#[test]
fn check_names_a_redirect_that_cannot_be_meant_and_the_server_still_starts() {
    let rule = |from, to| format!("[[redirect]]\nfrom = '{from}'\nto = '{to}'\n");
    for (rules, complaint) in [
        (
            rule("/a", "/b") + &rule("/b", "/a"),
            "config.toml:1: this redirect never ends: /a to /b to /a",
        ),
        (rule("/x", "/y") + &rule("/a/*", "/a/x/$1"), "config.toml:4: this redirect never ends"),
        (rule("/a/*", "/b/:splat"), "config.toml:3: to holds :splat"),
    ] {
        let setup = crate::support::Setup::new().config(&rules);
        assert!(!setup.run(&["check"]).says(complaint).status.success());
        setup.start().wait_for_line(complaint);
    }
}
