//! Cross-origin requests.

use crate::support::{Request, Setup};
use crate::ways::{TEN, defaults, every_way};

const ALLOWED: &str = "access-control-allow-origin";
const APP: &str = "https://app.example";

fn preflight(origin: &str) -> Request {
    Request::new("OPTIONS", "/ten.txt")
        .header("Origin", origin)
        .header("Access-Control-Request-Method", "GET")
        .header("Access-Control-Request-Headers", "range, if-none-match")
}

fn two_origins(setup: Setup) -> Setup {
    setup.args(["--cors", APP, "--cors", "http://localhost:5173"])
}

#[test]
fn cors_is_off_by_default() {
    every_way(defaults, |way| {
        way.get_with("/ten.txt", &[("Origin", APP)]).serves(TEN).lacks_header(ALLOWED);
        way.send(&preflight(APP)).lacks_header(ALLOWED);
    });
}

#[test]
fn ranges_redirects_and_errors_are_allowed_with_their_headers_exposed() {
    for origin in ["*", APP] {
        every_way(
            |setup| setup.file("dir/index.html", "").args(["--cors", origin]),
            |way| {
                for (target, header, status) in [
                    ("/ten.txt", ("Accept", "*/*"), 200),
                    ("/ten.txt", ("Range", "bytes=1-2"), 206),
                    ("/ten.txt", ("Range", "bytes=1-2,5-6"), 206),
                    ("/ten.txt", ("If-None-Match", "*"), 304),
                    ("/ten.txt", ("If-Match", "\"other\""), 412),
                    ("/ten.txt", ("Range", "bytes=50-"), 416),
                    ("/dir", ("Accept", "*/*"), 301),
                    ("/missing", ("Accept", "*/*"), 404),
                    ("/%zz", ("Accept", "*/*"), 400),
                ] {
                    let reply = way.get_with(target, &[("Origin", APP), header]);
                    reply.has_status(status).has_header(ALLOWED, origin);
                    for name in ["Content-Range", "Accept-Ranges", "ETag"] {
                        reply.lists("access-control-expose-headers", name);
                    }
                }
            },
        );
    }
}

#[test]
fn only_listed_origins_are_allowed_and_every_answer_varies_by_origin() {
    every_way(two_origins, |way| {
        for origin in [APP, "http://localhost:5173"] {
            let reply = way.get_with("/ten.txt", &[("Origin", origin)]);
            reply.has_header(ALLOWED, origin).lists("vary", "Origin");
        }
        for origin in ["https://app.example.evil.test", "http://app.example", "https://app", "null"]
        {
            let reply = way.get_with("/ten.txt", &[("Origin", origin)]);
            reply.serves(TEN).lacks_header(ALLOWED).lists("vary", "Origin");
            way.send(&preflight(origin)).lacks_header(ALLOWED);
        }
        way.get("/ten.txt").lacks_header(ALLOWED).lists("vary", "Origin");
    });
}

#[test]
fn a_preflight_allows_the_headers_that_it_asks_for() {
    every_way(two_origins, |way| {
        let reply = way.send(&preflight(APP));
        reply.has_status(204).has_header(ALLOWED, APP).lists("access-control-allow-methods", "GET");
        if reply.required("access-control-allow-headers") != "*" {
            for name in ["range", "if-none-match"] {
                reply.lists("access-control-allow-headers", name);
            }
        }
    });
}

#[test]
fn a_field_that_a_header_setting_repeats_is_sent_once() {
    const EXPOSED: &str = "access-control-expose-headers";
    const METHODS: &str = "access-control-allow-methods";
    let fields = [(ALLOWED, APP), (EXPOSED, "ETag"), (METHODS, "GET")];
    let flags = fields.map(|(name, value)| format!("--header={name}: {value}"));
    let by_flag = |setup: Setup| setup.args(&flags);
    let by_rule = |setup: Setup| {
        setup.config(&format!("[[headers]]\nmatch = '/**'\nset = {{ {ALLOWED} = '{APP}' }}"))
    };
    for repeat in [&by_flag as &dyn Fn(Setup) -> Setup, &by_rule] {
        every_way(
            |setup| repeat(setup).file("dir/index.html", "").args(["--cors", APP]),
            |way| {
                for (request, status) in [
                    (Request::get("/ten.txt"), 200),
                    (Request::get("/ten.txt").header("Range", "bytes=1-2"), 206),
                    (Request::get("/ten.txt").header("If-None-Match", "*"), 304),
                    (Request::get("/dir"), 301),
                    (Request::get("/missing"), 404),
                ] {
                    let reply = way.send(&request.header("Origin", APP));
                    reply.has_status(status).has_header(ALLOWED, APP).required(EXPOSED);
                }
                way.send(&preflight(APP))
                    .has_status(204)
                    .has_header(ALLOWED, APP)
                    .required(METHODS);
            },
        );
    }
}
