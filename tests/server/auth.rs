//! Basic authentication, and the ways round it that must stay shut.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::{Request, Setup};
use crate::ways::{TEN, Way, every_way};

const SECRET: &str = "for members only";

fn entry(user: &str, password: &str) -> String {
    let hash = bcrypt::hash_with_result(password, 4).unwrap();
    format!("{user}:{}", hash.format_for_version(bcrypt::Version::TwoY))
}

fn basic(credentials: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(credentials))
}

fn rule(prefix: &str, htpasswd: &str) -> String {
    format!("[[auth]]\nprefix = '{prefix}'\nhtpasswd = '{htpasswd}'\nrealm = 'Members'\n")
}

/// Protects `prefix` for the user `member`, with `more` appended to the configuration.
fn protect(setup: Setup, prefix: &str, more: &str) -> Setup {
    setup.home.write("users", entry("member", "pass:wörd"));
    setup.file("private/a.txt", SECRET).config(&(rule(prefix, "users") + more))
}

fn private(setup: Setup) -> Setup {
    protect(setup, "/private", "")
}

fn as_member(request: Request) -> Request {
    request.header("Authorization", &basic("member:pass:wörd"))
}

/// A member gets the secret, and a stranger is asked for a password before and after that.
#[track_caller]
fn assert_protected(way: &mut Way, request: Request) {
    way.send(&request).has_status(401);
    way.send(&as_member(request.clone())).serves(SECRET);
    way.send(&request).has_status(401);
}

#[test]
fn only_the_right_password_opens_a_prefix() {
    every_way(private, |way| {
        assert_protected(way, Request::get("/private/a.txt"));
        let challenge = way.get("/private/a.txt").required("www-authenticate").to_owned();
        assert!(challenge.starts_with("Basic realm=\"Members\""), "{challenge}");
        let wrong =
            ["member:pass", "member:", "member", "Member:pass:wörd", "other:pass:wörd", ":"];
        let malformed = ["Basic", "Basic !!!", "Bearer abc", ""].map(str::to_owned);
        for value in wrong.map(basic).iter().chain(&malformed) {
            way.get_with("/private/a.txt", &[("Authorization", value)]).has_status(401);
        }
        let lower_case = basic("member:pass:wörd").replace("Basic", "basic");
        way.get_with("/private/a.txt", &[("Authorization", &lower_case)]).serves(SECRET);
    });
}

#[test]
fn a_prefix_covers_whole_segments() {
    every_way(
        |setup| private(setup).file("private-not/a.txt", TEN),
        |way| {
            way.get("/private-not/a.txt").serves(TEN);
            way.get_with("/ten.txt", &[("Authorization", "Basic !!!")]).serves(TEN);
        },
    );
}

#[test]
fn a_stranger_learns_nothing_of_what_is_there() {
    every_way(
        |setup| private(setup).file("private/dir/b", "").args(["--listing"]),
        |way| {
            for (request, status) in [
                (Request::get("/private"), 301),
                (Request::get("/private/"), 200),
                (Request::get("/private/dir"), 301),
                (Request::get("/private/missing"), 404),
                (Request::head("/private/a.txt"), 200),
                (Request::get("/private/a.txt").header("Range", "bytes=0-1"), 206),
                (Request::get("/private/a.txt").header("Range", "bytes=99-"), 416),
                (Request::get("/private/a.txt").header("If-None-Match", "*"), 304),
            ] {
                way.send(&as_member(request.clone())).has_status(status);
                way.send(&request)
                    .has_status(401)
                    .lacks_header("etag")
                    .lacks_header("last-modified");
            }
        },
    );
}

#[test]
fn no_spelling_gets_round_a_prefix() {
    every_way(private, |way| {
        way.root.dir("public");
        for target in [
            "//private/a.txt",
            "/private//a.txt",
            "/%70rivate/a.txt",
            "/private%2fa.txt",
            "/%2fprivate/a.txt",
            "/./private/a.txt",
            "/%2e/private/a.txt",
            "/public/../private/a.txt",
            "/public/%2e%2e/private/a.txt",
            "/public%2f..%2fprivate/a.txt",
            "/../private/a.txt",
            "/private;x/a.txt",
            "/PRIVATE/a.txt",
            "/private/a.txt?/../../ten.txt",
        ] {
            way.send(&as_member(Request::get(target)));
            way.get(target).has_status_in(&[400, 401, 404]);
        }
        if way.protocol.is_http1() {
            assert_protected(way, Request::get("http://localhost/private/a.txt"));
        }
    });
}

#[test]
fn no_link_gets_round_a_prefix() {
    for rule in ["inside", "any"] {
        every_way(
            |setup| private(setup).args(["--symlinks", rule, "--listing"]),
            |way| {
                let root = &way.root;
                root.link("file", "private/a.txt").link("absolute", root.join("private/a.txt"));
                root.link("dir", "private").link("self", ".");
                root.link("indexed/index.html", "../private/a.txt");
                root.link("ten.txt.gz", "private/a.txt");
                for target in
                    ["/file", "/absolute", "/dir/a.txt", "/self/private/a.txt", "/indexed/"]
                {
                    assert_protected(way, Request::get(target));
                }
                way.get("/dir/").has_status(401);
                let sibling = way.get_with("/ten.txt", &[("Accept-Encoding", "gzip")]);
                assert_ne!(sibling.has_status_in(&[200, 401]).text(), SECRET);
            },
        );
    }
}

#[test]
fn no_link_gets_round_a_prefix_that_is_itself_a_link() {
    every_way(
        |setup| {
            let setup = private(setup);
            setup.root.rename("private", ".releases/1").link("private", ".releases/1");
            setup.root.link("file", "private/a.txt").link("dir", "private").link("self", ".");
            setup
        },
        |way| {
            for target in ["/private/a.txt", "/self/private/a.txt", "/dir/a.txt", "/file"] {
                assert_protected(way, Request::get(target));
            }
        },
    );
}

#[test]
fn a_listing_names_a_guarded_directory_and_no_guarded_file() {
    every_way(
        |setup| private(setup).args(["--listing"]),
        |way| {
            way.root.link("alias", "private/a.txt");
            way.send(&as_member(Request::get("/"))).has_status(200);
            let page = way.get("/").text();
            assert!(page.contains("ten.txt"), "{page}");
            assert!(page.contains(">private/<"), "{page}");
            assert!(!page.contains("a.txt") && !page.contains("alias"), "{page}");
        },
    );
}

#[test]
fn no_other_name_for_a_file_gets_round_its_rule() {
    every_way(
        |setup| {
            let more = rule("/docs/index.html", "users") + &rule("/index.html", "users");
            for name in ["page.html", "page.html.gz", "docs/index.html", "index.html"] {
                setup.root.write(name, SECRET);
            }
            protect(setup, "/page.html", &more).args(["--clean-urls", "--spa"])
        },
        |way| {
            for target in
                ["/page.html", "/page", "/page.html.gz", "/docs/", "/docs/index", "/route"]
            {
                assert_protected(way, Request::get(target).header("Accept", "text/html"));
            }
        },
    );
}

#[test]
fn a_protected_error_page_is_not_shown_to_strangers() {
    every_way(
        |setup| protect(setup, "/private", "[error-pages]\n404 = '/private/a.txt'"),
        |way| {
            way.send(&as_member(Request::get("/missing"))).has_status(404);
            assert_ne!(way.get("/missing").has_status_in(&[401, 404]).text(), SECRET);
        },
    );
}

#[test]
fn a_password_opens_only_its_own_realm() {
    every_way(
        |setup| {
            setup.home.write("staff", entry("member", "other"));
            protect(setup, "/", &rule("/private", "staff"))
        },
        |way| {
            let other = [("Authorization", &*basic("member:other"))];
            way.get("/ten.txt").has_status(401);
            way.send(&as_member(Request::get("/ten.txt"))).serves(TEN);
            way.send(&as_member(Request::get("/private/a.txt"))).has_status(401);
            way.get_with("/private/a.txt", &other).serves(SECRET);
            way.get_with("/ten.txt", &other).has_status(401);
        },
    );
}

/// `/team` and `/team/guest` have different passwords.
fn team_with_guests(setup: Setup) -> Setup {
    setup.home.write("guests", entry("guest", "guest"));
    protect(setup, "/team", &rule("/team/guest", "guests")).file("team/guest/a.txt", TEN)
}

#[test]
fn a_file_named_like_an_inner_realm_belongs_to_the_outer_one() {
    every_way(
        |setup| team_with_guests(setup).args(["--clean-urls"]),
        |way| {
            way.send(&Request::get("/team/guest/a.txt").login("guest:guest")).serves(TEN);
            way.send(&Request::get("/team/guest").login("guest:guest")).has_status(301);
            for extension in ["gz", "br", "zst", "html", "html.gz"] {
                let name = format!("team/guest.{extension}");
                way.root.write(&name, SECRET);
                let request = Request::get(&format!("/{name}"));
                way.send(&request.clone().login("guest:guest")).has_status(401);
                assert_protected(way, request);
            }
        },
    );
}

#[test]
fn no_name_in_an_inner_realm_leads_to_a_file_of_the_outer_one() {
    every_way(
        |setup| team_with_guests(setup).args(["--clean-urls", "--listing"]),
        |way| {
            let as_guest = |target| Request::get(target).login("guest:guest");
            way.root.write("team/plans.txt", SECRET).write("team/guest.gz", SECRET);
            way.root.link("team/guest/plans", "../plans.txt").link("team/guest/up", "..");
            way.root.link("team/guest/packed", "../guest.gz");
            for target in [
                "/team/guest/plans",
                "/team/guest/packed",
                "/team/guest/up/",
                "/team/guest/up/guest.gz",
            ] {
                way.send(&as_guest(target)).has_status(401);
            }
            let page = way.send(&as_guest("/team/guest/")).has_status(200).text();
            assert!(page.contains("a.txt"), "{page}");
            assert!(!page.contains("plans") && !page.contains("packed"), "{page}");

            way.root.remove("team/guest").write("team/guest.html", SECRET);
            way.send(&as_guest("/team/guest")).has_status_in(&[401, 404]);
        },
    );
}

#[test]
fn no_field_lets_a_shared_cache_keep_a_guarded_file() {
    const FOR_SHARED_CACHES: [(&str, &str); 6] = [
        ("CDN-Cache-Control", "max-age=600"),
        ("Cloudflare-CDN-Cache-Control", "max-age=600"),
        ("akamai-cache-control", "max-age=600"),
        ("Surrogate-Control", "max-age=600"),
        ("Edge-Control", "cache-maxage=600"),
        ("X-Accel-Expires", "600"),
    ];
    let fields =
        || FOR_SHARED_CACHES.iter().chain(&[("Cache-Control", "public, S-MaxAge=600, max-age=60")]);
    let flags: Vec<_> = fields().map(|(name, value)| format!("--header={name}: {value}")).collect();
    let table: String = fields().map(|(name, value)| format!("{name} = '{value}'\n")).collect();
    let by_flag = |setup| private(setup).args(&flags);
    let by_rule = |setup| {
        protect(setup, "/private", &format!("[[headers]]\nmatch = '/**'\n[headers.set]\n{table}"))
    };
    for prepare in [&by_flag as &dyn Fn(Setup) -> Setup, &by_rule] {
        every_way(
            |setup| prepare(setup).file("private/b.txt", SECRET.repeat(99)).args(["--listing"]),
            |way| {
                way.root.link("alias", "private/a.txt");
                way.get("/ten.txt").has_header("cdn-cache-control", "max-age=600");
                for (request, status) in [
                    (Request::get("/private/a.txt"), 200),
                    (Request::get("/private/a.txt").header("Range", "bytes=0-1"), 206),
                    (Request::get("/private/a.txt").header("Range", "bytes=0-1,4-5"), 206),
                    (Request::get("/private/a.txt").header("If-None-Match", "*"), 304),
                    (Request::get("/private/b.txt").header("Accept-Encoding", "gzip"), 200),
                    (Request::get("/private/"), 200),
                    (Request::get("/alias"), 200),
                ] {
                    let reply = way.send(&as_member(request));
                    reply.has_status(status).lists("cache-control", "private");
                    let rule = reply.required("cache-control").to_lowercase();
                    assert!(!rule.contains("s-maxage") && !rule.contains("public"), "{reply:?}");
                    for (name, _) in FOR_SHARED_CACHES {
                        reply.lacks_header(name);
                    }
                }
            },
        );
    }
}

#[test]
fn a_rule_holds_below_a_base_path_and_on_a_mount() {
    every_way(
        |setup| {
            let mount = "[[mount]]\nprefix = '/files'\nroot = 'root/private'";
            protect(setup, "/files", mount).args(["--base-path", "/app"])
        },
        |way| assert_protected(way, Request::get("/app/files/a.txt")),
    );
}

#[test]
fn a_preflight_needs_no_password_and_a_401_is_readable_across_origins() {
    every_way(
        |setup| private(setup).args(["--cors", "*"]),
        |way| {
            let origin = ("Origin", "https://app.example");
            let preflight = Request::new("OPTIONS", "/private/a.txt")
                .header(origin.0, origin.1)
                .header("Access-Control-Request-Method", "GET")
                .header("Access-Control-Request-Headers", "authorization");
            way.send(&preflight)
                .has_status(204)
                .lists("access-control-allow-headers", "authorization");
            let refusal = way.get_with("/private/a.txt", &[origin]);
            refusal.has_status(401).has_header("access-control-allow-origin", "*");
        },
    );
}

#[test]
fn files_saved_with_crlf_a_byte_order_mark_and_blank_lines_work() {
    let untidy = |text: &str| format!("\u{feff}{text}\n\n").replace('\n', "\r\n");
    let setup = Setup::new().file("a.txt", SECRET).config(&untidy(&rule("/", "users")));
    setup.home.write("users", untidy(&format!("{}\n\n{}", entry("a", "1"), entry("b", "2"))));
    let server = setup.start();
    server.get("/a.txt").has_status(401);
    for credentials in ["a:1", "b:2"] {
        let request = Request::get("/a.txt").header("Authorization", &basic(credentials));
        server.connect().send(request.to_http1()).reply().serves(SECRET);
    }
}
