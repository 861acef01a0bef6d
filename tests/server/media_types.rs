//! What a head says of the bytes is true of them: the charset, and the coding of `.svgz`.

use crate::support::{KIB, MIB, Request, encode, script};
use crate::ways::{defaults, every_way};

const SHIFT_JIS: &[u8] = b"<meta charset=\"Shift_JIS\"><p>\x93\xfa\x96\x7b\x8c\xea</p>\n";

#[test]
fn text_that_is_not_utf_8_gets_no_charset() {
    let after = |length, bytes: &[u8]| [&script(1, length), bytes].concat();
    let files = [
        ("a.html", "text/html", SHIFT_JIS.to_vec()),
        ("latin-1.css", "text/css", b"/* caf\xe9 */".to_vec()),
        ("utf-16.txt", "text/plain", b"\xff\xfea\0".to_vec()),
        ("surrogate.js", "text/javascript", b"'\xed\xa0\x80'".to_vec()),
        ("unfinished.txt", "text/plain", after(KIB, b"\xe6\x97")),
        ("late.txt", "text/plain", after(MIB - 1, b"\xe9")),
        ("large.html", "text/html", [SHIFT_JIS, &script(1, MIB)].concat()),
    ];
    every_way(defaults, |way| {
        for (name, media_type, content) in &files {
            way.root.write(name, content);
            way.get(&format!("/{name}")).serves(content).has_header("content-type", media_type);
        }
    });
}

#[test]
fn utf_8_keeps_its_charset_wherever_a_block_ends() {
    // One of the three offsets puts any boundary inside a character.
    let text = |offset, length: usize| " ".repeat(offset) + &"語".repeat(length / 3);
    let files =
        [text(0, 0), text(1, 40 * KIB), text(0, MIB + 9), text(1, MIB + 9), text(2, MIB + 9)];
    every_way(defaults, |way| {
        for content in &files {
            way.root.replace("a.txt", content);
            let reply = way.send_once(&Request::head("/a.txt"));
            reply.has_status(200).has_header("content-type", "text/plain; charset=utf-8");
        }
    });
}

#[test]
fn the_charset_is_that_of_the_whole_current_source_in_every_kind_of_answer() {
    let page = SHIFT_JIS.repeat(50);
    every_way(
        |setup| {
            setup
                .file("a.html", &page)
                .file("a.html.br", encode("br", &page))
                .file("404.html", &page)
        },
        |way| {
            for (request, status) in [
                (Request::head("/a.html"), 200),
                (Request::get("/a.html").header("Range", "bytes=0-4"), 206),
                (Request::get("/a.html").header("Accept-Encoding", "gzip"), 200),
                (Request::get("/a.html").header("Accept-Encoding", "br"), 200),
                (Request::get("/missing"), 404),
            ] {
                way.send(&request).has_status(status).has_header("content-type", "text/html");
            }
            let converted = "<p>日本語</p>\n".repeat(50);
            way.root
                .write("a.html", &converted)
                .write("a.html.br", encode("br", converted.as_bytes()));
            for coding in ["identity", "gzip", "br"] {
                way.get_with("/a.html", &[("Accept-Encoding", coding)])
                    .has_header("content-type", "text/html; charset=utf-8");
            }
        },
    );
}

#[test]
fn svgz_is_svg_in_gzip_and_is_not_compressed_again() {
    let packed =
        encode("gzip", "<svg xmlns='http://www.w3.org/2000/svg'/>\n".repeat(50).as_bytes());
    every_way(
        |setup| setup.file("logo.svgz", &packed).file("LOGO2.SVGZ", &packed),
        |way| {
            for target in ["/logo.svgz", "/LOGO2.SVGZ"] {
                for headers in
                    [&[][..], &[("Accept-Encoding", "gzip")], &[("Accept-Encoding", "br, gzip")]]
                {
                    let reply = way.get_with(target, headers);
                    reply.serves(&packed).has_header("content-encoding", "gzip");
                    assert!(
                        reply.required("content-type").starts_with("image/svg+xml"),
                        "{reply:?}"
                    );
                }
            }
        },
    );
}
