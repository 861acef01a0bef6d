//! Files that change while they are being downloaded.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use crate::support::{Dir, KIB, MIB, Protocol, Request, Server, Setup, is_cut, noise, wait_until};
use crate::ways::{TEN, Way, defaults, every_way};

/// More than socket buffers hold, so most of it is unsent when the file changes.
const SIZE: usize = 12 * MIB;
static OLD: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, SIZE));
static NEW: LazyLock<Vec<u8>> = LazyLock::new(|| noise(2, SIZE + MIB));

/// Begins to download `content`, changes the file, and returns what arrived and how it ended.
fn download(way: &mut Way, content: &[u8], change: impl Fn(&Dir)) -> (Vec<u8>, io::Result<usize>) {
    way.root.replace("a.bin", content);
    let mut client = way.server.client(way.protocol);
    // A large file is not kept in memory, so a short range caches all that can be cached of it.
    let warming = if content.len() > MIB { "bytes=0-0" } else { "bytes=0-" };
    way.send_once(&Request::get("/a.bin").header("Range", warming)).has_status(206);
    way.chill();

    let mut download = client.open(&Request::get("/a.bin")).unwrap();
    download.head.has_status(200).has_header("content-length", &content.len().to_string());
    let mut received = vec![0; KIB];
    download.read_exact(&mut received).unwrap();
    change(&way.root);
    let ending = download.read_to_end(&mut received);
    drop(download);
    if ending.is_ok() {
        // Surplus bytes would be taken for the next reply.
        client.get("/ten.txt").serves(TEN);
    }
    (received, ending)
}

#[track_caller]
fn assert_whole((received, ending): (Vec<u8>, io::Result<usize>), content: &[u8]) {
    ending.unwrap();
    assert!(received == content, "a complete download is not the announced version");
}

#[track_caller]
fn assert_whole_or_cut(outcome: (Vec<u8>, io::Result<usize>), content: &[u8]) {
    match outcome {
        (received, Err(error)) => {
            assert!(is_cut(&error) && received.len() < content.len(), "{error}")
        }
        complete => assert_whole(complete, content),
    }
}

fn wait_until_every_thread_sleeps(server: &Server) {
    let all_asleep = || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        threads.all(|thread| {
            let stat = std::fs::read_to_string(thread.unwrap().path().join("stat"));
            stat.is_ok_and(|stat| stat.contains(") S "))
        })
    };
    wait_until("the server to go idle", || (0..10).all(|_| all_asleep()));
}

#[test]
fn a_file_that_is_appended_to_arrives_as_announced() {
    every_way(defaults, |way| {
        let outcome = download(way, &OLD, |root| {
            let mut file = root.edit("a.bin");
            file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(b"more")).unwrap();
        });
        assert_whole(outcome, &OLD);
    });
}

#[test]
fn a_log_that_never_stops_growing_is_always_served() {
    for size in [KIB, MIB + 1] {
        let server = Setup::new().file("a.log", &OLD[..size]).start();
        let mut log = File::options().append(true).open(server.root.join("a.log")).unwrap();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| {
                let start = Request::get("/a.log").header("Range", "bytes=0-9");
                let mut client = server.client(Protocol::Http1);
                for _ in 0..2000 {
                    client.send(&start).has_status(206).has_body(&OLD[..10]);
                }
            });
            while !reader.is_finished() {
                log.write_all(b"x").unwrap();
                std::thread::sleep(Duration::from_micros(50));
            }
        });
    }
}

#[test]
fn a_file_that_is_renamed_over_arrives_in_its_old_version() {
    every_way(defaults, |way| {
        assert_whole(download(way, &OLD, |root| _ = root.replace("a.bin", "new")), &OLD);
        way.get("/a.bin").serves("new");
    });
}

#[test]
fn a_file_that_is_deleted_arrives_whole() {
    every_way(defaults, |way| {
        assert_whole(download(way, &OLD, |root| _ = root.remove("a.bin")), &OLD);
        way.get("/a.bin").has_status(404);
    });
}

#[test]
fn a_change_that_leaves_the_bytes_alone_does_not_end_a_download() {
    let changes: [fn(&Dir); _] = [
        |root| _ = root.rename("a.bin", "moved.bin"),
        |root| _ = root.chmod("a.bin", 0o444),
        |root| std::fs::hard_link(root.join("a.bin"), root.join("backup.bin")).unwrap(),
    ];
    every_way(defaults, |way| {
        for change in changes {
            assert_whole(download(way, &OLD, change), &OLD);
        }
    });
}

#[test]
fn a_truncated_file_is_not_padded_and_nothing_spins() {
    every_way(defaults, |way| {
        for length in [0, SIZE - MIB] {
            let outcome =
                download(way, &OLD, |root| root.edit("a.bin").set_len(length as u64).unwrap());
            assert!(OLD.starts_with(&outcome.0), "bytes arrived that the file never held");
            assert_whole_or_cut(outcome, &OLD);
        }
        wait_until_every_thread_sleeps(&way.server);
    });
}

#[test]
fn a_file_rewritten_in_place_never_completes_as_a_mixture() {
    every_way(defaults, |way| {
        let last_bytes =
            |root: &Dir| root.edit("a.bin").write_all_at(b"new", SIZE as u64 - 3).unwrap();
        assert_whole_or_cut(download(way, &OLD, last_bytes), &OLD);
        let keeping_the_time = |root: &Dir| {
            let time = root.join("a.bin").metadata().unwrap().modified().unwrap();
            last_bytes(root);
            root.set_modified("a.bin", time);
        };
        assert_whole_or_cut(download(way, &OLD, keeping_the_time), &OLD);
        let longer = |root: &Dir| root.edit("a.bin").write_all(&NEW).unwrap();
        assert_whole_or_cut(download(way, &OLD, longer), &OLD);
    });
}

#[test]
fn a_file_with_a_content_hash_arrives_as_the_bytes_that_were_hashed() {
    every_way(defaults, |way| {
        for size in [100 * KIB, MIB] {
            let rewrite = |root: &Dir| root.edit("a.bin").write_all(&NEW[..size]).unwrap();
            assert_whole(download(way, &OLD[..size], rewrite), &OLD[..size]);
        }
    });
}
