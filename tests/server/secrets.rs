//! The keys, password files, config and logs in use get 404 by any name, and are not listed.

use crate::support::tls::Identity;
use crate::support::{Client, Process, Protocol, Request, Server, Setup, encode, wait_for};

const SECRETS: [&str; 4] = ["key.pem", "users", "config.toml", "access.log"];
const GUARD: &str = "[[auth]]\nprefix = '/private'\nhtpasswd = 'users'\n";

fn users() -> String {
    format!("member:{}\n", bcrypt::hash("password", 4).unwrap())
}

/// Serves its own working directory, as the default root does.
fn careless() -> Setup {
    let setup = Setup::new().without("--root").tls().config(GUARD);
    setup.home.write("users", users()).write("access.log", "").write("public.txt", "public");
    setup.args(["--access-log", "access.log", "--listing"])
}

fn with_and_without_the_cache(prepare: impl Fn() -> Setup, case: impl Fn(&Server)) {
    for cache_size in ["16MiB", "0"] {
        println!("with a cache of {cache_size}");
        case(&prepare().args(["--cache-size", cache_size]).start());
    }
}

/// Asks often enough for the answer to be cached.
#[track_caller]
fn assert_hidden(server: &Server, name: &str) {
    let target = format!("/{name}");
    for protocol in Protocol::ALL {
        let mut client = server.client(protocol);
        for request in [
            Request::get(&target),
            Request::head(&target),
            Request::get(&target).header("Range", "bytes=0-"),
            Request::get(&target).header("If-None-Match", "*"),
            Request::get(&target).header("Accept-Encoding", "gzip, br, zstd"),
        ] {
            client.send(&request).has_status(404).lacks_header("content-range");
        }
    }
}

#[track_caller]
fn assert_not_listed(server: &Server, names: &[&str]) {
    for accept in ["text/html", "application/json"] {
        let reply =
            server.client(Protocol::Http1).send(&Request::get("/").header("Accept", accept));
        let page = reply.has_status(200).text();
        assert!(page.contains("public.txt"), "{page}");
        for name in names {
            assert!(!page.contains(&format!("{name}\"")), "{name} is listed in {page}");
        }
    }
}

fn cache(server: &Server, name: &str) {
    for _ in 0..3 {
        server.get(&format!("/{name}")).serves(server.home.read(name));
        server.get("/").has_status(200);
    }
}

fn reload(server: &Server) {
    server.signal("HUP");
    server.wait_for_line("reloaded the configuration");
}

#[test]
fn secrets_under_the_root_are_neither_served_nor_listed() {
    with_and_without_the_cache(careless, |server| {
        SECRETS.iter().for_each(|name| assert_hidden(server, name));
        assert_not_listed(server, &SECRETS);
    });
}

#[test]
fn a_certificate_and_files_that_only_share_a_name_with_a_secret_are_served() {
    with_and_without_the_cache(careless, |server| {
        cache(server, "cert.pem");
        assert!(server.get("/").text().contains("cert.pem"));
        for name in SECRETS {
            server.home.write(format!("examples/{name}"), "an example");
            server.get(&format!("/examples/{name}")).serves("an example");
        }
    });
}

#[test]
fn no_link_or_other_name_leads_to_a_secret() {
    with_and_without_the_cache(
        || careless().args(["--clean-urls"]),
        |server| {
            let home = server.home.link("self", ".");
            for name in SECRETS {
                let [soft, hard] = ["soft", "hard"].map(|kind| format!("{kind}-{name}"));
                home.link(&soft, home.join(name)).hard_link(&hard, name);
                home.hard_link(format!("of-{name}/index.html"), name);
                home.hard_link(format!("page-{name}.html"), name);
                home.write(format!("{name}.gz"), encode("gzip", &home.read(name)));
                let others = [
                    format!("self/{name}"),
                    format!("of-{name}/index.html"),
                    format!("page-{name}"),
                ];
                for other in others.iter().map(String::as_str).chain([&soft, &hard, name]) {
                    assert_hidden(server, other);
                }
                assert_not_listed(server, &[&soft, &hard]);
                // With no index file, the directory is listed.
                let directory = server.get(&format!("/of-{name}/"));
                assert!(
                    directory.status == 404 || directory.text().contains("Index of"),
                    "{directory:?}"
                );
            }
        },
    );
}

#[test]
fn a_secret_outside_the_root_is_not_reached_by_a_link_or_a_mount() {
    let prepare = || {
        let setup = careless().args(["--root", "root", "--symlinks", "any"]);
        setup.home.append("config.toml", "[[mount]]\nprefix = '/home'\nroot = '.'\n");
        setup
    };
    with_and_without_the_cache(prepare, |server| {
        server.get("/home/public.txt").serves("public");
        for name in SECRETS {
            server.root.link(format!("soft-{name}"), server.home.join(name));
            server.root.hard_link(format!("hard-{name}"), server.home.join(name));
            for prefix in ["soft-", "hard-", "home/"] {
                assert_hidden(server, &format!("{prefix}{name}"));
            }
        }
    });
}

#[test]
fn a_secret_is_not_sent_as_an_error_page_or_an_app_shell() {
    with_and_without_the_cache(
        || careless().args(["--spa"]),
        |server| {
            server.home.link("404.html", "key.pem").hard_link("index.html", "key.pem");
            for (target, accept) in [("/missing.js", "*/*"), ("/route", "text/html")].repeat(3) {
                let request = Request::get(target).header("Accept", accept);
                let reply = server.client(Protocol::Http1).send(&request);
                assert!(!reply.text().contains("PRIVATE KEY"), "{reply:?}");
            }
        },
    );
}

#[test]
fn a_password_does_not_open_the_password_file() {
    let setup = Setup::new().config("[[auth]]\nhtpasswd = 'root/users'").file("users", users());
    let server = setup.file("a.txt", "a").start();
    let mut client = server.client(Protocol::Http1);
    client.send(&Request::get("/a.txt").login("member:password")).serves("a");
    client.send(&Request::get("/users").login("member:password")).has_status(404);
}

#[test]
fn the_secrets_of_one_site_are_not_served_by_another() {
    let site = "[[site]]\nhosts = ['other.test']\nroot = 'other'\n\
        tls-cert = 'root/both.pem'\ntls-key = 'root/both.pem'\n\
        [[site.auth]]\nhtpasswd = 'root/users'";
    let identity = Identity::new(&["other.test"]);
    let setup = Setup::new().tls().config(site).file("users", users()).file("a.txt", "a");
    setup.home.dir("other");
    let server = setup.file("both.pem", identity.certificate_pem + &identity.key_pem).start();
    server.get("/a.txt").serves("a");
    assert_hidden(&server, "both.pem");
    assert_hidden(&server, "users");
}

#[test]
fn a_replaced_secret_is_hidden_at_once_and_after_a_reload() {
    with_and_without_the_cache(careless, |server| {
        for name in SECRETS {
            let twin = format!("twin-{name}");
            server.home.replace(name, server.home.read(name)).hard_link(&twin, name);
            assert_hidden(server, &twin);
            assert_hidden(server, name);
        }
        assert_not_listed(server, &SECRETS);
        reload(server);
        SECRETS.iter().for_each(|name| assert_hidden(server, name));
    });
}

#[test]
fn a_key_that_a_swapped_link_brings_into_use_is_hidden() {
    let prepare = || {
        let setup = careless();
        setup.home.rename("key.pem", "archive/1.pem").link("key.pem", "archive/1.pem");
        setup
    };
    with_and_without_the_cache(prepare, |server| {
        assert_hidden(server, "archive/1.pem");
        let renewed = Identity::new(&["localhost"]);
        server.home.write("archive/2.pem", renewed.key_pem);
        cache(server, "archive/2.pem");
        server.home.replace("cert.pem", renewed.certificate_pem).link("key.pem", "archive/2.pem");
        server.wait_for_line("reloaded the certificate");
        assert_hidden(server, "archive/2.pem");
    });
}

#[test]
fn files_that_a_reload_makes_secret_are_hidden_though_they_were_cached() {
    let settings = |set: &str| {
        format!(
            "tls-cert = '{set}.crt'\ntls-key = '{set}.key'\naccess-log = '{set}.log'\n\
             [[auth]]\nprefix = '/private'\nhtpasswd = '{set}.users'"
        )
    };
    let prepare = || {
        let setup = Setup::new().without("--root").config(&settings("old"));
        for set in ["old", "new"] {
            let identity = Identity::new(&["localhost"]);
            setup.home.write(format!("{set}.crt"), identity.certificate_pem);
            setup.home.write(format!("{set}.key"), identity.key_pem);
            setup.home.write(format!("{set}.users"), users()).write(format!("{set}.log"), "");
        }
        setup.home.write("public.txt", "public");
        setup.args([
            "--listing",
            "--listen",
            "http://127.0.0.1:0",
            "--listen",
            "https://127.0.0.1:0",
        ])
    };
    with_and_without_the_cache(prepare, |server| {
        let names = ["new.key", "new.users", "new.log"];
        names.iter().for_each(|name| cache(server, name));
        server.home.replace("config.toml", settings("new"));
        reload(server);
        names.iter().for_each(|name| assert_hidden(server, name));
        assert_not_listed(server, &names);
    });
}

#[test]
fn a_log_is_hidden_through_its_rotation() {
    with_and_without_the_cache(careless, |server| {
        // Until the signal, lines go to the renamed file.
        server.home.rename("access.log", "access.log.1");
        assert_hidden(server, "access.log.1");
        assert_not_listed(server, &["access.log.1"]);
        server.signal("USR1");
        server.wait_for_line("reopened the access log");
        assert_hidden(server, "access.log");
        server.home.rename("access.log", "access.log.2");
        assert_hidden(server, "access.log.2");
    });
}

#[test]
fn a_log_on_a_redirected_standard_stream_is_hidden() {
    for (log, target) in [("-", "/stdout.txt"), ("/dev/stderr", "/stderr.txt")] {
        let redirect = ["sh", "-c", r#"exec "$@" >>root/stdout.txt 2>>root/stderr.txt"#, "sh"];
        let setup = Setup::new().file("stderr.txt", "").file("a.txt", "a").prefix(redirect);
        let _server = Process::spawn(&mut setup.clone().args(["--access-log", log]).command());
        let address = wait_for("the server to start", || {
            let messages = String::from_utf8(setup.root.read("stderr.txt")).unwrap();
            messages.split_once("listening on http://")?.1.split_once('/')?.0.parse().ok()
        });
        let mut client = Client::new(address, Protocol::Http1);
        client.get("/a.txt").serves("a");
        client.get(target).has_status(404);
    }
}
