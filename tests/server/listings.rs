//! Directory listings, as HTML and as JSON.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::support::{Protocol, Reply, Request, Setup};
use crate::ways::{TEN, Way, defaults, every_way, modified, seconds};

const JSON: (&str, &str) = ("Accept", "application/json");

fn listing(setup: Setup) -> Setup {
    setup.args(["--listing"])
}

/// The entries' links on an HTML page, in order.
fn links(page: &Reply) -> Vec<String> {
    page.has_status(200).has_header("content-type", "text/html; charset=utf-8");
    let text = page.text();
    let links = text.split("<a href=\"").skip(1);
    links.map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
}

fn entries(reply: &Reply) -> Vec<Value> {
    assert!(reply.has_status(200).required("content-type").starts_with("application/json"));
    serde_json::from_slice(&reply.body).unwrap()
}

/// The links of a listing, on which the HTML and the JSON must agree.
#[track_caller]
fn listed(way: &mut Way, target: &str) -> Vec<String> {
    let links = links(&way.get(target));
    let entries = entries(&way.get_with(target, &[JSON]));
    let urls: Vec<_> = entries.iter().map(|entry| &entry["url"].as_str().unwrap()[2..]).collect();
    assert_eq!(links, urls);
    links
}

#[test]
fn listings_are_off_by_default() {
    every_way(defaults, |way| {
        way.get("/").has_status(404);
        way.get_with("/", &[JSON]).has_status(404);
    });
}

#[test]
fn awkward_names_are_shown_as_text_and_every_link_fetches_its_file() {
    let mut names: [&[u8]; _] = [
        b"my:file",
        b"javascript:alert(1)",
        b"a#1",
        b"a?b",
        b"a b",
        b"100%",
        b"%41",
        b"&amp;",
        b"<b>\"x'.txt",
        b"back\\slash",
        b"line\nbreak",
        b"f\x80.txt",
        "日本語".as_bytes(),
    ];
    names.sort();
    every_way(listing, |way| {
        let dir = way.root.dir("<b>dir");
        for name in names {
            dir.write(OsStr::from_bytes(name), name);
        }
        let target = "/%3Cb%3Edir/";
        let links = listed(way, target);
        let mut fetched: Vec<_> =
            links.iter().map(|link| way.get(&format!("{target}{link}")).body).collect();
        fetched.sort();
        assert_eq!(fetched, names);

        let page = way.get(&format!("{target}?sort=%3Cb%3Esort")).text();
        assert!(page.contains(">my:file<") && page.contains("日本語"), "{page}");
        for markup in ["<b>\"x", "<b>dir", "<b>sort", ">&amp;<"] {
            assert!(!page.contains(markup), "{markup} is not escaped in {page}");
        }
    });
}

#[test]
fn what_a_get_would_refuse_is_not_listed() {
    every_way(
        |setup| listing(setup).unprivileged(),
        |way| {
            let root = &way.root;
            root.write(".env", "").write(".git/config", "").write(".well-known/x", "");
            root.write("unreadable", "").chmod("unreadable", 0).dir("dir");
            root.link("dangling", "nowhere").link("loop", "loop").link("outside", "..");
            root.link("to-file", "ten.txt").link("to-dir", "dir");
            let _socket = UnixListener::bind(root.join("socket")).unwrap();
            let mut links = listed(way, "/");
            links.sort();
            assert_eq!(links, [".well-known/", "dir/", "ten.txt", "to-dir/", "to-file"]);
            way.get("/.git/").has_status(404);
            way.get("/outside/").has_status(404);
        },
    );
}

#[test]
fn a_listing_follows_the_dotfile_and_link_settings() {
    for (flags, expected) in [
        (["--dotfiles", "allow"], &[".env", "inside", "ten.txt"][..]),
        (["--symlinks", "any"], &["inside", "outside", "ten.txt"]),
        (["--symlinks", "deny"], &["ten.txt"]),
    ] {
        every_way(
            |setup| listing(setup).file(".env", "").args(flags),
            |way| {
                way.server.home.write("secret", "");
                way.root.link("inside", "ten.txt").link("outside", "../secret");
                assert_eq!(listed(way, "/"), expected);
            },
        );
    }
}

#[test]
#[ignore = "needs strace"]
fn an_error_while_reading_a_directory_is_5xx_and_never_a_shorter_list() {
    every_way(
        |setup| {
            let dir = setup.root.dir("dir");
            dir.write("a", "");
            let strace = "strace -fqq -o /dev/null -e inject=getdents64:error=EIO:when=2+ -P";
            listing(setup).prefix(strace.split(' ')).prefix([dir.path().to_str().unwrap()])
        },
        |way| {
            way.get("/dir/").has_status_in(&[500, 503]);
            way.get("/ten.txt").serves(TEN);
        },
    );
}

#[test]
fn json_goes_only_to_clients_that_prefer_it() {
    let pip = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, \
               text/html; q=0.01";
    every_way(listing, |way| {
        for accept in [pip, "*/*", "text/html,*/*;q=0.8", "application/json;q=0.5, text/html"] {
            let page = way.get_with("/", &[("Accept", accept)]);
            assert_eq!(links(page.lists("vary", "Accept")), ["ten.txt"]);
        }
        let reply = way.get_with("/", &[JSON]);
        let expected = json!({
            "name": "ten.txt",
            "url": "./ten.txt",
            "type": "file",
            "size": 10,
            "modified": "2020-01-01T00:00:00Z",
        });
        assert_eq!(entries(reply.lists("vary", "Accept")), [expected]);
        way.get_with("/", &[("If-None-Match", reply.required("etag"))]).has_status(200);
    });
}

#[test]
fn a_listing_sorts_by_name_size_or_date() {
    every_way(listing, |way| {
        for (name, size, age) in [("a", 20, 1), ("b", 100, 3), ("c", 3, 2)] {
            let dir = way.root.dir("dir");
            dir.write(name, "x".repeat(size)).set_modified(name, modified() - seconds(age));
        }
        for (query, order) in [
            ("", "abc"),
            ("?sort=name&order=desc", "cba"),
            ("?sort=size&order=asc", "cab"),
            ("?order=desc&sort=size", "bac"),
            ("?sort=date&order=asc", "bca"),
            ("?sort=date&order=desc", "acb"),
            ("?sort=colour&other", "abc"),
        ] {
            assert_eq!(listed(way, &format!("/dir/{query}")).concat(), order, "{query}");
        }
    });
}

#[test]
fn a_listing_is_as_fresh_as_its_files() {
    every_way(listing, |way| {
        let dir = way.root.dir("dir");
        way.get("/dir").has_status(301).has_header("location", "/dir/");
        assert!(listed(way, "/dir/").is_empty());
        let empty = way.get("/dir/").required("etag").to_owned();
        way.get_with("/dir/", &[("If-None-Match", &empty)]).has_status(304);

        dir.write("a", "1");
        assert_eq!(links(&way.get_with("/dir/", &[("If-None-Match", &empty)])), ["a"]);
        assert_eq!(entries(&way.get_with("/dir/", &[JSON]))[0]["size"], 1);
        dir.write("a", "123");
        assert_eq!(entries(&way.get_with("/dir/", &[JSON]))[0]["size"], 3);
        dir.rename("a", "b");
        assert_eq!(listed(way, "/dir/"), ["b"]);
        dir.remove("b").dir("c");
        assert_eq!(entries(&way.get_with("/dir/", &[JSON]))[0]["type"], "directory");
        dir.write("index.html", "index");
        way.get("/dir/").serves("index");
    });
}

#[test]
fn a_listing_shows_a_change_behind_a_link_at_once() {
    every_way(listing, |way| {
        way.root.link("dir/latest", "../releases/a");
        assert!(listed(way, "/dir/").is_empty());
        for content in ["1", "123"] {
            way.root.write("releases/a", content);
            assert_eq!(entries(&way.get_with("/dir/", &[JSON]))[0]["size"], content.len());
        }
        way.root.remove("releases");
        assert!(listed(way, "/dir/").is_empty());
    });
}

#[test]
fn a_listing_is_compressed() {
    every_way(listing, |way| {
        let compressed = way.get_with("/", &[("Accept-Encoding", "zstd")]);
        compressed.has_header("content-encoding", "zstd").lists("vary", "Accept-Encoding");
        way.get("/").serves(compressed.lists("vary", "Accept").decoded());
    });
}

#[test]
fn a_directory_of_100_000_entries_is_listed_whole() {
    let setup = listing(Setup::new());
    let names: Vec<_> = (0..100_000).map(|i| format!("{i:06}")).collect();
    setup.root.fill(&names);
    let server = setup.start();
    assert!(links(&server.client(Protocol::Http1).send(&Request::get("/"))) == names);
}

#[test]
fn numbers_in_names_sort_by_their_value() {
    let names =
        ["f", "F1", "f1", "f02", "f2", "f2a", "f10", "f99999999999999999999999", "v1.9", "v1.10"];
    let setup = listing(Setup::new());
    setup.root.fill(&names.map(str::to_owned));
    assert_eq!(links(&setup.start().get("/")), names);
}

#[test]
fn a_mount_or_a_guarded_directory_is_listed_by_name_alone() {
    let config = "mount = [{ prefix = '/m', root = 'other' }, { prefix = '/ten.txt', root = 'other' }]\n\
                  access = [{ prefix = '/staff', deny = '0.0.0.0/0' }, { prefix = '/pay.txt', deny = '0.0.0.0/0' }]";
    every_way(
        |setup| {
            setup.home.dir("other");
            listing(setup).file("staff/a", "").file("pay.txt", "").config(config)
        },
        |way| {
            way.root.set_modified("staff", modified());
            assert_eq!(listed(way, "/"), ["m/", "staff/", "ten.txt/"]);
            assert!(!way.get("/").text().contains("2020-01-01"));
            way.get("/staff/").has_status(403);
        },
    );
}
