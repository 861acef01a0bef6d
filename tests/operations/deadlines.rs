//! No wait for storage is endless, and no work is done for clients that have left.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use crate::faulty_fs::{Call, Fault, endless_file};
use crate::kit::frames::{CANCEL, Frames, LARGEST_WINDOW, RST_STREAM, frame};
use crate::kit::{
    COLD_SIZE, LARGE, Usage, ask, ask_many, lines_with, mount, park_worker, patient, reset, settle,
    spare_address, wait_for_metric,
};
use crate::support::{Protocol, Request, Setup, is_cut, wait_for, wait_until};

fn impatient() -> Setup {
    Setup::new().tls().admin().args(["--workers", "8", "--disk-timeout", "1s"])
}

#[test]
#[ignore = "needs FUSE"]
fn storage_that_does_not_answer_gives_504_and_its_late_answer_goes_to_nobody() {
    let setup = impatient().file("local", "local");
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    for protocol in Protocol::ALL {
        let mut client = server.client(protocol);
        storage.inject(&Call::ALL, Fault::Hang);
        let start = Instant::now();
        client.get(&format!("/nfs/cold/{protocol:?}")).has_status(504);
        assert!(start.elapsed() > Duration::from_millis(900), "it gave up early");
        storage.heal();
        client.get("/local").serves("local");
        client.get("/nfs/cold/next").serves(endless_file("next", COLD_SIZE));
    }
}

#[test]
#[ignore = "needs FUSE"]
fn requests_that_never_reach_a_worker_time_out_and_are_dropped() {
    let setup = impatient();
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    storage.inject(&[Call::Read], Fault::Hang);
    for mut connection in ask_many(&server, "/nfs/cold/", 100) {
        connection.reply().has_status(504);
    }
    storage.heal();
    server.get("/nfs/cold/last").has_status(200);
    assert!(storage.calls(Call::Open, "cold") <= 8 + 1);
}

#[test]
#[ignore = "needs FUSE"]
fn response_that_has_begun_is_cut_when_storage_stops() {
    let setup = impatient();
    let storage = mount(&setup, "nfs");
    storage.endless("large", LARGE);
    let server = setup.start();
    let usage = Usage::of(&server);
    let descriptors = usage.descriptors();
    for protocol in Protocol::ALL {
        let mut client = server.client(protocol);
        let download = client.open(&Request::get("/nfs/large/file")).unwrap();
        download.head.has_status(200);
        storage.inject(&[Call::Read], Fault::Hang);
        let error = download.finish().unwrap_err();
        assert!(is_cut(&error), "{protocol:?}: {error}");
        storage.heal();
    }
    usage.wait_for_descriptors(descriptors);
}

#[test]
#[ignore = "needs FUSE"]
fn hot_file_on_hung_storage_is_served_until_the_disk_timeout() {
    let setup = Setup::new().args(["--disk-timeout", "4s"]);
    let storage = mount(&setup, "");
    storage.put("hot", "hot");
    let server = setup.start();
    let mut client = server.client(Protocol::Http1);
    client.get("/hot").serves("hot");
    storage.inject(&Call::ALL, Fault::Hang);
    let start = Instant::now();
    let mut last_served = Duration::ZERO;
    let refusal = wait_for("the entry to be given up", || {
        let reply = client.get("/hot");
        if reply.status != 200 {
            return Some(reply);
        }
        reply.has_body("hot");
        last_served = start.elapsed();
        None
    });
    refusal.has_status(504);
    assert!(last_served > Duration::from_millis(2500), "served for only {last_served:?}");
    assert_eq!(storage.calls(Call::Open, "hot"), 1);
    storage.heal();
    wait_until("the file to be back", || server.get("/hot").body == b"hot");
}

#[test]
#[ignore = "needs FUSE"]
fn tasks_of_clients_that_have_gone_never_start() {
    let setup = patient(1);
    let storage = mount(&setup, "nfs");
    let kinds = ["reset", "closed", "cancelled"];
    kinds.iter().for_each(|kind| storage.endless(kind, 1));
    let server = setup.start();
    let _parked = park_worker(&server, &storage);

    ask_many(&server, "/nfs/reset/", 20).into_iter().for_each(reset);
    drop(ask_many(&server, "/nfs/closed/", 20));
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    let streams: Vec<_> = (0..10).map(|n| client.get(&format!("/nfs/cancelled/{n}"))).collect();
    client.synchronise();
    for stream in streams {
        client.send(&frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())).unwrap();
    }
    client.synchronise();
    // The parked client, the HTTP/2 client and perhaps the one that asks for the metric.
    wait_for_metric(&server, "connections", |open| open <= 3.0);
    settle(&server);

    storage.heal();
    server.get("/nfs/cold/last").has_status(200);
    assert_eq!(kinds.map(|kind| storage.calls(Call::Lookup, kind)), [0; 3], "for {kinds:?}");
}

#[test]
#[ignore = "needs FUSE"]
fn client_that_half_closes_while_storage_is_slow_gets_its_reply() {
    let setup = patient(1);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    let _parked = park_worker(&server, &storage);
    let mut connection = ask(&server, "/nfs/cold/wanted");
    connection.half_close();
    Usage::of(&server).does_not_spin();
    storage.heal();
    connection.reply().serves(endless_file("wanted", COLD_SIZE));
    connection.expect_close();
}

#[test]
#[ignore = "needs FUSE"]
fn waiting_for_storage_is_not_held_against_the_client() {
    let timeouts = ["--header-timeout", "1s", "--idle-timeout", "1s", "--send-timeout", "1s"];
    let setup = patient(8).args(timeouts);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    storage.inject(&[Call::Open], Fault::Delay(Duration::from_millis(2500)));
    let mut http1 = ask(&server, "/nfs/cold/a");
    server.client(Protocol::Http2).get("/nfs/cold/b").has_status(200);
    http1.reply().has_status(200);
}

#[test]
#[ignore = "needs FUSE"]
fn shutdown_does_not_wait_for_a_stuck_worker() {
    let setup = patient(2).args(["--drain-timeout", "1s"]);
    let storage = mount(&setup, "nfs");
    let mut server = setup.start();
    let _parked = park_worker(&server, &storage);
    server.signal("TERM");
    wait_until("the server to exit", || !server.is_running());
}

#[test]
#[ignore = "needs FUSE"]
fn worker_that_cannot_be_killed_keeps_no_socket_open() {
    let (public, admin) = (spare_address(), spare_address());
    let setup = Setup::new()
        .args(["--listen", &public.to_string(), "--admin", &admin.to_string()])
        .args(["--drain-timeout", "1s", "--disk-timeout", "10m"]);
    // The server cannot end before the storage does.
    let server;
    let storage = mount(&setup, "nfs");
    server = setup.start();
    storage.inject(&[Call::Read], Fault::Wedge);
    let mut waiting = ask(&server, "/nfs/cold/a");
    wait_until("the worker to hang", || storage.hung() == 1);
    server.signal("TERM");
    for address in [public, admin] {
        wait_until("the port to be free", || TcpListener::bind(address).is_ok());
    }
    match waiting.try_reply() {
        Ok(reply) => drop(reply.has_status_in(&[503, 504])),
        Err(error) => assert!(is_cut(&error), "{error}"),
    }
    assert_eq!(storage.hung(), 1);
}

#[test]
#[ignore = "needs FUSE"]
fn log_says_once_that_storage_is_stuck_and_once_that_it_is_back() {
    let setup = impatient();
    let storage = mount(&setup, "nfs");
    let mut server = setup.start();
    let says = |state| format!("storage at {} is {state}", storage.mount_point().display());
    for outage in 1..=2 {
        storage.inject(&Call::ALL, Fault::Hang);
        for mut connection in ask_many(&server, &format!("/nfs/cold/{outage}-"), 30) {
            connection.reply().has_status(504);
        }
        server.wait_for_lines(&says("stuck"), outage);
        server.get("/nfs/cold/later").has_status(504);
        assert_eq!(lines_with(&server, "is back"), outage - 1);
        storage.heal();
        server.wait_for_lines(&says("back"), outage);
    }
    server.stop().succeeded();
    assert_eq!([lines_with(&server, "is stuck"), lines_with(&server, "is back")], [2, 2]);
}
