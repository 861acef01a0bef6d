//! Which requests take the trip through the pool, and what happens when it cannot take more.

use std::io::Read;
use std::time::Duration;

use crate::faulty_fs::{Call, endless_file};
use crate::kit::{
    COLD_SIZE, LARGE, Usage, ask, ask_many, is_silent, lines_with, mount, park_worker, patient,
    settle, timed_out, tool,
};
use crate::support::{KIB, PATIENCE, Protocol, Setup, noise, wait_until};

#[test]
fn workers_exist_from_the_start_and_are_named() {
    let server = Setup::new().args(["--workers", "3"]).start();
    wait_until("worker-0 to worker-2", || {
        let mut names: Vec<_> = Usage::of(&server).threads().into_iter().map(|t| t.1).collect();
        names.retain(|name| name.starts_with("worker-"));
        names.sort();
        names == ["worker-0", "worker-1", "worker-2"]
    });
}

#[test]
#[ignore = "needs FUSE"]
fn cached_file_is_served_with_every_worker_parked() {
    let setup = patient(1).tls().file("hot", "hot").file("uncached", "uncached");
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    server.get("/hot").serves("hot");
    let _parked = park_worker(&server, &storage);
    let mut uncached = ask(&server, "/uncached");
    // The second round finds the entry due for a check that no worker can make.
    for pause in [0, 1200] {
        std::thread::sleep(Duration::from_millis(pause));
        for protocol in Protocol::ALL {
            server.client(protocol).get("/hot").serves("hot");
        }
    }
    assert!(is_silent(&uncached), "a file was read without a worker");
    storage.heal();
    uncached.reply().serves("uncached");
}

/// How often a file is opened for 40 requests that all arrive before its read can start.
fn opens_for_concurrent_misses(cache_size: &str) -> usize {
    let setup = patient(1).args(["--cache-size", cache_size]);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    let _parked = park_worker(&server, &storage);
    let waiting = ask_many(&server, "/nfs/cold/shared?", 40);
    storage.heal();
    for mut connection in waiting {
        connection.reply().serves(endless_file("shared", COLD_SIZE));
    }
    storage.calls(Call::Open, "cold/shared")
}

#[test]
#[ignore = "needs FUSE"]
fn concurrent_misses_share_one_read() {
    assert_eq!(opens_for_concurrent_misses("16MiB"), 1);
}

#[test]
#[ignore = "needs FUSE"]
fn with_the_cache_off_no_read_is_shared() {
    assert_eq!(opens_for_concurrent_misses("0"), 40);
}

#[test]
fn only_with_the_cache_off_does_every_request_take_the_trip() {
    let tasks_for_400_requests = |cache_size| {
        let server = patient(2).file("a", "a").args(["--cache-size", cache_size]).tls().start();
        for protocol in Protocol::ALL {
            let mut client = server.client(protocol);
            for _ in 0..100 {
                client.get("/a").serves("a");
            }
        }
        server.metric("tasks_total")
    };
    assert!(tasks_for_400_requests("0") >= 400.0);
    assert!(tasks_for_400_requests("16MiB") < 100.0);
}

#[test]
#[ignore = "needs FUSE"]
fn full_queue_refuses_new_requests_and_cuts_no_response() {
    let large = noise(1, LARGE);
    let setup = patient(1).args(["--queue", "2"]).file("large", &large).file("hot", "hot");
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    server.get("/hot").serves("hot");
    let mut downloader = ask(&server, "/large");
    let socket = downloader.socket().try_clone().unwrap();
    let mut download = downloader.download(false).unwrap();

    let _parked = park_worker(&server, &storage);
    let waiting = ask_many(&server, "/nfs/cold/", 6);
    let refused = server.get("/nfs/cold/refused");
    assert!(refused.has_status(503).required("retry-after").parse::<u32>().is_ok());
    server.get("/hot").serves("hot");

    // Emptying the socket makes the download need a worker while the queue is full.
    let mut received = vec![];
    socket.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert!(timed_out(&download.read_to_end(&mut received).unwrap_err()));
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    storage.heal();
    download.read_to_end(&mut received).unwrap();
    assert!(received == large);

    let statuses =
        waiting.into_iter().map(|mut each| each.reply().has_status_in(&[200, 503]).status);
    // The download may hold one of the two places.
    assert!((1..=2).contains(&statuses.filter(|status| *status == 200).count()));
    server.get("/nfs/cold/refused").has_status(200);
}

#[test]
#[ignore = "needs prlimit"]
fn running_out_of_descriptors_passes_without_harm() {
    let content = noise(1, KIB);
    let setup = Setup::new().file("a", &content);
    let server = setup.start();
    let usage = Usage::of(&server);
    let limit = |soft| tool(&setup, &format!("prlimit --pid {} --nofile={soft}:", server.pid()));
    let mut established = server.client(Protocol::Http1);
    established.get("/missing").has_status(404);
    settle(&server);

    limit(3);
    for _ in 0..30 {
        established.get("/a").has_status_in(&[500, 503]);
    }
    let mut unaccepted = ask(&server, "/a");
    usage.does_not_spin();
    assert!(is_silent(&unaccepted));
    server.wait_for_line("open files");
    assert!(lines_with(&server, "open files") <= 6, "the log is not rate-limited");

    // No new connection arrives to remind the server of the one that waits.
    limit(1000);
    unaccepted.reply().serves(&content);
}

#[test]
#[ignore = "needs prlimit"]
fn cached_files_are_served_while_descriptors_are_out_unless_they_change() {
    let files = [("small", noise(1, KIB)), ("dir/medium", noise(2, 300 * KIB))];
    let setup = files.iter().fold(Setup::new(), |setup, (name, content)| setup.file(name, content));
    let server = setup.start();
    let mut established = server.client(Protocol::Http1);
    let mut fetch_all = || {
        for (name, content) in &files {
            established.get(&format!("/{name}")).serves(content);
        }
    };
    fetch_all();
    tool(&setup, &format!("prlimit --pid {} --nofile=3:", server.pid()));
    // Long enough for each entry to be due for its check twice.
    for _ in 0..25 {
        fetch_all();
        std::thread::sleep(Duration::from_millis(100));
    }
    server.root.write("small", "new");
    let reply = established.get("/small");
    assert!(reply.status == 503 || reply.body == b"new", "{reply:?}");
}
