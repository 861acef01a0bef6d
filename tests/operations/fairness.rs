//! On storage that is slow but working, no kind of work starves another.
//!
//! Nothing is timed here: a request must be answered while a backlog demonstrably still waits.

use std::io::Read;
use std::time::Duration;

use crate::faulty_fs::{Call, Fault};
use crate::kit::{LARGE, ask, ask_many, during, is_silent, mount, patient, settle};
use crate::support::{Connection, KIB, MIB, Protocol, Request, Setup, encode, script, wait_until};

#[test]
#[ignore = "needs FUSE"]
fn one_slow_mount_gets_nearly_all_workers() {
    let setup = patient(32).args(["--cache-size", "0"]);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    storage.inject(&[Call::Read], Fault::Delay(Duration::from_millis(100)));
    during(
        64,
        |n, running| {
            let mut client = server.client(Protocol::Http1);
            while running() {
                client.get(&format!("/nfs/cold/{n}")).has_status(200);
            }
        },
        || wait_until("28 of 32 workers on the mount", || storage.most_delayed() >= 28),
    );
}

/// With four workers, 400 calls of this length are a backlog of 25 seconds or more.
const SLOW: Fault = Fault::Delay(Duration::from_millis(250));
const BACKLOG: usize = 400;

#[track_caller]
fn assert_most_still_wait(waiting: &[Connection]) {
    let answered = waiting.iter().filter(|connection| !is_silent(connection)).count();
    assert!(answered < waiting.len() / 2, "it waited for {answered} earlier requests");
}

#[test]
#[ignore = "needs FUSE"]
fn hot_file_and_its_revalidation_pass_cold_reads_of_the_same_mount() {
    let setup = patient(4);
    let storage = mount(&setup, "nfs");
    storage.put("hot", "old");
    let server = setup.start();
    let mut client = server.client(Protocol::Http1);
    client.get("/nfs/hot").serves("old");
    storage.inject_under("cold", &[Call::Read], SLOW);
    let waiting = ask_many(&server, "/nfs/cold/", BACKLOG);

    let checks = storage.calls(Call::Lookup, "hot");
    wait_until("the hot file to be checked", || {
        client.get("/nfs/hot").serves("old");
        storage.calls(Call::Lookup, "hot") > checks
    });
    storage.put("hot", "new");
    wait_until("the new version", || client.get("/nfs/hot").has_status(200).body == b"new");
    assert_most_still_wait(&waiting);
}

#[test]
#[ignore = "needs FUSE"]
fn files_pass_slow_listings() {
    let setup = patient(4).args(["--listing"]);
    let storage = mount(&setup, "nfs");
    (0..BACKLOG).for_each(|n| storage.put(&format!("{n}/file"), ""));
    let server = setup.start();
    storage.inject(&[Call::Readdir], SLOW);
    let listing = |n| ask(&server, &format!("/nfs/{n}/"));
    let waiting: Vec<_> = (0..BACKLOG).map(listing).collect();
    settle(&server);
    server.get("/nfs/cold/file").has_status(200);
    assert_most_still_wait(&waiting);
}

#[test]
#[ignore = "needs FUSE"]
fn small_files_pass_large_downloads() {
    let setup = patient(4);
    let storage = mount(&setup, "nfs");
    storage.endless("large", LARGE);
    let server = setup.start();
    storage.inject_under("large", &[Call::Read], Fault::Delay(Duration::from_millis(50)));
    during(
        12,
        |n, running| {
            let mut client = server.client(Protocol::Http1);
            let mut download = client.open(&Request::get(&format!("/nfs/large/{n}"))).unwrap();
            let mut block = vec![0; MIB];
            while running() {
                let count = download.read(&mut block).unwrap();
                assert!(count > 0, "a whole download went by while small files waited");
            }
        },
        || {
            wait_until("every download to start", || storage.calls(Call::Open, "large") >= 12);
            for n in 0..5 {
                server.get(&format!("/nfs/cold/{n}")).has_status(200);
            }
        },
    );
}

#[test]
#[ignore = "needs FUSE"]
fn large_text_on_slow_storage_streams_at_once_as_it_is() {
    let content = script(1, 32 * MIB);
    let setup = Setup::new().args(["--disk-timeout", "5s"]);
    let storage = mount(&setup, "nfs");
    storage.put("alone.js", content.clone());
    storage.put("paired.js", content.clone());
    storage.put("paired.js.zst", encode("zstd", &content));
    let server = setup.start();
    storage.inject(&[Call::Read], SLOW);
    for name in ["alone.js", "paired.js"] {
        let mut client = server.client(Protocol::Http1);
        let request = Request::get(&format!("/nfs/{name}")).header("Accept-Encoding", "zstd");
        let mut download = client.open(&request).unwrap();
        download.head.has_status(200).lacks_header("content-encoding");
        // The kernel reads at most 1 MiB at a time.
        assert!(storage.calls(Call::Read, name) < 16, "the head waited for much of the file");
        let mut start = vec![0; 64 * KIB];
        download.read_exact(&mut start).unwrap();
        assert!(content.starts_with(&start));
    }
}

#[test]
fn files_pass_compression() {
    let setup = patient(2).args(["--compress", "on"]).file("small", "small");
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..MIB / 2).map(|_| random.alphabetic()).collect();
    for n in 0..60 {
        setup.root.write(format!("{n}.txt"), format!("{n}{text}"));
    }
    let server = setup.start();
    let mut waiting: Vec<_> = (0..60).map(|_| server.connect()).collect();
    for (n, connection) in waiting.iter_mut().enumerate() {
        let request = Request::get(&format!("/{n}.txt")).header("Accept-Encoding", "br");
        connection.send(request.to_http1());
    }
    settle(&server);
    server.get("/small").serves("small");

    let (early, late): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|each| !is_silent(each));
    let compressed = |connections: Vec<Connection>| {
        let replies = connections.into_iter().map(|mut connection| connection.reply());
        replies.filter(|reply| reply.has_status(200).header("content-encoding").is_some()).count()
    };
    let (early, late) = (compressed(early), compressed(late));
    assert!(early + late > 0, "nothing was compressed");
    assert!(early < 30, "a small file waited for {early} compressions");
}
