//! Mixed load under a memory limit, while files change, releases and certificates are replaced, the configuration is
//! reloaded and clients reset. `SOAK_SECONDS` sets the length.

use std::io::{self, Read};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::kit::{Usage, ask, during, reset};
use crate::support::{Client, KIB, MIB, Protocol, Request, Server, Setup, tls};

const FILES: usize = 24;
const CACHE_SIZE: usize = 8 * MIB;
const SIZES: [usize; 8] = [40, 300, 4 * KIB, 4 * KIB, 60 * KIB, 300 * KIB, MIB + 1, 5 * MIB];

fn name(file: usize) -> String {
    format!("{}/{file}.{}", file % 3, ["txt", "bin"][file % 2])
}

/// Every line names the file and its version, and the version decides the size.
fn content(file: usize, version: usize) -> Vec<u8> {
    let (line, size) = (format!("{file} {version}\n"), SIZES[version % SIZES.len()]);
    line.repeat(size.div_ceil(line.len())).into_bytes()
}

/// The latest version of each file whose writing has returned.
type Versions = [AtomicUsize; FILES];

/// Swaps the root's link to a new directory with the same files, and removes the old one.
fn deploy(server: &Server, release: &str) {
    let old = std::fs::read_link(server.root.path()).unwrap();
    for name in (0..FILES).map(name) {
        server.home.hard_link(format!("{release}/{name}"), old.join(name));
    }
    server.home.link("root", release).remove(old);
}

fn change(server: &Server, versions: &Versions, random: &mut Rng) {
    match random.u8(..100) {
        0 => server.signal("HUP"),
        1 => {
            let identity = tls::Identity::new(&["localhost", "127.0.0.1"]);
            server
                .home
                .replace("key.pem", identity.key_pem)
                .replace("cert.pem", identity.certificate_pem);
        }
        2..=4 => deploy(server, &format!("release-{}", random.u64(..))),
        _ => {}
    }
    let file = random.usize(..FILES);
    let version = versions[file].load(Ordering::SeqCst) + random.usize(1..=SIZES.len());
    if random.u8(..4) == 0 {
        server.root.remove(name(file));
        std::thread::sleep(Duration::from_millis(2));
    }
    server.root.replace(name(file), content(file, version));
    versions[file].store(version, Ordering::SeqCst);
    std::thread::sleep(Duration::from_millis(5));
}

/// Tells whether the file was there. If so, it came as one whole version, and not a stale one.
fn fetch(client: &mut Client, versions: &Versions, random: &mut Rng) -> bool {
    let file = random.usize(..FILES);
    let (header, value) = random
        .choice([("Accept", "*/*"), ("Accept-Encoding", "gzip"), ("Range", "bytes=0-")])
        .unwrap();
    let oldest = versions[file].load(Ordering::SeqCst);
    let reply = client.send(&Request::get(&format!("/{}", name(file))).header(header, value));
    if reply.has_status_in(&[200, 206, 404]).status == 404 {
        return false;
    }
    let body = reply.decoded();
    let version = body.split(u8::is_ascii_whitespace).nth(1).unwrap();
    let version = str::from_utf8(version).unwrap().parse().unwrap();
    assert!(body == content(file, version), "not one whole version: {reply:?}");
    assert!(version >= oldest, "version {oldest} was written before {reply:?}");
    true
}

fn abort(server: &Server, random: &mut Rng) {
    let target = format!("/{}", name(random.usize(..FILES)));
    reset(ask(server, &target));
    let mut client = server.client(random.choice(Protocol::ALL).unwrap());
    let download = client.open(&Request::get(&target)).unwrap();
    io::copy(&mut download.take(random.u64(..100_000)), &mut io::sink()).unwrap();
    std::thread::sleep(Duration::from_millis(5));
}

#[test]
fn every_response_is_one_whole_version_and_nothing_leaks() {
    let seconds = std::env::var("SOAK_SECONDS").map_or(5, |text| text.parse().unwrap());
    let setup = Setup::new().tls().args(["--workers", "8", "--compress", "on"]);
    setup.home.rename("root", "release").link("root", "release");
    let setup = setup.prefix(["sh", "-c", r#"ulimit -d 200000 && exec "$@""#, "sh"]);
    let server = setup.args(["--cache-size", &CACHE_SIZE.to_string()]).start();
    let usage = Usage::of(&server);
    let (descriptors, memory) = (usage.descriptors(), usage.memory());
    let versions = Versions::default();
    for file in 0..FILES {
        server.root.write(name(file), content(file, 0));
    }

    let whole = AtomicUsize::new(0);
    let act = |role: usize, running: &dyn Fn() -> bool| {
        let random = &mut Rng::with_seed(role as u64);
        let mut client = server.client(Protocol::ALL[role % Protocol::ALL.len()]);
        while running() {
            match role {
                0 => change(&server, &versions, random),
                1 => abort(&server, random),
                _ if fetch(&mut client, &versions, random) => {
                    whole.fetch_add(1, Ordering::Relaxed);
                }
                _ => {}
            }
        }
    };
    during(2 + Protocol::ALL.len(), act, || {
        let start = Instant::now();
        for _ in 0..10 {
            std::thread::sleep(Duration::from_secs(seconds) / 10);
            let (open, used) = (usage.descriptors(), usage.memory() / KIB);
            println!(
                "{:.1?}: {whole:?} responses, {open} descriptors, {used} KiB",
                start.elapsed()
            );
        }
    });
    assert!(whole.into_inner() > 20, "hardly anything was checked");

    // Once it has seen its files gone, the cache has no reason to hold anything.
    for directory in ["0", "1", "2"] {
        server.root.remove(directory);
    }
    for file in 0..FILES {
        server.get(&format!("/{}", name(file))).has_status(404);
    }
    usage.wait_for_descriptors(descriptors);
    println!("memory: {} KiB at first, {} KiB at last", memory / KIB, usage.memory() / KIB);
    // The allocator keeps some of what was freed.
    assert!(usage.memory() < memory + CACHE_SIZE + 32 * MIB);
    usage.stayed_bounded(CACHE_SIZE);
}
