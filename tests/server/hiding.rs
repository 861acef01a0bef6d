//! `--hide`.

use crate::support::{Request, Setup};
use crate::ways::{TEN, every_way};

#[test]
fn a_hidden_file_is_404_in_every_spelling_and_is_not_listed() {
    let hide = ["*.bak", "/drafts/**", "node_modules/", "/plan.html", "/shut/index.html"];
    every_way(
        |setup| {
            setup
                .args(hide.iter().flat_map(|glob| ["--hide", glob]))
                .args(["--listing", "--clean-urls"])
        },
        |way| {
            for name in [
                "a.bak",
                "a.bak.gz",
                "B.BAK",
                "drafts/a",
                "x/node_modules/y/z",
                "plan.html",
                "shut/index.html",
            ] {
                way.root.write(name, "hidden");
            }
            way.root
                .link("file", "a.bak")
                .link("dir", "drafts")
                .link("root", ".")
                .link("link.bak", "ten.txt");
            for target in [
                "/a.bak",
                "/a%2Ebak",
                "//x/../a.bak",
                "/a.bak.gz",
                "/B.BAK",
                "/drafts",
                "/drafts/",
                "/drafts/a",
                "/x/node_modules/y/z",
                "/plan",
                "/plan/",
                "/plan.html",
                "/file",
                "/dir",
                "/dir/",
                "/dir/a",
                "/root/drafts/a",
                "/root/plan",
                "/link.bak",
            ] {
                way.get(target).has_status(404);
            }
            let json = way.get_with("/", &[("Accept", "application/json")]).body;
            let entries: Vec<serde_json::Value> = serde_json::from_slice(&json).unwrap();
            assert_eq!(
                Vec::from_iter(entries.iter().map(|it| &it["name"])),
                ["root", "shut", "x", "ten.txt"]
            );
            assert!(way.get("/shut/").text().contains("0 entries"));
            way.get("/ten.txt").serves(TEN);
        },
    );
}

#[test]
fn hiding_the_precompressed_siblings_leaves_their_sources() {
    let server =
        Setup::new().file("a.txt", TEN).file("a.txt.gz", "").args(["--hide", "*.gz"]).start();
    let request = Request::get("/a.txt").header("Accept-Encoding", "gzip");
    server.client(crate::support::Protocol::Http1).send(&request).decodes_to(TEN);
    server.get("/a.txt.gz").has_status(404);
}

#[test]
fn an_empty_alternative_in_a_glob_matches() {
    let setup = Setup::new().file("a.js", "").file("a.js.map", "").file("a.json", "");
    let server = setup.args(["--immutable", "*.js{,.map}"]).start();
    let is_immutable = |target| server.get(target).required("cache-control").contains("immutable");
    assert_eq!(["/a.js", "/a.js.map", "/a.json"].map(is_immutable), [true, true, false]);
}
