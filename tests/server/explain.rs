//! `pooled-static explain`.

use crate::support::{Protocol, Request, Setup};
use crate::ways::TEN;

const CONFIG: &str = r#"
    clean-urls = true
    spa = true
    [[headers]]
    match = "*.txt"
    set = { X-Rule = "text" }
    [[redirect]]
    from = "/old/*"
    to = "/new/$1"
    [[auth]]
    prefix = "/private"
    htpasswd = "users"
    [[site]]
    hosts = ["*.example.com"]
    root = "other"
"#;

fn site() -> Setup {
    let setup = Setup::new().file("ten.txt", TEN).file("index.html", "shell").file(".env", "");
    setup.home.write("users", format!("user:{}", bcrypt::hash("password", 4).unwrap()));
    setup.home.write("other/ten.txt", "other");
    setup.root.link("out", "../users").write("dir/index.html", "dir");
    setup.file("a.js", TEN.repeat(100)).config(CONFIG)
}

#[test]
fn it_prints_the_head_that_the_server_sends() {
    let setup = site();
    let server = setup.start();
    for request in [
        Request::get("/ten.txt"),
        Request::get("/ten.txt").host("www.example.com"),
        Request::get("/ten.txt").header("Range", "bytes=2-5"),
        Request::get("/ten.txt").header("If-None-Match", "*"),
        Request::get("/a.js").header("Accept-Encoding", "gzip"),
        Request::get("/route").header("Accept", "text/html"),
        Request::get("/dir?x=1"),
        Request::get("/old/a"),
        Request::get("/private/a"),
        Request::get("/missing.js"),
        Request::get("/%zz"),
    ] {
        let url = format!("http://{}{}", request.host, request.target);
        let headers = request.headers.iter().map(|(name, value)| format!("{name}: {value}"));
        let flags = headers.flat_map(|header| ["-H".to_owned(), header]);
        let finished = setup.clone().args(["explain", &url]).args(flags).run(&[]);
        let reply = server.client(Protocol::Http1).send(&request);
        finished.succeeded().says(&format!("HTTP/1.1 {}", reply.status));
        let printed = finished.stdout.to_lowercase();
        for (name, value) in reply.headers.iter().filter(|(name, _)| name != "date") {
            let line = format!("{name}: {value}").to_lowercase();
            assert!(printed.contains(&line), "no {line} in\n{printed}");
        }
    }
}

#[test]
fn it_names_the_site_the_rules_the_files_tried_and_the_reason_for_a_refusal() {
    let setup = site();
    for (url, expected) in [
        ("http://www.example.com/ten.txt", &["*.example.com", "/other", "/ten.txt"][..]),
        ("/ten.txt", &["/root", "X-Rule"]),
        ("/a.png", &["/a.png:", "/a.png.html:", "/404.html:"]),
        ("/old/a", &["redirect", "/new/a"]),
        ("/private/a", &["/private", "401"]),
        ("/out", &["leaves the root", "--symlinks"]),
        ("/.env", &["--dotfiles"]),
    ] {
        let finished = setup.run(&["explain", url]);
        for text in expected {
            finished.says(text);
        }
    }
}
