//! Content codings: negotiation, compression by the server, and precompressed siblings.

use std::collections::HashSet;

use crate::support::{
    CODINGS, KIB, MIB, Protocol, Reply, Request, Setup, encode, noise, script, wait_for, wait_until,
};
use crate::ways::{MODIFIED, Way, every_way, modified, seconds};

fn with_script(setup: Setup) -> Setup {
    setup.file("a.js", script(1, 2 * KIB))
}

fn with_siblings(setup: Setup) -> Setup {
    CODINGS.iter().fold(with_script(setup), |setup, (coding, extension)| {
        setup.file(format!("a.js.{extension}"), encode(coding, &script(1, 2 * KIB)))
    })
}

#[track_caller]
fn accepting(way: &mut Way, target: &str, codings: &str) -> Reply {
    way.get_with(target, &[("Accept-Encoding", codings)])
}

#[test]
fn the_coding_is_one_that_the_client_likes_best() {
    for prepare in [with_script, with_siblings] {
        every_way(prepare, |way| {
            way.get("/a.js").serves(script(1, 2 * KIB));
            for (accepted, expected) in [
                ("gzip;q=0", &["identity"][..]),
                ("gzip; q=0.000", &["identity"]),
                ("notgzip", &["identity"]),
                ("gzipped, brotli, deflate", &["identity"]),
                ("", &["identity"]),
                ("identity", &["identity"]),
                ("*;q=0, identity", &["identity"]),
                ("br;q=0.1, gzip", &["gzip"]),
                ("GZIP", &["gzip"]),
                ("gzip;q=0.5 , zstd;Q=0.9", &["zstd"]),
                ("br", &["br"]),
                ("br;q=0, zstd;q=0, *", &["gzip"]),
                ("gzip, deflate, br, zstd", &["br", "zstd"]),
            ] {
                let reply = accepting(way, "/a.js", accepted);
                let coding = reply.header("content-encoding").unwrap_or("identity");
                assert!(expected.contains(&coding), "expected {expected:?}, got {reply:?}");
                reply.decodes_to(script(1, 2 * KIB));
            }
        });
    }
}

#[test]
fn a_sibling_is_sent_as_it_is_with_the_type_of_its_source() {
    every_way(with_siblings, |way| {
        for (coding, extension) in CODINGS {
            let sibling = way.root.read(format!("a.js.{extension}"));
            let request = Request::head("/a.js").header("Accept-Encoding", coding);
            way.send(&request).has_header("content-length", &sibling.len().to_string());
            let reply = accepting(way, "/a.js", coding);
            reply.serves(&sibling).has_header("content-encoding", coding);
            reply.has_header("content-type", "text/javascript; charset=utf-8");
            assert!(reply.required("etag").starts_with('"'), "{reply:?}");
            let direct = accepting(way, &format!("/a.js.{extension}"), coding);
            direct.serves(&sibling).lacks_header("content-encoding");
        }
    });
}

#[test]
fn siblings_of_index_files_and_of_large_files_are_found() {
    let large = script(1, MIB + 1);
    let (large_sibling, index_sibling) = (encode("gzip", &large), encode("gzip", b"index"));
    every_way(
        |setup| {
            let setup = setup.file("large.js", &large).file("large.js.gz", &large_sibling);
            setup.file("index.html", "index").file("index.html.gz", &index_sibling)
        },
        |way| {
            // A large sibling is checked in the background.
            let request = Request::get("/large.js").header("Accept-Encoding", "gzip");
            wait_until("the sibling", || {
                way.send_once(&request).decodes_to(&large).body == large_sibling
            });
            accepting(way, "/", "gzip").serves(&index_sibling);
        },
    );
}

#[test]
fn a_change_to_a_source_or_a_sibling_shows_at_once() {
    every_way(with_script, |way| {
        accepting(way, "/a.js", "gzip").decodes_to(script(1, 2 * KIB));
        let second = script(2, 2 * KIB);
        way.root.write("a.js", &second).set_modified("a.js", modified());
        accepting(way, "/a.js", "gzip").decodes_to(&second);

        let sibling = encode("gzip", &second);
        way.root.write("a.js.gz", &sibling).set_modified("a.js.gz", modified() + seconds(1));
        accepting(way, "/a.js", "gzip").serves(&sibling);
        way.root.write("a.js", script(3, 2 * KIB));
        accepting(way, "/a.js", "gzip").decodes_to(script(3, 2 * KIB));
        way.root.remove("a.js");
        accepting(way, "/a.js", "gzip").has_status(404);
    });
}

#[test]
fn each_coding_has_its_own_tag_and_every_answer_varies() {
    for prepare in [with_script, with_siblings] {
        every_way(prepare, |way| {
            let mut tags = HashSet::new();
            for coding in ["identity", "gzip", "br", "zstd"] {
                let accept = ("Accept-Encoding", coding);
                let others = tags.iter().cloned().chain(["\"x\"".to_owned()]);
                let others = others.collect::<Vec<String>>().join(", ");
                let reply = way.get_with("/a.js", &[accept, ("If-None-Match", &others)]);
                let tag = reply.has_status(200).lists("vary", "Accept-Encoding").required("etag");
                assert!(tags.insert(tag.trim_start_matches("W/").to_owned()), "{tags:?}");
                way.get_with("/a.js", &[accept, ("If-None-Match", tag)])
                    .has_status(304)
                    .has_header("etag", tag)
                    .lists("vary", "Accept-Encoding");
                way.get_with("/a.js", &[accept, ("Range", "bytes=0-1")])
                    .has_status(206)
                    .lists("vary", "Accept-Encoding");
            }
        });
    }
}

#[test]
fn what_the_server_compresses_is_smaller_and_has_a_weak_tag_from_its_source() {
    every_way(with_script, |way| {
        let source = way.get("/a.js").required("etag").trim_end_matches('"').to_owned();
        for (coding, _) in CODINGS {
            let reply = accepting(way, "/a.js", coding);
            assert!(reply.has_header("content-encoding", coding).body.len() < KIB, "{reply:?}");
            assert!(reply.required("etag").starts_with(&format!("W/{source}")), "{reply:?}");
            let head = Request::head("/a.js").header("Accept-Encoding", coding);
            way.send(&head).has_header("content-encoding", coding).has_body("");
        }
    });
}

#[test]
fn a_compressed_download_is_not_resumed_with_plain_bytes() {
    for prepare in [with_script, with_siblings] {
        every_way(prepare, |way| {
            way.root.set_modified("a.js", modified());
            for (coding, _) in CODINGS {
                let begun = accepting(way, "/a.js", coding);
                begun.has_header("content-encoding", coding);
                let date = begun.header("last-modified").unwrap_or(MODIFIED);
                for validator in [date, MODIFIED, begun.required("etag")] {
                    let resume = [
                        ("Range", "bytes=20-"),
                        ("If-Range", validator),
                        ("Accept-Encoding", coding),
                    ];
                    way.get_with("/a.js", &resume).decodes_to(script(1, 2 * KIB));
                }
            }
            // Chromium resumes with `identity`, whatever it began with.
            let resume =
                [("Range", "bytes=20-"), ("If-Range", MODIFIED), ("Accept-Encoding", "identity")];
            way.get_with("/a.js", &resume).serves(script(1, 2 * KIB));
            way.get_with("/a.js", &resume[..2]).serves(script(1, 2 * KIB));
        });
    }
}

#[test]
fn tiny_and_already_compressed_files_are_left_alone() {
    let text = script(1, 2 * KIB);
    let files = [("a.png", &text[..]), ("a.zip", &text), ("a.mp4", &text), ("a.js", &text[..255])];
    every_way(
        |setup| setup.file("random.txt", noise(1, 2 * KIB)),
        |way| {
            for (name, content) in files {
                way.root.write(name, content);
                accepting(way, &format!("/{name}"), "gzip, br, zstd").serves(content);
            }
            accepting(way, "/random.txt", "gzip").decodes_to(noise(1, 2 * KIB));
        },
    );
}

#[test]
fn compress_off_sends_files_as_they_are() {
    every_way(
        |setup| with_script(setup).args(["--compress", "off"]),
        |way| {
            accepting(way, "/a.js", "gzip, br, zstd").serves(script(1, 2 * KIB));
        },
    );
}

#[test]
fn large_files_are_compressed_once_and_kept() {
    let server = Setup::new().admin().start();
    let mut client = server.client(Protocol::Http1);
    for (name, size, coding) in
        [("a.wasm", MIB, "br"), ("a.json", MIB + 1, "gzip"), ("a.js.map", 32 * MIB, "zstd")]
    {
        let content = script(1, size);
        server.root.write(name, &content);
        let request = Request::get(&format!("/{name}")).header("Accept-Encoding", coding);
        // The file is sent as it is while the CPU budget for compression is spent.
        let compressed = wait_for("a compressed reply", || {
            Some(client.send(&request)).filter(|reply| reply.header("content-encoding").is_some())
        });
        assert!(compressed.has_header("content-encoding", coding).body.len() < size / 10);
        compressed.decodes_to(&content);

        let hits = server.metric("cache_hits_total");
        let again = client.send(&request);
        again
            .has_header("content-encoding", coding)
            .has_header("etag", compressed.required("etag"));
        assert_eq!(server.metric("cache_hits_total"), hits + 1.0);
    }
}

#[test]
fn a_popular_file_is_recompressed_harder_and_keeps_its_tag() {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> = (0..300).map(|_| random.u32(..).to_string()).collect();
    let text: String = (0..2000).map(|_| random.choice(&words).unwrap().clone() + " ").collect();
    let server = Setup::new().file("a.txt", &text).start();
    let mut client = server.client(Protocol::Http1);
    let request = Request::get("/a.txt").header("Accept-Encoding", "br");
    let first = client.send(&request);
    let better = wait_for("a smaller reply", || {
        (0..50).map(|_| client.send(&request)).find(|reply| reply.body.len() < first.body.len())
    });
    better.has_header("etag", first.has_header("content-encoding", "br").required("etag"));
    better.decodes_to(text.as_bytes());
}
