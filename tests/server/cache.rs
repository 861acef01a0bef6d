//! The cache under pressure, and the paths that only files which stay hot take.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::support::{KIB, MIB, Protocol, Request, Server, Setup, noise, wait_until};
use crate::ways::TEN;

/// The server keeps bodies that stay hot in memory descriptors, to send them by `sendfile`.
fn snapshots(server: &Server) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    let targets = descriptors.flatten().flat_map(|entry| std::fs::read_link(entry.path()));
    targets.filter(|target| target.to_string_lossy().starts_with("/memfd:")).count()
}

#[test]
fn files_that_stay_hot_are_sent_right_and_still_change_at_once() {
    let setup = Setup::new().file("ten.txt", TEN).tls();
    let files = [64 * KIB + 1, MIB].map(|size| (format!("/{size}"), noise(1, size)));
    let server = files.iter().fold(setup, |setup, (to, old)| setup.file(&to[1..], old)).start();
    let mut crowd = server.client(Protocol::Http1);
    wait_until("a snapshot of each file", || {
        for (target, old) in &files {
            crowd.send(&Request::get(target)).serves(old);
            (0..200).for_each(|_| _ = crowd.send(&Request::head(target)).has_status(200));
        }
        snapshots(&server) == files.len()
    });

    for (target, old) in &files {
        let whole = Request::get(target);
        let mut clients = Protocol::ALL.map(|protocol| server.client(protocol));
        for client in &mut clients {
            client.send(&whole).serves(old);
            client.send(&Request::head(target)).serves("");
            for (range, part) in [("1-", &old[1..]), ("5000-5001", &old[5000..5002])] {
                let request = whole.clone().header("Range", &format!("bytes={range}"));
                client.send(&request).has_status(206).has_body(part);
            }
        }
        let mut connection = server.connect();
        connection.send((whole.to_http1() + &Request::get("/ten.txt").to_http1()).repeat(10));
        for _ in 0..10 {
            connection.reply().serves(old);
            connection.reply().serves(TEN);
        }

        let under_way = clients.each_mut().map(|client| client.open(&whole).unwrap());
        let new = noise(2, old.len());
        server.root.edit(&target[1..]).write_all(&new).unwrap();
        server.get(target).serves(&new);
        for download in under_way {
            download.finish().unwrap().serves(old);
        }
    }
}

#[test]
fn a_scan_neither_overfills_the_cache_nor_evicts_a_hot_file() {
    let server = Setup::new().args(["--cache-size", "2MiB"]).admin().start();
    let mut client = server.client(Protocol::Http1);
    let hot = noise(0, 16 * KIB);
    server.root.write("hot", &hot);
    for _ in 0..10 {
        client.get("/hot").serves(&hot);
    }
    let scanned = server.root.dir("scanned");
    for i in 1..=500 {
        let content = noise(i, 16 * KIB);
        scanned.write(i.to_string(), &content);
        client.get(&format!("/scanned/{i}")).serves(content);
    }
    assert!(server.metric("cache_bytes") <= (2 * MIB) as f64);
    assert!(server.metric("cache_entries") < 128.0);

    // An entry that has aged is checked on its next use, so the hit count cannot tell.
    let bytes_read = || {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", server.pid())).unwrap();
        counters.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let before = bytes_read();
    assert!(before >= 500 * 16 * KIB, "the kernel does not count the reads of files");
    client.get("/hot").serves(&hot);
    assert!(bytes_read() - before < hot.len(), "the hot file was read again");
}

#[test]
fn a_cache_smaller_than_the_files_still_serves_them() {
    let text = TEN.repeat(10_000);
    for size in ["1", "1KiB", "64KiB"] {
        let setup = Setup::new().file("a.txt", &text).file("404.html", &text).tls();
        let server = setup.args(["--cache-size", size, "--listing"]).start();
        for protocol in Protocol::ALL.repeat(2) {
            let mut client = server.client(protocol);
            client.get("/a.txt").serves(&text);
            client.get("/missing").has_status(404).has_body(&text);
            client.get("/").has_status(200);
            let reply = client.send(&Request::get("/a.txt").header("Accept-Encoding", "zstd"));
            assert!(reply.has_status(200).decoded() == text.as_bytes());
        }
    }
}

#[test]
fn temporary_files_above_the_root_leave_the_cache_alone() {
    let server = Setup::new().file("a/b/c/d/hot", "hot").admin().start();
    let mut client = server.client(Protocol::Http1);
    let mut misses_after_a_request = || {
        client.get("/a/b/c/d/hot").serves("hot");
        server.metric("cache_misses_total")
    };
    let name = |number: usize| server.home.join(format!("temporary-{number}"));
    std::fs::write(name(0), "").unwrap();
    let (mut start, mut misses, mut judged) = (Instant::now(), misses_after_a_request(), 0);
    for round in 0..200 {
        for number in round * 250..(round + 1) * 250 {
            std::fs::rename(name(number), name(number + 1)).unwrap();
        }
        let (asked, now) = (Instant::now(), misses_after_a_request());
        // After a long pause the entry may have aged, which is a miss too.
        if start.elapsed() < Duration::from_millis(200) {
            assert_eq!(now, misses, "the file left the cache in round {round}");
            judged += 1;
        }
        (start, misses) = (asked, now);
    }
    assert!(judged > 20, "only {judged} rounds were judged");
}
