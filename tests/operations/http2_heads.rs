//! An HTTP/2 request's head gets the answer that it would over HTTP/1.1, and a bad one fails no other.

use crate::http2::completes;
use crate::kit::frames::{COMPRESSION_ERROR, End, Frames, LARGEST_WINDOW, PROTOCOL_ERROR};
use crate::support::{KIB, Server, Setup};

fn connect() -> (Server, Frames) {
    let server = Setup::new().file("a", "a").args(["--header", "X-Site: ours"]).start();
    let client = Frames::connect(server.address(), LARGEST_WINDOW);
    (server, client)
}

#[test]
fn cookie_crumbs_count_as_one_field() {
    let (_server, mut client) = connect();
    let crumbs: Vec<_> = (0..170).map(|n| format!("name{n}={}", "v".repeat(100))).collect();
    let fields: Vec<_> = crumbs.iter().map(|crumb| ("cookie", crumb.as_str())).collect();
    let stream = client.request("GET", "/a", &fields);
    completes(&mut client, stream, "a");
}

#[test]
fn malformed_field_fails_only_its_stream() {
    let server = Setup::new().file("a", "a").start();
    let mut client = Frames::connect(server.address(), 0);
    let earlier = client.get("/a");
    // The second time, a field comes from the table.
    for field in [("x-a", "a\0b"), ("x-b", "a\r\nb: c"), ("X-C", "a"), ("upgrade", "a")].repeat(2) {
        let stream = client.request("GET", "/a", &[field]);
        let stream = client.finish(stream);
        assert_eq!((stream.status, stream.end), (None, Some(End::Reset(PROTOCOL_ERROR))));
    }
    let later = client.get("/a");
    client.set_initial_window(1);
    completes(&mut client, earlier, "a");
    completes(&mut client, later, "a");
}

#[test]
fn two_host_fields_are_refused() {
    let (_server, mut client) = connect();
    let one = client.request("GET", "/a", &[("host", "localhost")]);
    completes(&mut client, one, "a");
    for second in ["localhost", "other"] {
        let two = client.request("GET", "/a", &[("host", "localhost"), ("host", second)]);
        assert_eq!(client.finish(two).status, Some(400));
    }
}

#[test]
fn target_is_as_lenient_as_over_http1() {
    let (server, mut client) = connect();
    for (target, status) in [("/a?q=\"x\"{}", 200), ("/a?<é>|\\^`", 200), ("/a?b c", 400)] {
        server.get(target).has_status(status);
        let stream = client.get(target);
        assert_eq!(client.finish(stream).status, Some(status), "{target}");
    }
}

#[test]
fn refusal_has_the_sites_fields_and_no_body_for_head() {
    let (_server, mut client) = connect();
    let (target, value) = ("/".repeat(9 * KIB), "v".repeat(40 * KIB));
    for method in ["HEAD", "GET"] {
        for (target, value, status) in [(&*target, "", 414), ("/a", &*value, 431)] {
            let stream = client.request(method, target, &[("x-long", value)]);
            let stream = client.finish(stream);
            assert_eq!((stream.status, stream.end), (Some(status), Some(End::Complete)));
            assert_eq!(stream.fields["x-site"], "ours");
            assert_eq!(stream.body.is_empty(), method == "HEAD");
        }
    }
    let stream = client.get("/a");
    completes(&mut client, stream, "a");
}

#[test]
fn bad_index_or_huffman_code_is_a_compression_error() {
    let (server, _) = connect();
    // RFC 7541: an index past the table (§2.3.3), padding of zeros and EOS (§5.2).
    for fault in [&b"\xff\x10"[..], b"\x01\x81\x18", b"\x01\x84\xff\xff\xff\xff"] {
        let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
        client.send_block(&[b"\x82\x86\x84", fault].concat());
        client.read_until(|_| false);
        assert_eq!(client.goaway, Some(COMPRESSION_ERROR), "{fault:x?}");
    }
}
