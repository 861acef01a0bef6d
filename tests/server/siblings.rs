//! A precompressed sibling is sent only if a browser would decode it to its source.

use std::io::Write;
use std::time::SystemTime;

use crate::support::{CODINGS, KIB, MIB, Protocol, Request, Setup, encode, script, wait_until};
use crate::ways::{Way, every_way, modified, seconds};

fn source() -> Vec<u8> {
    script(1, 2 * KIB)
}

fn with_source(setup: Setup) -> Setup {
    setup.file("a.js", source())
}

fn asking_for(coding: &str) -> Request {
    Request::get("/a.js").header("Accept-Encoding", coding)
}

fn sibling_name(coding: &str) -> String {
    format!("a.js.{}", CODINGS.iter().find(|(each, _)| *each == coding).unwrap().1)
}

/// Dates before and after the source's.
fn dates() -> [SystemTime; 2] {
    [modified(), SystemTime::now() + seconds(1)]
}

#[track_caller]
fn assert_passed_over(way: &mut Way, coding: &str, flaw: &str, sibling: &[u8]) {
    let name = sibling_name(coding);
    for date in dates() {
        way.root.write(&name, sibling).set_modified(&name, date);
        let reply = way.send_once(&asking_for(coding));
        assert!(reply.body != sibling, "{name} was sent despite {flaw}");
        way.send(&asking_for(coding)).decodes_to(source());
    }
}

fn with_last_byte_changed(mut content: Vec<u8>) -> Vec<u8> {
    *content.last_mut().unwrap() ^= 1;
    content
}

/// A frame with a checksum. It does not state its length, so a decoder must go by the window.
fn zstd_frame(content: &[u8], window: usize) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(vec![], -5).unwrap();
    encoder.window_log(window.ilog2()).and_then(|()| encoder.include_checksum(true)).unwrap();
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_faithful_sibling_is_sent_whatever_its_date() {
    let siblings = CODINGS.map(|(coding, _)| (coding, encode(coding, &source())));
    let widest = ("zstd", zstd_frame(&source(), 8 * MIB));
    every_way(with_source, |way| {
        for (coding, sibling) in siblings.iter().chain([&widest]) {
            for date in dates() {
                way.root
                    .write(sibling_name(coding), sibling)
                    .set_modified(sibling_name(coding), date);
                way.send(&asking_for(coding))
                    .serves(sibling)
                    .has_header("content-encoding", coding);
            }
        }
    });
}

#[test]
fn a_sibling_of_other_content_is_passed_over_whatever_its_date() {
    every_way(with_source, |way| {
        for (coding, _) in CODINGS {
            for (flaw, content) in [
                ("being stale", script(0, 2 * KIB)),
                ("its last byte", with_last_byte_changed(source())),
                ("being shorter", script(1, 2 * KIB - 1)),
                ("being longer", script(1, 2 * KIB + 1)),
                ("holding nothing", vec![]),
            ] {
                assert_passed_over(way, coding, flaw, &encode(coding, &content));
            }
        }
    });
}

#[test]
fn a_damaged_sibling_is_passed_over_whatever_its_date() {
    every_way(with_source, |way| {
        for (coding, _) in CODINGS {
            let whole = encode(coding, &source());
            let other_coding = if coding == "gzip" { "zstd" } else { "gzip" };
            for (flaw, sibling) in [
                ("being empty", &[][..]),
                ("being garbage", b"garbage"),
                ("being cut in half", &whole[..whole.len() / 2]),
                ("lacking its last byte", &whole[..whole.len() - 1]),
                ("trailing garbage", &[&whole, &b"garbage"[..]].concat()),
                ("a second stream", &[whole.clone(), encode(coding, b"more")].concat()),
                ("being in another coding", &encode(other_coding, &source())),
            ] {
                assert_passed_over(way, coding, flaw, sibling);
            }
        }
    });
}

#[test]
fn a_sibling_with_a_wrong_checksum_is_passed_over() {
    let (gzip, zstd) = (encode("gzip", &source()), zstd_frame(&source(), MIB));
    let mut wrong_crc = gzip.clone();
    wrong_crc[gzip.len() - 8] ^= 1;
    every_way(with_source, |way| {
        assert_passed_over(way, "gzip", "its checksum", &wrong_crc);
        assert_passed_over(way, "gzip", "its stated length", &with_last_byte_changed(gzip.clone()));
        assert_passed_over(way, "zstd", "its checksum", &with_last_byte_changed(zstd.clone()));
    });
}

#[test]
fn a_sibling_that_only_a_command_line_tool_decodes_is_passed_over() {
    let source = source();
    let (start, end) = source.split_at(KIB);
    let in_two = |coding| [encode(coding, start), encode(coding, end)].concat();
    let mut large_window = vec![];
    let parameters = brotli::enc::BrotliEncoderParams {
        quality: 3,
        lgwin: 25,
        large_window: true,
        ..Default::default()
    };
    brotli::BrotliCompress(&mut &source[..], &mut large_window, &parameters).unwrap();
    let siblings = [
        ("gzip", "its two members", in_two("gzip")),
        ("br", "its two streams", in_two("br")),
        ("br", "its large window", large_window),
        // RFC 9659 allows 8 MiB.
        ("zstd", "its window", zstd_frame(&source, 16 * MIB)),
        ("zstd", "its second window", [zstd_frame(start, MIB), zstd_frame(end, 16 * MIB)].concat()),
    ];
    every_way(with_source, |way| {
        for (coding, flaw, sibling) in &siblings {
            assert_passed_over(way, coding, flaw, sibling);
        }
    });
}

/// The source and then gigabytes of zeros, in 8 MiB.
fn bomb(coding: &str) -> Vec<u8> {
    let flushed_after = |blocks| {
        let mut encoded = vec![];
        let mut encoder: Box<dyn Write> = match coding {
            "gzip" => Box::new(flate2::write::GzEncoder::new(&mut encoded, Default::default())),
            "br" => Box::new(brotli::CompressorWriter::new(&mut encoded, 4096, 5, 16)),
            _ => Box::new(zstd::Encoder::new(&mut encoded, 1).unwrap()),
        };
        for part in std::iter::once(source()).chain(vec![vec![0; 256 * KIB]; blocks]) {
            encoder.write_all(&part).and_then(|()| encoder.flush()).unwrap();
        }
        // Dropping it would end the stream.
        std::mem::forget(encoder);
        encoded
    };
    let start = flushed_after(2);
    let block = flushed_after(3).split_off(start.len());
    [start, block.repeat(8 * MIB / block.len())].concat()
}

#[test]
fn a_sibling_is_decoded_no_further_than_its_source_is_long() {
    let server = with_source(Setup::new()).start();
    for (coding, _) in CODINGS {
        server.root.write(sibling_name(coding), bomb(coding));
        let reply = server.client(Protocol::Http1).send(&asking_for(coding));
        assert!(reply.body.len() <= source().len(), "the bomb was sent: {reply:?}");
        reply.decodes_to(source());
        server.wait_until_idle();
    }
}

#[test]
fn a_verdict_ends_when_either_file_changes_even_at_the_same_size_and_date() {
    let (faithful, other) = (encode("gzip", &source()), script(2, 2 * KIB));
    every_way(with_source, |way| {
        let rewrite = |way: &Way, name, content: &[u8]| {
            way.root.write(name, content).set_modified(name, modified());
        };
        rewrite(way, "a.js", &source());
        rewrite(way, "a.js.gz", &faithful);
        way.send(&asking_for("gzip")).serves(&faithful);
        rewrite(way, "a.js.gz", &encode("gzip", &other));
        way.send(&asking_for("gzip")).decodes_to(source());
        rewrite(way, "a.js", &other);
        way.send(&asking_for("gzip")).serves(encode("gzip", &other));
        rewrite(way, "a.js", &source());
        way.send(&asking_for("gzip")).decodes_to(source());
    });
}

#[test]
fn the_sibling_of_a_large_file_is_sent_only_while_it_is_faithful() {
    let first = script(1, MIB + 1);
    let second = with_last_byte_changed(first.clone());
    for cache_size in ["0", "16MiB"] {
        for (coding, _) in CODINGS {
            let siblings = [&first, &second].map(|content| encode(coding, content));
            let setup = Setup::new().file("a.js", &first).file(sibling_name(coding), &siblings[1]);
            let server = setup.args(["--cache-size", cache_size]).start();
            let mut client = server.client(Protocol::Http1);
            let mut fetch =
                |content: &[u8]| client.send(&asking_for(coding)).decodes_to(content).body.clone();
            fetch(&first);
            server.wait_until_idle();
            fetch(&first);

            server.root.write("a.js", &second);
            wait_until("the sibling", || fetch(&second) == siblings[1]);
            server.root.write(sibling_name(coding), &siblings[0]);
            fetch(&second);
            server.wait_until_idle();
            fetch(&second);
        }
    }
}
