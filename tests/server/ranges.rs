//! Range requests (RFC 9110 §14).

use std::os::unix::fs::FileExt;

use crate::support::{KIB, MIB, Protocol, Reply, Request, Setup, noise, wait_until};
use crate::ways::{MODIFIED, SIZES, TEN, Way, defaults, every_way};

#[track_caller]
fn ask(way: &mut Way, target: &str, range: &str) -> Reply {
    way.get_with(target, &[("Range", range)])
}

fn range_header(ranges: &[(usize, usize)]) -> String {
    let ranges: Vec<_> = ranges.iter().map(|(first, last)| format!("{first}-{last}")).collect();
    format!("bytes={}", ranges.join(","))
}

#[track_caller]
fn assert_part(reply: &Reply, content: &[u8], first: usize, last: usize) {
    reply
        .has_status(206)
        .has_header("content-range", &format!("bytes {first}-{last}/{}", content.len()))
        .has_header("content-length", &(last + 1 - first).to_string())
        .lacks_header("content-encoding")
        .has_body(&content[first..=last]);
}

#[track_caller]
fn assert_parts(reply: &Reply, content: &[u8], media_type: &str, ranges: &[(usize, usize)]) {
    let kind = reply.has_status(206).lacks_header("content-range").required("content-type");
    let boundary = kind.strip_prefix("multipart/byteranges; boundary=").expect("a multipart type");
    let delimiter = format!("--{}", boundary.trim_matches('"'));
    let mut rest = reply.body.strip_prefix(b"\r\n").unwrap_or(&reply.body);
    for &(first, last) in ranges {
        rest = rest.strip_prefix(format!("{delimiter}\r\n").as_bytes()).expect("a delimiter");
        let (head, body) = rest.split_at(memchr::memmem::find(rest, b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8_lossy(head).to_lowercase();
        let range = format!("content-range: bytes {first}-{last}/{}\r\n", content.len());
        assert!(head.contains(&range), "no {range} in {head}");
        assert!(head.contains(&format!("content-type: {media_type}")), "{head}");
        rest = body.strip_prefix(&content[first..=last]).expect("the part's bytes");
        rest = rest.strip_prefix(b"\r\n").expect("the end of the part");
    }
    assert_eq!(String::from_utf8_lossy(rest).trim_end(), format!("{delimiter}--"));
}

#[test]
fn a_range_is_clamped_to_the_file() {
    every_way(defaults, |way| {
        way.get("/ten.txt").serves(TEN).has_header("accept-ranges", "bytes");
        for (range, first, last) in [
            ("bytes=-3", 7, 9),
            ("bytes=-10", 0, 9),
            ("bytes=-99", 0, 9),
            ("bytes=0-", 0, 9),
            ("bytes=0-3145727", 0, 9),
            ("bytes=0-0", 0, 0),
            ("bytes=2-5", 2, 5),
            ("bytes=9-", 9, 9),
            ("bytes=5-10", 5, 9),
            ("bytes=002-005", 2, 5),
            ("BYTES=2-5", 2, 5),
            ("bytes=2-99999999999999999999999", 2, 9),
            ("bytes=-99999999999999999999999", 0, 9),
            ("bytes=2-5,20-30", 2, 5),
        ] {
            assert_part(&ask(way, "/ten.txt", range), TEN.as_bytes(), first, last);
        }
    });
}

#[test]
fn a_range_is_never_shortened_at_any_file_size() {
    let contents = SIZES.map(|size| noise(1, size));
    every_way(defaults, |way| {
        for content in &contents {
            let (name, last) = (format!("{}.bin", content.len()), content.len() - 1);
            way.root.write(&name, content);
            let open_ended = Request::get(&format!("/{name}")).header("Range", "bytes=1-");
            assert_part(&way.send(&open_ended), content, 1, last);
            let tail = Request::get(&format!("/{name}")).header("Range", "bytes=-7");
            assert_part(&way.send_once(&tail), content, last - 6, last);
        }
    });
}

#[test]
fn a_range_past_the_end_is_416_with_the_length() {
    every_way(defaults, |way| {
        for range in ["10-", "-0", "10-20", "10-,20-", "99999999999999999999999-"] {
            ask(way, "/ten.txt", &format!("bytes={range}"))
                .has_status(416)
                .has_header("content-range", "bytes */10");
        }
    });
}

#[test]
fn an_invalid_range_is_never_206() {
    every_way(defaults, |way| {
        ask(way, "/ten.txt", "items=0-1").serves(TEN);
        for range in ["5-4", "", "-", "1", "a-b", "+1-2", "1--2", "0x1-2", "0-1,5-4"] {
            let reply = ask(way, "/ten.txt", &format!("bytes={range}"));
            if reply.status != 416 {
                reply.serves(TEN);
            }
        }
    });
}

#[test]
fn any_range_of_an_empty_file_is_a_plain_200() {
    every_way(
        |setup| setup.file("empty.txt", ""),
        |way| {
            for range in
                ["bytes=0-", "bytes=0-0", "bytes=-1", "bytes=-0", "bytes=5-", "bytes=0-1,3-4"]
            {
                ask(way, "/empty.txt", range).serves("").has_header("content-length", "0");
            }
        },
    );
}

#[test]
fn several_ranges_are_multipart() {
    every_way(defaults, |way| {
        for range in ["bytes=1-3,6-8", "bytes=1-3, 6-8", "bytes=1-3,,6-8", "bytes=1-3,50-,6-8"] {
            let reply = ask(way, "/ten.txt", range);
            assert_parts(&reply, TEN.as_bytes(), "text/plain", &[(1, 3), (6, 8)]);
        }
        let reply = ask(way, "/ten.txt", "bytes=-2,0-0");
        assert_parts(&reply, TEN.as_bytes(), "text/plain", &[(8, 9), (0, 0)]);
    });
}

#[test]
fn parts_of_large_files_arrive_whole() {
    let contents = [noise(2, 300 * KIB), noise(3, 2 * MIB)];
    every_way(defaults, |way| {
        for content in &contents {
            way.root.replace("a.pdf", content);
            let size = content.len();
            let reply = ask(way, "/a.pdf", &format!("bytes=5-9,1000-{},-100", size / 2));
            let ranges = [(5, 9), (1000, size / 2), (size - 100, size - 1)];
            assert_parts(&reply, content, "application/pdf", &ranges);
        }
    });
}

#[test]
fn many_small_parts_among_large_ones_arrive_whole() {
    let content = noise(5, 3 * MIB);
    let mut next = 0;
    let ranges: Vec<_> = (0..150)
        .map(|n| {
            let (first, length) = (next, if n % 40 == 20 { 400 * KIB } else { 1 + n * 37 });
            next += length + 1000;
            (first, first + length - 1)
        })
        .collect();
    every_way(
        |setup| setup.file("a.pdf", &content),
        |way| {
            let reply = ask(way, "/a.pdf", &range_header(&ranges));
            assert_parts(&reply, &content, "application/pdf", &ranges);
        },
    );
}

#[test]
fn too_many_or_overlapping_ranges_get_the_plain_file() {
    let content = noise(4, 100 * KIB);
    let spaced = |count| (0..count).map(|i| (i * 400, i * 400)).collect::<Vec<(usize, usize)>>();
    let header = |count| range_header(&spaced(count));
    every_way(
        |setup| setup.file("a.pdf", &content),
        |way| {
            assert_parts(
                &ask(way, "/a.pdf", &header(200)),
                &content,
                "application/pdf",
                &spaced(200),
            );
            ask(way, "/a.pdf", &header(201)).serves(&content);
            ask(way, "/ten.txt", "bytes=0-,0-").serves(TEN);
            ask(way, "/ten.txt", "bytes=0-5,5-9").serves(TEN);
        },
    );
}

#[test]
fn if_range_needs_the_strong_tag_or_the_exact_date() {
    every_way(defaults, |way| {
        let tag = way.get("/ten.txt").required("etag").to_owned();
        let mut ask = |range, validator: &str| {
            way.get_with("/ten.txt", &[("Range", range), ("If-Range", validator)])
        };
        for current in [&tag, MODIFIED] {
            assert_part(&ask("bytes=2-5", current), TEN.as_bytes(), 2, 5);
        }
        let (earlier, later) = ("Tue, 31 Dec 2019 23:59:59 GMT", "Wed, 01 Jan 2020 00:00:01 GMT");
        for other in [&format!("W/{tag}"), "\"other\"", "*", "junk", earlier, later] {
            ask("bytes=2-5", other).serves(TEN).lacks_header("content-range");
        }
        ask("bytes=50-", "\"other\"").serves(TEN);
    });
}

#[test]
fn head_with_a_range_gets_the_206_head() {
    every_way(defaults, |way| {
        way.send(&Request::head("/ten.txt").header("Range", "bytes=2-5"))
            .has_status(206)
            .has_header("content-range", "bytes 2-5/10")
            .has_header("content-length", "4")
            .has_body("");
        way.get("/ten.txt").serves(TEN);
    });
}

#[test]
fn a_range_is_of_the_uncompressed_file() {
    let text = TEN.repeat(1000);
    every_way(
        |setup| setup.file("a.txt", &text).file("b.txt", &text).file("b.txt.gz", "a sibling"),
        |way| {
            for target in ["/a.txt", "/b.txt"] {
                let headers = [("Range", "bytes=3-5000"), ("Accept-Encoding", "gzip")];
                assert_part(&way.get_with(target, &headers), text.as_bytes(), 3, 5000);
            }
        },
    );
}

#[test]
fn a_file_over_4_gib_has_the_right_length_and_ranges() {
    const EDGE: u64 = 1 << 32;
    const SIZE: u64 = 5 << 30;
    every_way(defaults, |way| {
        let file = way.root.write("sparse.bin", "").edit("sparse.bin");
        file.write_all_at(b"edge", EDGE - 2).unwrap();
        file.write_all_at(b"end", SIZE - 3).unwrap();
        way.send_once(&Request::head("/sparse.bin"))
            .has_header("content-length", &SIZE.to_string());
        for (range, first, body) in [
            (format!("{}-{}", EDGE - 2, EDGE + 1), EDGE - 2, "edge"),
            (format!("{EDGE}-{}", EDGE + 1), EDGE, "ge"),
            ("-3".to_owned(), SIZE - 3, "end"),
        ] {
            let last = first + body.len() as u64 - 1;
            way.send_once(&Request::get("/sparse.bin").header("Range", &format!("bytes={range}")))
                .has_status(206)
                .has_header("content-range", &format!("bytes {first}-{last}/{SIZE}"))
                .has_body(body);
        }
    });
}

#[test]
fn hot_ranges_of_a_large_file_come_from_the_cache_until_it_changes() {
    const LENGTH: usize = 3 * MIB + 11;
    let setup = Setup::new().tls().admin().file("tiles", noise(1, LENGTH));
    // Only a file that has settled is cached so.
    std::thread::sleep(std::time::Duration::from_secs(41));
    let server = setup.start();
    let mut random = fastrand::Rng::with_seed(1);
    let mut check = |content: &[u8], count| {
        for protocol in Protocol::ALL {
            let mut client = server.client(protocol);
            for _ in 0..count {
                let start = random.usize(LENGTH - MIB..LENGTH);
                let end = random.usize(start..LENGTH.min(start + MIB / 2));
                let request =
                    Request::get("/tiles").header("Range", &format!("bytes={start}-{end}"));
                client.send(&request).has_status(206).has_body(&content[start..=end]);
            }
        }
    };
    check(&noise(1, LENGTH), 100);
    let tasks = server.metric("tasks_total");
    check(&noise(1, LENGTH), 20);
    assert!(
        server.metric("tasks_total") - tasks < 20.0 && server.metric("cache_bytes") > MIB as f64
    );
    server.root.edit("tiles").write_all_at(&noise(2, LENGTH), 0).unwrap();
    check(&noise(2, LENGTH), 5);
    wait_until("the extents to go", || server.metric("cache_bytes") < 100_000.0);
}
