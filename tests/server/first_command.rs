//! What somebody who comes from another server types first.

use crate::support::{Protocol, Request, Setup};

fn bare() -> Setup {
    Setup::new().without("--root")
}

#[test]
fn a_directory_may_stand_alone_but_a_commands_name_wins() {
    let setup = bare().file("a", "a");
    setup.clone().args(["root"]).start().get("/a").serves("a");
    setup.home.write("check/b", "b");
    setup.run(&["check"]).succeeded().says("is ok");
    setup.run(&["explain", "/b", "./check"]).succeeded().says("200 OK");
    setup.clone().args(["./check"]).start().get("/b").serves("b");
    assert!(!setup.run(&["root", "--root", "check"]).says("--root").status.success());
}

#[test]
fn other_servers_habits_get_a_pointer() {
    for (words, pointer) in [
        ("--host 0.0.0.0", "--listen"),
        ("--bind=::", "--listen"),
        ("--cert a.pem", "--tls-cert"),
        ("--key a.pem", "--tls-key"),
        ("--single", "--spa"),
        ("--open", "open the URL"),
        ("-d root", "--root"),
        ("8000", "--port 8000"),
        ("chekc", "\"check\""),
    ] {
        let finished = bare().run(&Vec::from_iter(words.split(' ')));
        assert!(!finished.says(pointer).status.success() && !finished.stderr.contains("--hsts"));
    }
}

#[test]
fn the_printed_url_opens_as_it_is() {
    let setup = Setup::new().file("index.html", "home").args(["--base-path", "/my app"]);
    let server = setup.args(["--listen", "0.0.0.0:0"]).start();
    let port = server.address().port();
    server.wait_for_line(&format!("listening on http://127.0.0.1:{port}/my%20app/ "));
    server.get("/my%20app/").serves("home");
    let interfaces = if_addrs::get_if_addrs().unwrap().into_iter();
    let network =
        interfaces.filter(|it| it.ip().is_ipv4() && !it.is_loopback() && !it.is_link_local());
    for interface in network.take(1) {
        server
            .wait_for_line(&format!("on your network: http://{}:{port}/my%20app/", interface.ip()));
    }
}

#[test]
fn a_password_needs_no_file() {
    let setup = Setup::new().file("a", "a");
    let by_flags = setup.clone().args(["--auth", "ann:p:w,1", "--auth", "zoë:two"]);
    for setup in [by_flags, setup.env("POOLED_STATIC_AUTH", "ann:p:w,1\r\nzoë:two")] {
        let server = setup.start();
        let get = |login| server.client(Protocol::Http1).send(&Request::get("/a").login(login));
        server.get("/a").has_status(401);
        assert_eq!(
            ["ann:p:w,1", "zoë:two", "ann:two", "bob:two", "ann:"].map(|it| get(it).status),
            [200, 200, 401, 401, 401]
        );
        get("zoë:two").lists("cache-control", "private");
    }
    let finished = Setup::new().run(&["--auth", "hunter2"]);
    assert!(!finished.says("USER:PASSWORD").stderr.contains("hunter2"));
}

#[test]
fn well_known_names_and_source_files_are_shown_as_text() {
    const TEXT: &str = "text/plain; charset=utf-8";
    let server = Setup::new().start();
    for (name, media_type) in [
        ("LICENSE", TEXT),
        ("README", TEXT),
        ("Makefile", TEXT),
        ("main.rs", TEXT),
        ("a.jsonl", TEXT),
        (".well-known/apple-app-site-association", "application/json"),
        ("a.usdz", "model/vnd.usdz+zip"),
        ("program", "application/octet-stream"),
    ] {
        server.root.write(name, "<html>");
        server.get(&format!("/{name}")).has_header("content-type", media_type);
    }
}
