//! Media types by file extension, and which of them are worth compressing.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::fields::split_once;

pub const UNKNOWN: &str = "application/octet-stream";

/// mime_guess's table, hashed: its own search compares without case at every step.
static GUESSES: LazyLock<foldhash::HashMap<&str, &str>> = LazyLock::new(|| {
    let extensions = mime_guess::get_extensions("*", "*").unwrap_or_default().iter();
    extensions
        .filter_map(|&extension| Some((extension, mime_guess::from_ext(extension).first_raw()?)))
        .collect()
});

/// The lower-case extension of the path's last segment; empty if it has none.
pub fn extension(path: &[u8]) -> Cow<'_, str> {
    let start = memchr::memrchr2(b'.', b'/', path).filter(|&at| path[at] == b'.');
    let extension = start.and_then(|dot| str::from_utf8(&path[dot + 1..]).ok()).unwrap_or_default();
    match extension.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => Cow::Owned(extension.to_ascii_lowercase()),
        false => Cow::Borrowed(extension),
    }
}

/// Names that are known to be text, in any letter case.
const TEXT_NAMES: &[&str] = &[
    "AUTHORS",
    "CHANGELOG",
    "CHANGES",
    "CONTRIBUTING",
    "COPYING",
    "COPYRIGHT",
    "Dockerfile",
    "Gemfile",
    "Justfile",
    "LICENCE",
    "LICENSE",
    "Makefile",
    "MD5SUMS",
    "NEWS",
    "NOTICE",
    "README",
    "SHA1SUMS",
    "SHA256SUMS",
    "SHA512SUMS",
    "TODO",
    "VERSION",
];

/// By the name alone.
pub fn for_path(path: &[u8]) -> &'static str {
    let extension = extension(path);
    if !extension.is_empty() {
        return for_extension(&extension);
    }
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let is = |known: &str| known.as_bytes().eq_ignore_ascii_case(name);
    match name {
        b"apple-app-site-association" => "application/json",
        _ if name.starts_with(b"LICENSE-") || TEXT_NAMES.iter().copied().any(is) => "text/plain",
        _ => UNKNOWN,
    }
}

fn for_extension(extension: &str) -> &'static str {
    // Where mime_guess is silent, or behind the IANA registry and the browsers.
    match extension {
        // Browsers download any `text/x-` type.
        "rs" | "go" | "py" | "rb" | "sh" | "bash" | "c" | "h" | "cc" | "cpp" | "hpp" | "java"
        | "kt" | "swift" | "zig" | "lua" | "sql" | "toml" | "lock" | "ini" | "cfg" | "conf"
        | "diff" | "patch" | "jsonl" | "ndjson" | "sha256" => "text/plain",
        "usdz" => "model/vnd.usdz+zip",
        "js" | "mjs" | "cjs" => "text/javascript",
        "map" => "application/json",
        "xml" => "application/xml",
        "yaml" | "yml" => "application/yaml",
        "m3u8" => "application/vnd.apple.mpegurl",
        "mpd" => "application/dash+xml",
        "m4s" => "video/iso.segment",
        "m4a" => "audio/mp4",
        "ts" => "video/mp2t",
        "woff" => "font/woff",
        "woff2" => "font/woff2",
        "ttf" => "font/ttf",
        "otf" => "font/otf",
        "gz" | "tgz" => "application/gzip",
        "zst" => "application/zstd",
        "br" => "application/x-brotli",
        "deb" => "application/vnd.debian.binary-package",
        "rpm" => "application/x-rpm",
        "whl" => "application/zip",
        "mvt" => "application/vnd.mapbox-vector-tile",
        "pmtiles" => "application/vnd.pmtiles",
        _ => GUESSES.get(extension).copied().unwrap_or(UNKNOWN),
    }
}

/// The value of `Content-Type`. Text in another encoding gets no charset, which would overrule the page's own.
pub fn content_type(media_type: &str, is_utf8: bool) -> Cow<'_, str> {
    match is_utf8 && media_type.starts_with("text/") && !media_type.contains(';') {
        true => Cow::Owned([media_type, "; charset=utf-8"].concat()),
        false => Cow::Borrowed(media_type),
    }
}

/// Whether files of this type are commonly written a line at a time, as logs are.
pub fn is_line_oriented(media_type: &str) -> bool {
    ["text/plain", "text/csv", "application/x-ndjson"].iter().any(|it| media_type.starts_with(it))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compressibility {
    /// Worth compressing ourselves.
    Good,
    /// Only a precompressed sibling can tell.
    Unknown,
    /// Compressed by its format, or a download that must keep its bytes.
    Poor,
}

pub fn compressibility(media_type: &str) -> Compressibility {
    let media_type = media_type.as_bytes();
    let essence =
        split_once(media_type, b';').map_or(media_type, |(essence, _)| essence.trim_ascii());
    let (kind, subtype) = split_once(essence, b'/').unwrap_or_default();
    match (kind, split_once(subtype, b'+').map_or(subtype, |(_, syntax)| syntax)) {
        (b"text", _)
        | (
            _,
            b"json" | b"xml" | b"yaml" | b"toml" | b"javascript" | b"wasm" | b"x-ndjson" | b"x-sh",
        )
        | (_, b"vnd.apple.mpegurl")
        | (b"font", b"ttf" | b"otf")
        | (b"image", b"bmp" | b"x-icon" | b"vnd.microsoft.icon") => Compressibility::Good,
        (_, b"octet-stream" | b"x-protobuf" | b"vnd.mapbox-vector-tile") | (b"model", _) => {
            Compressibility::Unknown
        }
        _ => Compressibility::Poor,
    }
}
