//! Symbolic links under each `--symlinks` rule.

use crate::support::Setup;
use crate::ways::{TEN, every_way};

const OUTSIDE: &str = "outside";

const ENDING_INSIDE: [&str; 7] =
    ["/relative", "/absolute", "/chain", "/dir/up", "/via/a.txt", "/out-and-back", "/indexed/"];
const LEAVING: [&str; 7] =
    ["/out", "/out-absolute", "/out-chain", "/out-dir/a.txt", "/out-dir/", "/out-index/", "/twin"];

fn linked(setup: Setup) -> Setup {
    let Setup { home, root, .. } = &setup;
    home.write("outside/a.txt", OUTSIDE).write("outside/index.html", OUTSIDE);
    home.write("root-twin/a.txt", OUTSIDE);
    root.write("dir/a.txt", TEN)
        .link("relative", "ten.txt")
        .link("absolute", root.join("ten.txt"))
        .link("chain", "absolute")
        .link("dir/up", "../ten.txt")
        .link("via", root.join("dir"))
        .link("out-and-back", "../root/ten.txt")
        .link("indexed/index.html", "../ten.txt")
        .link("out", "../outside/a.txt")
        .link("out-absolute", home.join("outside/a.txt"))
        .link("out-chain", "out")
        .link("out-dir", "../outside")
        .link("out-index/index.html", "../../outside/a.txt")
        .link("twin", home.join("root-twin/a.txt"))
        .link("ten.txt.gz", "../outside/a.txt");
    setup
}

#[test]
fn by_default_only_links_that_end_inside_the_root_are_followed() {
    every_way(linked, |way| {
        for target in ENDING_INSIDE {
            way.get(target).serves(TEN);
        }
        for target in LEAVING.into_iter().chain(["/out-dir", "/ten.txt.gz"]) {
            way.get(target).has_status(404);
        }
        way.get_with("/ten.txt", &[("Accept-Encoding", "gzip")]).serves(TEN);
    });
}

#[test]
fn a_refused_link_is_logged_with_the_flag_that_allows_it() {
    for target in ["/out", "/out-dir/a.txt", "/out-index/"] {
        let server = linked(Setup::new()).start();
        server.get(target).has_status(404);
        server.wait_for_line("--symlinks");
    }
}

#[test]
fn symlinks_any_follows_every_link() {
    every_way(
        |setup| linked(setup).args(["--symlinks", "any"]),
        |way| {
            for (targets, body) in [(ENDING_INSIDE, TEN), (LEAVING, OUTSIDE)] {
                for target in targets {
                    way.get(target).serves(body);
                }
            }
        },
    );
}

#[test]
fn symlinks_deny_follows_none_below_the_root() {
    every_way(
        |setup| {
            setup.home.link("current", "root");
            linked(setup).args(["--symlinks", "deny", "--root", "current"])
        },
        |way| {
            for target in ENDING_INSIDE.into_iter().chain(LEAVING) {
                way.get(target).has_status(404);
            }
            way.get("/dir/a.txt").serves(TEN);
        },
    );
}

#[test]
fn an_absolute_link_is_inside_by_either_name_of_a_linked_root() {
    every_way(
        |setup| {
            setup.home.link("current", "root");
            setup.root.link("by-link", setup.home.join("current/ten.txt"));
            linked(setup).args(["--root", "current"])
        },
        |way| {
            way.get("/absolute").serves(TEN);
            way.get("/by-link").serves(TEN);
            way.get("/out").has_status(404);
        },
    );
}
