//! Text to compress, and precompressed siblings of it.

use std::io::Write;

/// Each content coding, with the extension of its siblings.
pub const CODINGS: [(&str, &str); 3] = [("gzip", "gz"), ("br", "br"), ("zstd", "zst")];

/// Text that compresses well and quickly.
pub fn script(version: u32, length: usize) -> Vec<u8> {
    let lines: String = (0..100).map(|i| format!("export const v{i} = {version};\n")).collect();
    let mut bytes = lines.repeat(length.div_ceil(lines.len())).into_bytes();
    bytes.truncate(length);
    bytes
}

/// Random letters, which take long to compress.
pub fn letters(seed: u64, length: usize) -> Vec<u8> {
    super::noise(seed, length).iter().map(|byte| b'a' + byte % 16).collect()
}

/// Encodes at the lowest level, so that the result differs from the server's own.
pub fn encode(coding: &str, content: &[u8]) -> Vec<u8> {
    let mut encoded = vec![];
    let mut encoder: Box<dyn Write> = match coding {
        "gzip" => {
            Box::new(flate2::write::GzEncoder::new(&mut encoded, flate2::Compression::none()))
        }
        "br" => Box::new(brotli::CompressorWriter::new(&mut encoded, 4096, 0, 16)),
        _ => Box::new(zstd::Encoder::new(&mut encoded, -5).unwrap().auto_finish()),
    };
    encoder.write_all(content).unwrap();
    drop(encoder);
    encoded
}
