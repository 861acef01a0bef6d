//! From a request target to a file, a redirect or a refusal.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::process::Command;

use crate::support::{Request, run};
use crate::ways::{TEN, defaults, every_way};

#[test]
fn the_query_is_split_off_and_the_path_decoded_once_into_bytes() {
    let table: &[(&str, &[u8])] = &[
        ("/a+b", b"a+b"),
        ("/a%2Bb", b"a+b"),
        ("/a%20b", b"a b"),
        ("/a%20b?q=%zz/../x?y", b"a b"),
        ("/a%231", b"a#1"),
        ("/a%3Fb", b"a?b"),
        ("/v1%253a2", b"v1%3a2"),
        ("/v1%3a2", b"v1:2"),
        ("/%252e%252e", b"%2e%2e"),
        ("/a;b=c", b"a;b=c"),
        ("/a..b", b"a..b"),
        ("/f%80.txt", b"f\x80.txt"),
        ("/a%5Cb", b"a\\b"),
        ("/a%0Ab", b"a\nb"),
        ("/e%CC%81", "e\u{301}".as_bytes()),
        ("/%c3%a9", "\u{e9}".as_bytes()),
        ("/日本語.txt", "日本語.txt".as_bytes()),
        ("/Case", b"Case"),
        ("/case", b"case"),
    ];
    every_way(defaults, |way| {
        for (_, name) in table {
            way.root.write(OsStr::from_bytes(name), name);
        }
        for (target, name) in table {
            way.get(target).serves(name);
        }
    });
}

#[test]
fn a_bad_escape_or_a_nul_is_400() {
    every_way(defaults, |way| {
        for target in ["/%", "/%4", "/%zz", "/%4z", "/%+1", "/%/ten.txt", "/ten.txt%00", "/%00/"] {
            way.get(target).has_status(400);
        }
        way.get("/ten.txt").serves(TEN);
    });
}

#[test]
fn no_spelling_of_dot_dot_leaves_the_root() {
    for flags in [&[][..], &["--dotfiles", "allow", "--symlinks", "any", "--listing"]] {
        every_way(
            |setup| {
                setup.home.write("secret", "outside").write("root-sibling/secret", "outside");
                setup.file("dir/a", "").args(flags)
            },
            |way| {
                let absolute = way.server.home.arg("secret");
                for target in [
                    "/../secret",
                    "/./../secret",
                    "//../secret",
                    "/%2e%2e/secret",
                    "/.%2E/secret",
                    "/..%2fsecret",
                    "/%2e%2e%2fsecret",
                    "/..%5csecret",
                    "/%252e%252e/secret",
                    "/%c0%ae%c0%ae/secret",
                    "/..;/secret",
                    "/....//secret",
                    "/dir/../../secret",
                    "/dir//../../secret",
                    "/dir/..%2f..%2fsecret",
                    "/../root-sibling/secret",
                    &absolute,
                    &format!("/{absolute}"),
                    &format!("/%2f{absolute}"),
                ] {
                    way.get(target).has_status_in(&[400, 404]);
                }
            },
        );
    }
}

#[test]
fn a_path_that_cannot_exist_is_404() {
    every_way(defaults, |way| {
        way.root.link("loop", "loop").link("ping", "pong").link("pong", "ping");
        way.root.link("dangling", "nowhere").link("through", "ten.txt/x").dir("empty");
        let (long, deep) = (format!("/{}", "a".repeat(300)), "/abc".repeat(1500));
        let longest_legal = format!("/{}", "a".repeat(255));
        for target in ["/ten.txt/", "/ten.txt/x", "/ten.txt%2f", &long, &deep, &longest_legal] {
            way.get_with(target, &[("Accept-Encoding", "gzip")]).has_status(404);
        }
        for target in ["/loop", "/loop/x", "/ping", "/dangling", "/through", "/empty/"] {
            way.get(target).has_status(404);
        }
    });
}

#[test]
fn a_name_too_long_to_have_siblings_is_served() {
    let name = format!("{}.js", "a".repeat(252));
    every_way(
        |setup| setup.file(&name, TEN).args(["--clean-urls"]),
        |way| {
            way.get_with(&format!("/{name}"), &[("Accept-Encoding", "br, gzip")]).serves(TEN);
        },
    );
}

#[test]
fn a_directory_redirects_to_its_slash_on_the_same_origin() {
    every_way(defaults, |way| {
        for name in ["dir", "dir/sub", "d#", "a b", "q?", "p%41", "\\x", "a\r\nb"] {
            way.root.dir(name).write("index.html", name);
        }
        for (target, location, name) in [
            ("/dir", "/dir/", "dir"),
            ("/dir?x=1", "/dir/?x=1", "dir"),
            ("/dir?y=%2f&z", "/dir/?y=%2f&z", "dir"),
            ("/dir/sub", "/dir/sub/", "dir/sub"),
            ("/d%23", "/d%23/", "d#"),
            ("/a%20b", "/a%20b/", "a b"),
            ("/q%3F", "/q%3F/", "q?"),
            ("/p%2541", "/p%2541/", "p%41"),
            ("/a%0D%0Ab", "/a%0D%0Ab/", "a\r\nb"),
            ("//dir", "/dir/", "dir"),
            ("///dir", "/dir/", "dir"),
            ("/%5Cx", "/%5Cx/", "\\x"),
            ("/\\x", "/%5Cx/", "\\x"),
        ] {
            way.get(target).has_status(301).has_header("location", location);
            way.get(location).serves(name);
        }
        for target in ["//example.com/../dir", "//example.com/%2e%2e/dir", "/%2fdir", "/.//dir"] {
            let reply = way.get(target);
            if reply.has_status_in(&[301, 400, 404]).status == 301 {
                reply.has_header("location", "/dir/");
            }
        }
    });
}

#[test]
fn the_first_index_file_that_exists_is_served() {
    every_way(
        |setup| {
            setup
                .file("both/home.htm", "home")
                .file("both/default.txt", "default")
                .file("second/default.txt", "default")
                .file("second/home.htm/a", "a directory is no index")
                .file("neither/index.html", "index")
                .args(["--index", "home.htm", "--index", "default.txt"])
        },
        |way| {
            way.get("/both/").serves("home").has_header("content-type", "text/html; charset=utf-8");
            way.get("/second/").serves("default");
            way.get("/neither/").has_status(404);
        },
    );
}

#[test]
fn dotfiles_are_hidden_unless_allowed() {
    let hidden = [".env", ".git/config", "dir/.htpasswd", ".well-known/.key", ".well-known-not/x"];
    for (rule, status) in [(&[][..], 404), (&["--dotfiles", "allow"], 200)] {
        every_way(
            |setup| setup.file(".well-known/x", "known").args(rule),
            |way| {
                for name in hidden {
                    way.root.write(name, "hidden");
                    way.get(&format!("/{name}")).has_status(status);
                    way.get(&format!("/{}", name.replace('.', "%2e"))).has_status(status);
                }
                way.get("/.well-known/x").serves("known");
                if status == 404 {
                    way.get("/.git").has_status(404);
                    way.get("/.well-known/../.env").has_status_in(&[400, 404]);
                    way.get("/dir%2f.htpasswd").has_status_in(&[400, 404]);
                }
            },
        );
    }
}

#[test]
fn the_dotfile_rule_reads_the_url_and_not_the_disk() {
    every_way(
        |setup| {
            let root = setup.root.dir(".site");
            root.write("..2020_01_01/app.json", "{}").link("..data", "..2020_01_01");
            root.link("app.json", "..data/app.json");
            setup.args(["--root", "root/.site"])
        },
        |way| {
            way.get("/app.json").serves("{}");
            way.get("/..data/app.json").has_status(404);
        },
    );
}

#[test]
fn a_fifo_socket_or_device_is_a_prompt_404() {
    every_way(
        |setup| setup.args(["--workers", "2", "--symlinks", "any"]),
        |way| {
            let pipes = [way.root.join("fifo"), way.root.dir("dir").join("index.html")];
            run(Command::new("mkfifo").args(pipes).arg(way.root.join("ten.txt.gz"))).succeeded();
            let _socket = UnixListener::bind(way.root.join("socket")).unwrap();
            way.root.link("device", "/dev/zero");
            for target in ["/fifo", "/dir/", "/socket", "/device"].repeat(3) {
                way.get(target).has_status(404);
            }
            way.get_with("/ten.txt", &[("Accept-Encoding", "gzip")]).serves(TEN);
        },
    );
}

#[test]
fn what_the_server_may_not_read_is_403() {
    every_way(
        |setup| {
            setup.file("closed.txt", "").file("closed/a", "").file("unlisted/a", TEN).unprivileged()
        },
        |way| {
            way.root.chmod("closed.txt", 0).chmod("closed", 0).chmod("unlisted", 0o311);
            for target in ["/closed.txt", "/closed/a", "/closed/"] {
                way.get(target).has_status(403);
                way.send(&Request::head(target)).has_status(403);
            }
            way.get("/unlisted/a").serves(TEN);
            way.root.chmod("closed", 0o755).chmod("unlisted", 0o755);
        },
    );
}

#[test]
fn media_types_are_the_ones_that_browsers_insist_on() {
    every_way(defaults, |way| {
        for (name, media_type) in [
            ("a.wasm", "application/wasm"),
            ("a.mjs", "text/javascript; charset=utf-8"),
            ("a.js", "text/javascript; charset=utf-8"),
            ("a.txt", "text/plain; charset=utf-8"),
            ("a.html", "text/html; charset=utf-8"),
            ("a.css", "text/css; charset=utf-8"),
            ("A.JPG", "image/jpeg"),
            ("a.tar.gz", "application/gzip"),
            ("a.woff", "font/woff"),
            ("a.woff2", "font/woff2"),
            ("a.m3u8", "application/vnd.apple.mpegurl"),
            ("a.ts", "video/mp2t"),
            ("a.unheard-of", "application/octet-stream"),
            ("html", "application/octet-stream"),
            ("dir.html/a", "application/octet-stream"),
        ] {
            way.root.write(name, TEN);
            way.get_with(&format!("/{name}"), &[("Accept-Encoding", "gzip")])
                .serves(TEN)
                .has_header("content-type", media_type)
                .lacks_header("content-encoding");
        }
    });
}
