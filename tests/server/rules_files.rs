//! `_redirects` and `_headers`.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::archives::unzip;
use crate::support::{Protocol, Request, Setup};
use crate::ways::{TEN, every_way};

fn with<'a>(redirects: &'a str, headers: &'a str) -> impl Fn(Setup) -> Setup + 'a {
    move |setup| {
        setup.file("_redirects", redirects).file("_headers", headers).args(["--rules-files"])
    }
}

#[test]
fn without_the_flag_they_set_nothing_and_get_one_hint() {
    let server = Setup::new().file("_redirects", "/a /b").file("_headers", "/*\n A: b").start();
    server.get("/a").has_status(404).lacks_header("a");
    assert_eq!(server.stderr().matches("--rules-files").count(), 1);
}

#[test]
fn a_file_wins_unless_the_rule_is_forced_and_the_first_match_wins() {
    let rules = "/ten.txt /a\n/ten.txt /b 302!\n/forced /a 302!\n/page /a\n/dir /a\n/bare /a\n\
                 /gone /ten.txt 410\n/shut/* /page 404!\n/app/* /dir 200\n/store id=:id /ten.txt?n=:id 307!";
    every_way(with(rules, ""), |way| {
        for name in ["forced", "page.html", "dir/index.html", "bare/a", "shut/a", "store"] {
            way.root.write(name, name);
        }
        way.get("/ten.txt").serves(TEN);
        way.get("/forced?q").has_status(302).has_header("location", "/a?q");
        way.get("/page").serves("page.html");
        way.get("/dir").has_header("location", "/dir/");
        way.get("/bare").has_status(301).has_header("location", "/a");
        way.get("/gone").has_status(410).has_body(TEN);
        way.get("/shut/a").has_status(404).has_body("page.html");
        way.get("/app/x/y").serves("dir/index.html");
        way.get("/store").serves("store");
        way.get("/store?x&id=a+%26").has_status(307).has_header("location", "/ten.txt?n=a%20%26");
    });
}

#[test]
fn headers_follow_the_path_that_was_asked_for() {
    let headers = "/*\n  X-All: 1\n/Admin/:page\n  Link: a\n  link: b\n  X-All: 2\n\
                   /assets/*\n  Cache-Control: max-age=9, immutable\n/ten.txt\n  X-Own: 1";
    every_way(with("/old /new\n/none /x 404\n/* /ten.txt 200", headers), |way| {
        way.root.write("assets/a.js", "");
        way.get("/ten.txt").has_header("x-all", "1").has_header("x-own", "1");
        way.get("/admin/a/")
            .serves(TEN)
            .has_header("link", "a, b")
            .has_header("x-all", "2")
            .lacks_header("x-own");
        way.get("/admin/a/b").serves(TEN).lacks_header("link");
        way.get("/assets/a.js").has_header("cache-control", "max-age=9, immutable");
        way.get("/assets/old.js").serves(TEN).has_header("cache-control", "no-cache");
        for target in ["/old", "/none"] {
            way.get(target).has_header("x-all", "1");
        }
    });
}

#[test]
fn they_are_as_fresh_as_any_file() {
    every_way(
        |setup| setup.args(["--rules-files"]),
        |way| {
            way.get("/ten.txt").serves(TEN);
            way.root.write("_headers", "/ten.txt\n  A: 1");
            way.get("/ten.txt").has_header("a", "1");
            way.root.replace("_redirects", "/ten.txt /a 301!");
            way.get("/ten.txt").has_status(301);
            way.root.remove("_redirects").remove("_headers");
            way.get("/ten.txt").serves(TEN).lacks_header("a");
        },
    );
}

#[test]
fn a_release_is_never_served_by_another_releases_rules() {
    for cache_size in ["0", "16MiB"] {
        let setup =
            Setup::new().args(["--root", "current", "--rules-files", "--cache-size", cache_size]);
        setup.home.write("open/a", "open").write("shut/a", "secret").link("current", "open");
        setup.home.write("shut/_headers", "/a\n  Basic-Auth: ann:pw");
        let (server, is_done) = (setup.start(), AtomicBool::new(false));
        let replies = std::thread::scope(|scope| {
            scope.spawn(|| {
                for release in
                    ["shut", "open"].iter().cycle().take_while(|_| !is_done.load(Ordering::Relaxed))
                {
                    server.home.link("current", release);
                    std::thread::sleep(std::time::Duration::from_micros(300));
                }
            });
            let mut client = server.client(Protocol::Http1);
            let replies = Vec::from_iter((0..2000).map(|_| client.try_send(&Request::get("/a"))));
            is_done.store(true, Ordering::Relaxed);
            Vec::from_iter(replies.into_iter().map(|reply| reply.unwrap().text()))
        });
        let has = |text: &str| replies.iter().any(|it| it.starts_with(text));
        assert_eq!(["open", "401", "secret"].map(has), [true, true, false]);
    }
}

#[test]
fn a_rewrite_reaches_nothing_guarded_or_hidden_and_a_placeholder_no_other_host() {
    let rules = "/r/* /:splat 200\n/e/* /:splat 404\n/q p=:p /public/:p 200\n/go to=:to /:to\n/to/:host https://:host/";
    let prepare =
        |setup| with(rules, "/staff/*\n  Basic-Auth: ann:pw")(setup).args(["--hide", "*.bak"]);
    every_way(prepare, |way| {
        for name in [".env", "a.bak", "staff/pay", "_headers.gz"] {
            way.root.write(name, "Basic-Auth");
        }
        way.root.link("link", "_headers").link("pay", "staff/pay").dir("public");
        for name in
            [".env", "a.bak", "staff/pay", "pay", "_headers", "_headers.gz", "_redirects", "link"]
        {
            for start in ["/", "/r/", "/e/", "/q?p=../"] {
                let reply = way.get(&format!("{start}{name}"));
                assert!(!reply.has_status_in(&[401, 404]).text().contains("Basic-Auth"));
            }
        }
        way.get("/r/ten.txt").serves(TEN);
        way.get("/q?p=../ten.txt").has_status(404);
        way.get("/go?to=/evil.test").has_header("location", "/evil.test");
        way.get("/go?to=%5Cevil.test").has_header("location", "/%5Cevil.test");
        way.get("/to/evil.test").has_status(404);
    });
}

#[test]
fn basic_auth_is_enforced_and_never_sent_and_a_role_is_403() {
    let rules = "/admin/* 200! Role=admin\n/admin/* /login 302!";
    let headers = "/Staff/*\n  Basic-Auth: ann:p:w bob:two\n/admin/open/*\n  Basic-Auth: ann:p:w\n/plan\n  basic-auth: ann:p:w";
    every_way(with(rules, headers), |way| {
        way.root
            .write("staff/a", TEN)
            .write("STAFF/a", TEN)
            .write("admin/open/a", TEN)
            .write("plan.html", TEN);
        for target in ["/staff/a", "/STAFF/a", "/plan", "/plan.html"] {
            way.get(target).has_status(401).lacks_header("basic-auth");
            way.send(&Request::get(target).login("ann:two")).has_status(401);
            way.send(&Request::get(target).login("ann:p:w"))
                .serves(TEN)
                .lacks_header("basic-auth")
                .lists("cache-control", "private");
        }
        for target in ["/admin", "/admin/x", "/admin/open/a"] {
            way.send(&Request::get(target).login("ann:p:w")).has_status(403);
        }
    });
}

#[test]
fn they_cannot_open_what_the_operator_guards() {
    let setup = with("", "/inner/*\n  Basic-Auth: eve:own")(Setup::new()).file("inner/a", TEN);
    let server = setup.args(["--auth", "ann:pw"]).start();
    server.client(Protocol::Http1).send(&Request::get("/inner/a").login("eve:own")).has_status(401);
}

#[test]
fn a_line_that_cannot_be_honoured_is_reported_by_number_and_opens_nothing() {
    let rules = "# comment\n/api/* https://api.test/:splat 200\n/ /fr 302 Country=fr\n/eu/* /no 403! Country=us\n\
                 /lonely\nvip/* Role=vip\n/shut/* nowhere.html 404!\n/a /b 302!\n/b /a 302!\n/* /index.html 200";
    let headers = "/*\n  Content-Length: 1\n  no colon\n/docs/*.pdf\n  Basic-Auth: ann:hunter2\ntypo/*\n  Basic-Auth hunter2";
    let setup = with(rules, headers)(Setup::new()).file("index.html", "home");
    for name in ["eu/a", "vip/a", "shut/a", "docs/a.pdf", "typo/a"] {
        setup.root.write(name, "");
    }
    let (server, checked) = (setup.start(), setup.run(&["check"]));
    let statuses = ["/", "/api/x", "/eu/a", "/vip/a", "/shut/a", "/docs/a.pdf", "/typo/a"]
        .map(|it| server.get(it).status);
    assert_eq!(statuses, [200, 502, 403, 403, 404, 401, 401]);
    let places = [2, 3, 4, 5, 6, 7, 8].map(|line| format!("_redirects:{line}: "));
    for place in places.into_iter().chain([2, 3, 5, 6, 7].map(|line| format!("_headers:{line}: ")))
    {
        checked.says(&place);
        server.wait_for_line(&place);
    }
    assert!(!(server.stderr() + &checked.stderr).contains("hunter2"));
    assert_eq!(server.stderr().matches("_redirects:2: ").count(), 1);
}

#[test]
fn a_file_that_cannot_be_read_keeps_the_site_shut() {
    let setup = with("", "")(Setup::new()).file("a", "a").unprivileged();
    let server = setup.start();
    server.root.chmod("_headers", 0);
    server.get("/a").has_status(500);
    server.wait_for_line("_headers: the server may not read it");
    server.root.replace("_headers", b"\xff\xfe/\0*\0");
    server.get("/a").has_status(500);
    assert!(!setup.run(&["check"]).says("_headers is not UTF-8").status.success());
    server.root.remove("_headers");
    server.get("/a").serves("a");
}

#[test]
fn files_as_people_save_them_work_like_clean_ones() {
    let saves: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace(' ', "\t").replace('\n', " \n\n").into(),
        |text| [b"# caf\xe9\n", text.as_bytes()].concat(),
    ];
    for save in saves {
        let setup = with("", "")(Setup::new()).file("b", "").file("c", "");
        let setup = setup.file("_redirects", save("/a /b 302 # why\n/x /y\n"));
        let server = setup.file("_headers", save("/b\n A: 1\n/c\n Basic-Auth: a:b\n")).start();
        server.get("/a").has_status(302).has_header("location", "/b");
        server.get("/b").has_header("a", "1");
        server.get("/c").has_status(401);
        server.client(Protocol::Http1).send(&Request::get("/c").login("a:b")).has_status(200);
        assert!(!server.stderr().contains("warn"));
    }
}

#[test]
fn a_forced_refusal_covers_every_way_to_its_file_but_a_rewrite() {
    let rules = "/a.html /x 404!\n/b /x 404!\n/c/index.html /x 404!\n/d.json /x 404!\n/e/* /bye 410!\n/via/* /e/:splat 200\n\
                 /members/* /login 302!\nhttps://blog.test/* /blog/:splat 200!";
    every_way(
        |setup| with(rules, "")(setup).args(["--listing"]),
        |way| {
            for name in ["a.html", "b.html", "c/index.html", "d.json.gz", "e/f", "members/acme/f"] {
                way.root.write(name, "withheld");
            }
            way.root.write("bye/index.html", "bye").link("link", "e").link("c/up", "..");
            for target in ["/a", "/b.html", "/d.json.gz", "/link/f"] {
                way.get(target).has_status(404);
            }
            assert!(
                !way.get("/c/").text().contains("withheld")
                    && way.get("/link/").text().contains("0 entries")
            );
            way.get("/e/f").has_status(410).has_body("bye");
            way.get("/via/f").serves("withheld");
            let mut archived = |target| {
                Vec::from_iter(unzip(&way.send_once(&Request::get(target)).body).into_keys())
            };
            assert_eq!(
                archived("/?download=zip"),
                ["bye/", "bye/index.html", "c/", "link/", "ten.txt"]
            );
            assert_eq!(archived("/c/?download=zip"), [""; 0]);
        },
    );
}

#[test]
fn a_guard_with_a_slip_in_it_still_guards() {
    let rules = "/a/* /a/:splat 200! Role = admin\n/b/* /x 404 !\n/c d/* /x 404!\n/x/* /x/:splat/:splat/:splat 301!\n/f/ /f 301!";
    let setup = with(rules, "/my docs/* # staff\n Basic-Auth: ann:pw # todo: change")(Setup::new());
    let server = ["a", "b", "c d", "my docs", "f"]
        .iter()
        .fold(setup, |it, name| it.file(format!("{name}/index.html"), ""))
        .start();
    assert_eq!(
        ["/a/", "/b/", "/c%20d/", "/my%20docs/", "/f/"].map(|it| server.get(it).status),
        [403, 404, 404, 401, 200]
    );
    let status = |login| {
        server.client(Protocol::Http1).send(&Request::get("/my%20docs/").login(login)).status
    };
    assert_eq!(["ann:pw", "todo:"].map(status), [200, 401]);
    server.wait_for_line("_redirects:4: this redirect never ends");
}

#[test]
fn thousands_of_rules_are_each_found() {
    let rules = String::from_iter((0..3000).map(|n| {
        format!("/ p={n} /post/{n} 301!\n/:lang/old-{n} /:lang/new-{n}\n/d{n}/* /e{n}/:splat\n")
    }));
    let server = with(&rules, "")(Setup::new()).file("index.html", "home").start();
    for n in [0, 1234, 2999] {
        server.get(&format!("/?a=b&p={n}")).has_header("location", &format!("/post/{n}"));
        server.get(&format!("/fr/old-{n}/")).has_header("location", &format!("/fr/new-{n}"));
        server.get(&format!("/d{n}/x")).has_header("location", &format!("/e{n}/x"));
    }
    server.get("/?p=3000").serves("home");
}
