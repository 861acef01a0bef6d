//! The files that are served, and the paths that ask for them.
//!
//! They are made on first use, from fixed seeds, and kept in cargo's `target/tmp`: 1 GiB in all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::faulty_fs::{Call, Fault, FaultyFs};
use crate::support::{noise, tls};
use crate::workload::{Paths, Site};
use crate::{Result, app, machine};

pub const HOME: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/server-bench");
pub const TREE_FILES: usize = 200_000;
const CHANGING_FILES: usize = 1000;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn home(path: &str) -> PathBuf {
    Path::new(HOME).join(path)
}

/// Makes the single files, the certificate and the password files.
pub fn make_basics() -> Result<()> {
    // An interrupted run leaves its mount behind.
    machine::output("fusermount3", &["-uz", &format!("{HOME}/files/slow")]);
    once("basics", || {
        for kib in [15, 16, 17, 31, 33, 256, 1023, 1025] {
            put(&format!("files/{kib}k.bin"), &noise(1, kib << 10))?;
        }
        put("files/64m.bin", &noise(1, 1 << 20).repeat(64))?;
        for page in ["files/1k.html", "files/index.html", "alone/1k.html"] {
            put(page, &noise(1, 1 << 10))?;
        }
        let identity = tls::Identity::new(&["localhost"]);
        put("cert.pem", identity.certificate_pem.as_bytes())?;
        put("key.pem", identity.key_pem.as_bytes())?;
        let rules = (0..500).map(|n| format!("/old-{n} /new-{n}\n/:lang/page-{n} /:lang/{n}\n/docs-{n}/* /d/:splat 301!\n/ p={n} /post-{n} 301!\n"));
        put("files/_redirects", String::from_iter(rules).as_bytes())?;
        put("plain-passwd", b"bench:{PLAIN}secret\n")?;
        put("htpasswd", format!("bench:{}\n", bcrypt::hash("secret", 5)?).as_bytes())
    })
}

/// Makes what `paths` asks for, and returns the root and the paths in the order of asking.
pub fn lay_out(paths: Paths, own_site: Option<&Path>) -> Result<(PathBuf, Vec<String>)> {
    let mut random = Rng::with_seed(1);
    let mut list = match paths {
        Paths::Site(site) => {
            let root = site_root(site, own_site)?;
            let list = by_popularity(&root, &mut random)?;
            return Ok((root, list));
        }
        Paths::Alone => return Ok((home("alone"), vec!["/1k.html".into()])),
        Paths::App => return Ok((app::deploy(1).and_then(|_| app::deploy(0))?, vec!["/".into()])),
        Paths::One(path) => vec![path.into()],
        Paths::Tree(files) => {
            make_tree()?;
            let list: Vec<_> = (0..files).map(|n| in_tree(n, "bin")).collect();
            read_ahead(list.iter().map(|path| home(&format!("files{path}"))))?;
            list
        }
        Paths::Missing => {
            make_tree()?;
            (0..TREE_FILES).map(|n| in_tree(n, "php")).collect()
        }
        Paths::Directory(entries) => {
            let name = format!("wide-{entries}");
            let entry = |n| put(&format!("files/{name}/package-{n}.tar.gz"), &[]);
            once(&name, || (0..entries).try_for_each(entry))?;
            vec![format!("/{name}/")]
        }
        Paths::Changing => {
            once("changing", || (0..CHANGING_FILES).try_for_each(replace_file))?;
            (0..CHANGING_FILES).map(|n| format!("/changing/{n}.bin")).collect()
        }
        Paths::Slow => {
            let device = File::options().read(true).write(true).open("/dev/fuse");
            device.map_err(|error| format!("slow storage needs /dev/fuse: {error}"))?;
            machine::find("fusermount3").ok_or("slow storage needs the fuse3 package")?;
            (0..200_000).map(|n| format!("/slow/{n}.bin")).collect()
        }
    };
    random.shuffle(&mut list);
    Ok((home("files"), list))
}

/// Replaces one of the changing files as a deployment does, by renaming a new one over it.
pub fn replace_file(turn: usize) -> Result<()> {
    put("files/changing/new", &noise(1, 4 << 10))?;
    let name = format!("files/changing/{}.bin", turn % CHANGING_FILES);
    Ok(fs::rename(home("files/changing/new"), home(&name))?)
}

/// Mounts storage in which every name is a file of 64 KiB.
pub fn mount_slow_storage(slow_lookups: bool) -> FaultyFs {
    let storage = FaultyFs::mount(home("files/slow"));
    storage.endless("", 64 << 10);
    let calls: &[Call] = if slow_lookups { &[Call::Read, Call::Lookup] } else { &[Call::Read] };
    storage.inject(calls, Fault::Delay(Duration::from_millis(10)));
    storage
}

pub fn site_root(site: Site, own_site: Option<&Path>) -> Result<PathBuf> {
    if let Some(root) = own_site {
        return Ok(root.canonicalize().map_err(|error| format!("{}: {error}", root.display()))?);
    }
    let rust =
        Path::new(&machine::output("rustc", &["--print", "sysroot"])).join("share/doc/rust/html");
    let candidates: Vec<PathBuf> = match site {
        Site::Rust => vec![rust.join("std")],
        Site::Python => (9..20)
            .map(|minor| format!("/usr/share/doc/python3.{minor}/html").into())
            .chain([rust.join("book")])
            .collect(),
    };
    let found = candidates.into_iter().find(|root| root.is_dir());
    Ok(found.ok_or("it needs a site, from --site or `rustup component add rust-docs`")?)
}

/// The regular files below `directory`, less hidden ones and links, which servers treat variously.
pub fn files_below(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()? {
            _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
            kind if kind.is_dir() => files.extend(files_below(&entry.path())?),
            kind if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    Ok(files)
}

fn by_popularity(root: &Path, random: &mut Rng) -> Result<Vec<String>> {
    let mut files = files_below(root)?;
    read_ahead(files.iter().cloned())?;
    random.shuffle(&mut files);
    let (mut ranked, mut total) = (Vec::new(), 0.0);
    for (rank, file) in (1..).zip(&files) {
        total += 1.0 / f64::from(rank);
        let path = file.strip_prefix(root)?.as_os_str().as_encoded_bytes();
        ranked.push((total, format!("/{}", percent_encode(path, ESCAPED))));
    }
    if ranked.is_empty() {
        return Err(format!("{} holds no files", root.display()).into());
    }
    let draws = (0..100_000).map(|_| random.f64() * total);
    Ok(draws.map(|draw| ranked[ranked.partition_point(|(sum, _)| *sum < draw)].1.clone()).collect())
}

/// Fills the page cache, so that the first server does not pay for the disk.
fn read_ahead(mut files: impl Iterator<Item = PathBuf>) -> Result<()> {
    Ok(files.try_for_each(|file| fs::read(file).map(drop))?)
}

fn in_tree(number: usize, extension: &str) -> String {
    format!("/tail/{}/{number}.{extension}", number % 400)
}

fn make_tree() -> Result<()> {
    once("tail", || {
        let bytes = noise(1, TREE_FILES + 4096);
        let mut contents = bytes.windows(4096).take(TREE_FILES).enumerate();
        contents.try_for_each(|(n, content)| put(&format!("files{}", in_tree(n, "bin")), content))
    })
}

pub fn once(name: &str, make: impl FnOnce() -> Result<()>) -> Result<()> {
    let marker = format!("made/{name}");
    if !home(&marker).exists() {
        eprintln!("making {name} in {HOME}");
        make().map_err(|error| format!("cannot make {name} in {HOME}: {error}"))?;
        // Otherwise the kernel writes them out during a run.
        machine::output("sync", &["-f", HOME]);
        put(&marker, &[])?;
    }
    Ok(())
}

pub fn put(path: &str, bytes: &[u8]) -> Result<()> {
    let path = home(path);
    path.parent().map(fs::create_dir_all).transpose()?;
    Ok(fs::write(path, bytes)?)
}
