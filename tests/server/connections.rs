//! Connections, message framing and methods (RFC 9112).

use std::io::Write;

use crate::support::{KIB, MIB, Protocol, Request, Setup, noise};
use crate::ways::{TEN, defaults, every_http1_way, every_way};

const GET: &str = "GET /ten.txt HTTP/1.1\r\nHost: localhost\r\n\r\n";

#[test]
fn pipelined_requests_are_answered_in_order() {
    let (large, hot) = (noise(1, 3 * MIB), noise(2, 100 * KIB));
    every_http1_way(
        |setup| setup.file("large.bin", &large).file("hot.bin", &hot),
        |way| {
            let round = [
                ("/large.bin", Some(&large[..])),
                ("/ten.txt", Some(TEN.as_bytes())),
                ("/missing", None),
                ("/hot.bin", Some(&hot[..])),
            ];
            let asked = round.repeat(3);
            let wire: String = asked.iter().map(|(to, _)| Request::get(to).to_http1()).collect();
            let mut connection = way.connect();
            connection.send(wire);
            for (_, content) in asked {
                match content {
                    Some(content) => connection.reply().serves(content),
                    None => connection.reply().has_status(404),
                };
            }
        },
    );
}

#[test]
fn a_pipeline_longer_than_any_buffer_loses_no_request() {
    every_http1_way(defaults, |way| {
        let mut connection = way.connect();
        let padded = Request::get("/ten.txt").header("X-Pad", &"x".repeat(300)).to_http1();
        connection.send(padded.repeat(250));
        for _ in 0..250 {
            connection.reply().serves(TEN);
        }
    });
}

#[test]
fn a_client_that_half_closes_gets_every_reply_whole() {
    let large = noise(3, 6 * MIB);
    every_http1_way(
        |setup| setup.file("large.bin", &large),
        |way| {
            let mut connection = way.connect();
            connection.send(GET).half_close().reply().serves(TEN);
            connection.expect_close();

            let mut connection = way.connect();
            connection.send(Request::get("/large.bin").to_http1() + GET).half_close();
            connection.reply().serves(&large);
            connection.reply().serves(TEN);
            connection.expect_close();
        },
    );
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    every_http1_way(defaults, |way| {
        let mut connection = way.connect();
        for byte in GET.bytes() {
            connection.send([byte]);
            // A reply on another connection shows that the loop has had a turn since.
            way.server.client(Protocol::Http1).send(&Request::new("OPTIONS", "*"));
        }
        connection.reply().serves(TEN);
    });
}

#[test]
fn unusual_but_valid_requests_are_served() {
    every_http1_way(defaults, |way| {
        for request in [
            "GET /ten.txt HTTP/1.1\nHost: localhost\n\n",
            "GET /ten.txt HTTP/1.1\r\nHost: localhost\n\r\n",
            "\r\nGET /ten.txt HTTP/1.1\r\nHost: localhost\r\n\r\n",
            "GET http://localhost/ten.txt HTTP/1.1\r\nHost: localhost\r\n\r\n",
            "GET HTTPS://localhost:8443/ten.txt?q HTTP/1.1\r\nHost: localhost:8443\r\n\r\n",
            "GET /ten.txt HTTP/1.1\r\nhOsT:\t[::1]:80 \r\nEmpty:\r\n\r\n",
            "GET /ten.txt HTTP/1.1\r\nHost: my_service.local.\r\nContent-Length: 0\r\n\r\n",
            "GET /ten.txt HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        ] {
            let mut connection = way.connect();
            connection.send(request).reply().serves(TEN);
            connection.send(GET).reply().serves(TEN);
        }
    });
}

#[test]
fn a_connection_stays_open_only_if_the_client_wants_it() {
    every_http1_way(defaults, |way| {
        for last in [
            "GET /ten.txt HTTP/1.0\r\n\r\n",
            "GET /ten.txt HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
            "GET /ten.txt HTTP/1.1\r\nHost: a\r\nConnection: TE, Close\r\n\r\n",
        ] {
            let mut connection = way.connect();
            for kept in ["keep-alive", "Keep-Alive"] {
                connection.send(format!("GET /ten.txt HTTP/1.0\r\nConnection: {kept}\r\n\r\n"));
                connection.reply().serves(TEN).lists("connection", "keep-alive");
            }
            connection
                .send(format!("{last}{GET}"))
                .reply()
                .serves(TEN)
                .lists("connection", "close");
            connection.expect_close();
        }
    });
}

#[test]
fn a_body_on_get_is_never_read_as_a_request() {
    let body = Request::get("/smuggled").to_http1();
    let framings = [
        format!("Content-Length: {}\r\n\r\n{body}", body.len()),
        format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len()),
    ];
    every_http1_way(defaults, |way| {
        for framing in &framings {
            let mut connection = way.connect();
            connection.send(format!("GET /ten.txt HTTP/1.1\r\nHost: a\r\n{framing}{GET}"));
            match connection.reply().serves(TEN).header("connection") {
                Some("close") => connection.expect_close(),
                _ => _ = connection.reply().serves(TEN),
            }
        }
    });
}

#[test]
fn an_ambiguous_or_malformed_head_is_400_and_closes() {
    let fields = [
        "Host: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        "Host: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 0",
        "Host: a\r\nContent-Length: 1\r\nContent-Length: 2",
        "Host: a\r\nContent-Length: 1, 2",
        "Host: a\r\nContent-Length: -1",
        "Host: a\r\nContent-Length: +1",
        "Host: a\r\nContent-Length: 0x1",
        "Host: a\r\nContent-Length: 1 1",
        "Host: a\r\nContent-Length:",
        "Host: a\r\nContent-Length: 99999999999999999999999",
        "Host: a\r\nContent-Length : 1",
        "Host: a\r\nTransfer-Encoding: chunked, gzip",
        "Host: a\r\nFolded: a\r\n b",
        "Host: a\r\nNul: a\0b",
        "Host: a\r\nReturn: a\rb",
        "No-Host: a",
        "Host: a\r\nHost: a",
        "Host: a\r\nHost: b",
        "Host: a b",
        "Host: a/b",
        "Host: user@a",
        "Host: a:port",
        "Host: [::1",
    ];
    let lines = ["GET /a b HTTP/1.1", "GET /ten.txt HTTP/1", "GET /", "\x01\x02"];
    let with_fields = fields.map(|fields| format!("GET /ten.txt HTTP/1.1\r\n{fields}"));
    let with_line = lines.map(|line| format!("{line}\r\nHost: a"));
    every_http1_way(defaults, |way| {
        for head in with_fields.iter().chain(&with_line) {
            let mut connection = way.connect();
            let reply = connection.send(format!("{GET}{head}\r\n\r\n{GET}")).reply();
            reply.serves(TEN);
            assert_eq!(connection.reply().status, 400, "{head:?}");
            connection.expect_close();
        }
    });
}

#[test]
fn a_target_that_is_no_path_is_400() {
    every_http1_way(defaults, |way| {
        for target in ["ten.txt", "*", "?a", "localhost:80", "http:///ten.txt"] {
            way.get(target).has_status(400);
        }
    });
}

#[test]
fn options_is_204_and_other_methods_are_405() {
    every_way(defaults, |way| {
        for (method, status) in
            [("OPTIONS", 204), ("POST", 405), ("PUT", 405), ("DELETE", 405), ("PATCH", 405)]
        {
            let reply = way.send(&Request::new(method, "/ten.txt"));
            reply.has_status(status).lists("allow", "GET").lists("allow", "HEAD");
        }
        way.get("/ten.txt").serves(TEN);
    });
}

#[test]
fn a_405_is_readable_while_the_client_is_still_uploading() {
    let megabyte = vec![b'x'; MIB];
    every_http1_way(defaults, |way| {
        let upload = Request::new("PUT", "/ten.txt").header("Content-Length", "100000000");
        let mut connection = way.connect();
        connection.send(upload.to_http1()).write_all(&megabyte).unwrap();
        connection.reply().has_status(405).lists("allow", "GET");

        let asking_first = upload.header("Expect", "100-continue");
        way.connect().send(asking_first.to_http1()).reply().has_status(405);
    });
}

#[test]
fn a_target_over_8_kib_is_414() {
    let target = |length: usize| "/ten.txt?".to_owned() + &"x".repeat(length - 9);
    every_way(defaults, |way| {
        way.get(&target(8 * KIB)).serves(TEN);
        way.get(&target(8 * KIB + 1)).has_status(414);
        if way.protocol.is_http1() {
            way.get(&target(100 * KIB)).has_status(414);
        }
    });
}

#[test]
fn a_head_over_32_kib_or_100_fields_is_431() {
    let with_fields = |count: usize, length: usize| {
        let add = |request: Request, i| request.header(&format!("x-{i}"), &"x".repeat(length));
        (0..count).fold(Request::get("/ten.txt"), add)
    };
    every_way(defaults, |way| {
        way.send(&with_fields(99, 1)).serves(TEN);
        way.send(&with_fields(3, 10 * KIB)).serves(TEN);
        way.send(&with_fields(101, 1)).has_status(431);
        // That client keeps to the limit that the server announces.
        if way.protocol != Protocol::Http3 {
            way.send_once(&with_fields(3, 11 * KIB)).has_status(431);
        }
    });
}

#[test]
fn client_text_makes_one_escaped_log_line() {
    every_way(
        |setup| setup.args(["--access-log", "access.log"]),
        |way| {
            let request = Request::get("/%0d%0afake").header("User-Agent", "a\" \"b\\\té");
            for _ in 0..3 {
                way.send_once(&request).has_status(404);
            }
            way.server.stop().succeeded();
            let log = String::from_utf8(way.server.home.read("access.log")).unwrap();
            assert_eq!(log.lines().count(), 3, "{log}");
            for line in log.lines().map(str::to_lowercase) {
                assert!(line.contains("\"get /%0d%0afake http/"), "{line}");
                assert!(line.ends_with(r#" "a\x22 \x22b\x5c\x09\xc3\xa9""#), "{line}");
            }
        },
    );
}

#[test]
fn a_file_name_cannot_forge_a_line_on_stderr() {
    let setup = Setup::new();
    setup.root.link("a\nerror: fake", setup.home.write("secret", "").join("secret"));
    let mut server = setup.start();
    server.get("/a%0Aerror:%20fake").has_status(404);
    let stderr = server.stop().says("--symlinks").stderr.clone();
    assert!(!stderr.contains("\nerror: fake"), "{stderr}");
}
