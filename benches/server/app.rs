//! The app that a visitor loads: three real libraries under hashed names, some data, and 30 photos.
//!
//! In its second release each library is one patch version newer. All text has brotli and gzip siblings, for every server.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use flate2::read::{GzEncoder, ZlibEncoder};
use twox_hash::XxHash3_64;

use crate::Result;
use crate::fixtures::{home, once, put};
use crate::support::noise;

/// An npm package, its file, and its version in each release.
pub const LIBRARIES: [(&str, &str, [&str; 2]); 3] = [
    ("bootstrap", "css/bootstrap.min.css", ["5.3.2", "5.3.3"]),
    ("vue", "vue.global.prod.js", ["3.4.37", "3.4.38"]),
    ("echarts", "echarts.min.js", ["5.5.0", "5.5.1"]),
];

/// Swaps the link that is the root, and returns it.
pub fn deploy(release: usize) -> Result<PathBuf> {
    once(&format!("app-{release}"), || build(release))?;
    symlink(format!("app-{release}"), home("app.next"))?;
    fs::rename(home("app.next"), home("app"))?;
    Ok(home("app"))
}

fn build(release: usize) -> Result<()> {
    let put = |path: &str, bytes: &[u8]| put(&format!("app-{release}{path}"), bytes);
    let put_text = |path: &str, bytes: &[u8]| {
        let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 11, 22);
        encoder.write_all(bytes)?;
        let mut gzipped = Vec::new();
        GzEncoder::new(bytes, flate2::Compression::best()).read_to_end(&mut gzipped)?;
        put(&format!("{path}.br"), &encoder.into_inner())?;
        put(&format!("{path}.gz"), &gzipped)?;
        put(path, bytes)
    };
    let mut page = include_str!("app.html").to_owned();
    for (package, file, versions) in LIBRARIES {
        let code = download(package, versions[release], file)?;
        let extension = file.rsplit('.').next().unwrap_or_default();
        let path =
            format!("/assets/{package}-{:08x}.{extension}", XxHash3_64::oneshot(&code) as u32);
        put_text(&path, &code)?;
        page = page.replace(&package.to_uppercase(), &path);
    }
    let mut photos = String::new();
    for number in 0..30 {
        put(&format!("/assets/{number}.png"), &photo(number)?)?;
        photos += &format!("<img src='/assets/{number}.png' width='200' height='166'>");
    }
    put_text("/data.json", &serde_json::to_vec(&noise(0, 2000))?)?;
    put_text("/index.html", page.replace("PHOTOS", &photos).as_bytes())
}

fn download(package: &str, version: &str, file: &str) -> Result<Vec<u8>> {
    let (directory, package) = (tempfile::tempdir()?, format!("{package}@{version}"));
    let script = r#"tar -xzOf "$(npm pack --silent "$0")" "package/dist/$1""#;
    let output =
        Command::new("sh").args(["-c", script, &package, file]).current_dir(&directory).output()?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(format!("npm could not fetch {package}").into()),
    }
}

/// A PNG of noise, of about 100 KB.
fn photo(seed: u64) -> Result<Vec<u8>> {
    let (width, height) = (200u32, 166u32);
    let row = 1 + 3 * width as usize;
    let (mut rows, mut data) = (noise(seed, row * height as usize), Vec::new());
    // Each row starts by naming its filter.
    rows.iter_mut().step_by(row).for_each(|filter| *filter = 0);
    ZlibEncoder::new(&rows[..], Default::default()).read_to_end(&mut data)?;
    let header = [&width.to_be_bytes()[..], &height.to_be_bytes(), &[8, 2, 0, 0, 0]].concat();
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    for (kind, body) in [(b"IHDR", header), (b"IDAT", data), (b"IEND", Vec::new())] {
        let (chunk, mut crc) = ([&kind[..], &body].concat(), flate2::Crc::new());
        crc.update(&chunk);
        png.extend(
            [&(body.len() as u32).to_be_bytes()[..], &chunk, &crc.sum().to_be_bytes()].concat(),
        );
    }
    Ok(png)
}
