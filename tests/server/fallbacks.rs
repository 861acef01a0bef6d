//! What answers when no file has the exact name: clean URLs, the SPA shell and error pages.

use crate::support::{MIB, Request, noise};
use crate::ways::{TEN, every_way};

const NAVIGATION: (&str, &str) = ("Accept", "text/html,application/xhtml+xml,*/*;q=0.8");
const ANYTHING: (&str, &str) = ("Accept", "*/*");
const HTML: &str = "text/html; charset=utf-8";

#[test]
fn the_spa_shell_answers_navigations_and_nothing_else() {
    every_way(
        |setup| {
            let setup = setup.file("index.html", "shell").file("assets/new.js", "new");
            setup.args(["--spa", "--immutable", "/assets/**"])
        },
        |way| {
            for target in ["/users/a.b", "/users/7/", "/assets/old.js", "/assets/", "/ten.txt/x"] {
                let shell = way.get_with(target, &[NAVIGATION]);
                shell.serves("shell").has_header("content-type", HTML).lists("vary", "Accept");
                shell.has_header("cache-control", "no-cache");
                let cached = ("If-None-Match", shell.required("etag"));
                way.get_with(target, &[NAVIGATION, cached]).has_status(304);
            }
            for accept in ["*/*", "image/avif,image/*,*/*;q=0.8", "text/css", "text/html;q=0"] {
                way.get_with("/assets/old.js", &[("Accept", accept)]).has_status(404);
            }
            way.get_with("/ten.txt", &[NAVIGATION]).serves(TEN);
            way.send(&Request::new("POST", "/users/7").header("Accept", "text/html"))
                .has_status(405);
        },
    );
}

#[test]
fn a_new_spa_shell_shows_at_once_on_every_route() {
    every_way(
        |setup| setup.args(["--spa"]),
        |way| {
            way.get_with("/users/7", &[NAVIGATION]).has_status(404);
            for version in ["first", "second"] {
                way.root.replace("index.html", version);
                way.get_with("/users/7", &[NAVIGATION]).serves(version);
            }
        },
    );
}

#[test]
fn candidates_are_tried_as_file_html_directory_shell_and_404_page() {
    every_way(
        |setup| {
            let setup = setup.file("index.html", "shell").file("404.html", "missing");
            setup.file("posts.html", "html").args(["--clean-urls", "--spa"])
        },
        |way| {
            way.root.write("posts", "file");
            way.get_with("/posts", &[NAVIGATION]).serves("file");
            way.root.remove("posts").write("posts/first.html", "first");
            way.get_with("/posts", &[NAVIGATION]).serves("html").has_header("content-type", HTML);
            way.get("/posts/first").serves("first");
            way.get("/posts/first.html").serves("first");
            way.root.write("posts/index.html", "index");
            way.get_with("/posts", &[NAVIGATION]).serves("html");
            way.get("/posts/").serves("index");
            way.root.remove("posts.html");
            way.get_with("/posts", &[NAVIGATION]).has_status(301).has_header("location", "/posts/");
            way.root.remove("posts");
            way.get_with("/posts", &[NAVIGATION]).serves("shell");
            way.get_with("/posts.js", &[ANYTHING]).has_status(404).has_body("missing");
        },
    );
}

#[test]
fn clean_urls_and_the_shell_are_off_by_default() {
    every_way(
        |setup| setup.file("index.html", "shell").file("posts.html", "html"),
        |way| {
            way.get_with("/posts", &[NAVIGATION]).has_status(404);
        },
    );
}

#[test]
fn a_clean_url_may_have_a_dot_in_it() {
    every_way(
        |setup| setup.file("v1.2.html", "notes").file(".html", "hidden").args(["--clean-urls"]),
        |way| {
            way.get("/v1.2").serves("notes").has_header("content-type", HTML);
            way.get("/").has_status(404);
        },
    );
}

#[test]
fn the_404_page_is_always_sent_whole_with_status_404() {
    every_way(
        |setup| setup.file("404.html", "missing").file(".env", ""),
        |way| {
            let page = way.get("/404.html");
            let tag = page.serves("missing").required("etag");
            for target in ["/nowhere", "/deep/er/a.png", "/.env", "/"] {
                for header in [ANYTHING, ("Range", "bytes=0-1"), ("If-None-Match", tag)] {
                    let reply = way.get_with(target, &[header]);
                    reply.has_status(404).has_body("missing").has_header("content-type", HTML);
                }
            }
            way.send(&Request::head("/nowhere")).has_status(404).has_header("content-length", "7");
        },
    );
}

#[test]
fn error_pages_are_configurable_and_may_be_missing() {
    let config = "[error-pages]\n404 = '/errors/missing.html'\n403 = '/errors/closed.html'";
    every_way(
        |setup| {
            let setup = setup.file("errors/missing.html", "missing").file("404.html", "unused");
            setup.file("errors/closed.html", "closed").config(config).unprivileged()
        },
        |way| {
            way.root.chmod("ten.txt", 0);
            way.get("/nowhere").has_status(404).has_body("missing");
            way.get("/ten.txt").has_status(403).has_body("closed").has_header("content-type", HTML);
            way.root.remove("errors");
            way.get("/nowhere").has_status(404);
            way.get("/ten.txt").has_status(403);
        },
    );
}

#[test]
fn a_shell_or_an_error_page_may_be_large() {
    let (shell, page) = (noise(1, MIB + 1), noise(2, MIB + 1));
    every_way(
        |setup| setup.file("index.html", &shell).file("404.html", &page).args(["--spa"]),
        |way| {
            way.get_with("/route", &[NAVIGATION]).serves(&shell);
            way.get("/missing.js").has_status(404).has_body(&page);
        },
    );
}

#[test]
fn a_client_that_takes_anything_gets_the_shell_for_a_route_without_a_dot() {
    every_way(
        |setup| setup.file("index.html", "shell").args(["--spa"]),
        |way| {
            way.get("/users/42").serves("shell");
            way.get_with("/v1.2/users", &[ANYTHING]).serves("shell");
            way.get_with("/old.js", &[ANYTHING]).has_status(404).lists("vary", "Accept");
            way.get("/.well-known/acme-challenge/token").has_status(404);
            way.get_with("/api/users", &[("Accept", "application/json, */*")]).has_status(404);
        },
    );
}

#[test]
fn a_route_may_be_a_bare_directory_or_start_with_a_dot() {
    every_way(
        |setup| setup.file("index.html", "shell").args(["--spa"]),
        |way| {
            way.root
                .write("images/a.png", "")
                .write("docs/index.html", "docs")
                .write(".env", "secret");
            for route in ["/images", "/images/", "/.env", "/repo/.github"] {
                way.get_with(route, &[NAVIGATION]).serves("shell");
            }
            way.get_with("/docs", &[NAVIGATION]).has_header("location", "/docs/");
            way.get("/.env").has_status(404);
        },
    );
}

#[test]
fn a_mount_may_be_an_app_of_its_own_or_none() {
    let config = "spa = true\nmount = [{ prefix = '/own', root = 'root/app', spa = true }, \
                  { prefix = '/none', root = 'root/app', spa = false }, { prefix = '/usual', root = 'root/app' }]";
    every_way(
        |setup| setup.file("index.html", "site").file("app/index.html", "app").config(config),
        |way| {
            way.get("/own/a/b").serves("app");
            way.get("/none/a").has_status(404);
            way.get("/usual/a").serves("site");
        },
    );
}

#[test]
fn a_clean_url_with_a_last_slash_leads_to_its_page() {
    every_way(
        |setup| {
            setup
                .file("about.html", "")
                .file("team.html", "")
                .file("team/a.html", "")
                .args(["--clean-urls"])
        },
        |way| {
            way.get("/about/?a=1").has_status(301).has_header("location", "/about?a=1");
            way.get("/team/").has_status(301).has_header("location", "/team");
            way.get("/ten.txt/").has_status(404);
        },
    );
}

#[test]
fn the_nearest_404_page_answers() {
    every_way(
        |setup| setup.file("404.html", "root").file("fr/404.html", "fr").file("fr/a/b", ""),
        |way| {
            for (target, page) in
                [("/fr/none", "fr"), ("/fr/a/", "fr"), ("/fr/a/x/y/z", "fr"), ("/france/x", "root")]
            {
                way.get(target).has_status(404).has_body(page);
            }
            way.root.write("fr/a/404.html", "a");
            way.get("/fr/a/x/y/z").has_body("a");
        },
    );
    let setup = crate::support::Setup::new().file("404.html", "root").file("fr/404.html", "fr");
    setup.config("error-pages = { 404 = '/404.html' }").start().get("/fr/none").has_body("root");
}
