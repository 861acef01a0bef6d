//! HTTP/2 streams are independent of each other, obey flow control, and end in good order.

use std::io::Read;

use crate::faulty_fs::{Call, Errno, Fault, endless_file};
use crate::kit::frames::{
    DATA, END_HEADERS, END_STREAM, End, Frames, LARGEST_WINDOW, SETTINGS, frame,
};
use crate::kit::{COLD_SIZE, LARGE, Usage, mount, patient, tool};
use crate::support::{KIB, MIB, Setup, noise, wait_until};

fn site() -> Setup {
    Setup::new().file("small", "small").file("large", noise(1, LARGE))
}

#[track_caller]
pub fn completes(client: &mut Frames, stream: u32, body: impl AsRef<[u8]>) {
    let stream = client.finish(stream);
    assert_eq!((stream.status, stream.end), (Some(200), Some(End::Complete)));
    assert!(stream.body == body.as_ref(), "a wrong body of {} bytes", stream.body.len());
}

#[test]
fn preface_is_recognised_when_it_comes_in_pieces() {
    let server = site().start();
    let mut connection = server.connect();
    for byte in b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" {
        connection.send([*byte]);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    let mut head = [0; 9];
    connection.send(frame(SETTINGS, 0, 0, &[])).read_exact(&mut head).unwrap();
    assert_eq!(head[3], SETTINGS, "{}", head.escape_ascii());
}

#[test]
fn request_is_answered_whether_its_body_ends_or_not() {
    let server = site().start();
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    for (frames, last_flags) in [(1, END_STREAM), (3, 0), (0, 0)] {
        let (stream, headers) = client.headers("/small", END_HEADERS);
        let data = frame(DATA, last_flags, stream, &[0; 8 * KIB]).repeat(frames);
        client.send(&[headers, data].concat()).unwrap();
        completes(&mut client, stream, "small");
    }
}

#[test]
#[ignore = "needs FUSE"]
fn stream_that_waits_for_storage_holds_up_no_other() {
    let setup = patient(8).file("local", "local");
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    storage.inject(&Call::ALL, Fault::Hang);
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    let slow = client.get("/nfs/cold/slow");
    wait_until("the stream to hang", || storage.hung() == 1);
    let fast = client.get("/local");
    completes(&mut client, fast, "local");
    storage.heal();
    completes(&mut client, slow, endless_file("slow", COLD_SIZE));
}

#[test]
fn request_is_heard_while_a_download_keeps_the_socket_full() {
    let server = site().tls().start();
    let plain = Frames::connect(server.address(), LARGEST_WINDOW);
    for mut client in [plain, Frames::connect_tls(server.tls_address(), LARGEST_WINDOW)] {
        socket2::SockRef::from(client.socket()).set_recv_buffer_size(128 * KIB).unwrap();
        let slowly = |done| {
            std::thread::sleep(std::time::Duration::from_millis(2));
            done
        };
        let large = client.get("/large");
        assert!(client.read_until(|client| slowly(client.stream(large).body.len() > MIB)));
        let small = client.get("/small");
        assert!(client.read_until(|client| slowly(client.stream(small).end.is_some())));
        let ahead = client.stream(large).body.len();
        assert!(ahead < 4 * MIB, "{ahead} bytes of the download came first");
    }
}

#[test]
fn large_download_does_not_starve_a_small_file() {
    let server = site().start();
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    let large = client.get("/large");
    assert!(client.read_until(|client| client.stream(large).body.len() > MIB));
    let small = client.get("/small");
    completes(&mut client, small, "small");
    assert_eq!(client.stream(large).end, None, "the small file came last");
    completes(&mut client, large, noise(1, LARGE));
}

#[test]
fn stream_with_a_closed_window_holds_up_no_other() {
    let server = site().start();
    let mut client = Frames::connect(server.address(), 1000);
    let stalled: Vec<_> = (0..60).map(|_| client.get("/large")).collect();
    for stream in stalled {
        assert!(client.read_until(|client| client.stream(stream).body.len() == 1000));
    }
    let (small, large) = (client.get("/small"), client.get("/large"));
    completes(&mut client, small, "small");
    client.open_window(large, LARGE as u32);
    completes(&mut client, large, noise(1, LARGE));
}

#[test]
#[ignore = "needs FUSE"]
fn flow_control_drives_the_reads() {
    let setup = patient(2);
    let storage = mount(&setup, "nfs");
    storage.endless("large", LARGE);
    let server = setup.start();
    let mut client = Frames::connect(server.address(), 100 * KIB as u32);
    // Reading further ahead than this would end the stream.
    storage.inject(&[Call::Read], Fault::FailFrom(2 * MIB as u64, Errno::EIO));
    let stream = client.get("/nfs/large/file");
    assert!(client.read_until(|client| client.stream(stream).body.len() == 100 * KIB));
    Usage::of(&server).does_not_spin();
    storage.heal();
    client.open_window(stream, LARGE as u32);
    completes(&mut client, stream, endless_file("file", LARGE));
}

#[test]
fn stalled_stream_times_out_though_its_connection_is_busy() {
    let server = site().args(["--send-timeout", "1s"]).start();
    let mut client = Frames::connect(server.address(), 1000);
    let stalled = client.get("/large");
    wait_until("the stalled stream to end", || {
        let other = client.get("/small");
        completes(&mut client, other, "small");
        client.stream(stalled).end.is_some()
    });
    assert!(matches!(client.stream(stalled).end, Some(End::Reset(_))));
}

#[test]
fn idle_connection_gets_goaway_even_with_a_request_left_open() {
    let server = site().args(["--idle-timeout", "1s", "--header-timeout", "1s"]).start();
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    let (_, request_without_end) = client.headers("/small", END_HEADERS);
    client.send(&request_without_end).unwrap();
    client.read_until(|_| false);
    assert_eq!(client.goaway, Some(0));
}

#[test]
fn shutdown_sends_goaway_and_finishes_open_streams() {
    let mut server = site().args(["--drain-timeout", "10m"]).start();
    let mut idle = Frames::connect(server.address(), 0);
    let mut busy = Frames::connect(server.address(), 0);
    let stream = busy.get("/large");
    assert!(busy.read_until(|client| client.stream(stream).status.is_some()));
    server.signal("TERM");

    idle.read_until(|_| false);
    assert!(busy.read_until(|client| client.goaway.is_some()));
    assert_eq!([idle.goaway, busy.goaway], [Some(0); 2]);
    busy.open_window(stream, LARGE as u32);
    completes(&mut busy, stream, noise(1, LARGE));
    busy.read_until(|_| false);
    drop((idle, busy));
    server.wait_for_exit().succeeded();
}

#[test]
#[ignore = "needs h2load"]
fn many_streams_at_once_all_succeed() {
    let setup = Setup::new().tls().file("a", noise(1, KIB)).file("b", noise(2, 100 * KIB));
    for cache_size in ["0", "16MiB"] {
        let server = setup.clone().args(["--cache-size", cache_size]).start();
        for url in [server.url("/"), server.tls_url("/")] {
            tool(&setup, &format!("h2load -n 2000 -c 4 -m 128 {url}a {url}b"))
                .says("2000 succeeded, 0 failed")
                .says("2000 2xx");
        }
    }
}

#[test]
#[ignore = "needs h2load"]
fn five_thousand_downloads_at_once_take_under_100_mib() {
    let names: Vec<_> = (0..20).map(|n| n.to_string()).collect();
    let setup = names.iter().fold(Setup::new().tls(), |it, name| it.file(name, noise(1, 3 * MIB)));
    let server = setup.start();
    for base in [server.url("/"), server.tls_url("/")] {
        let urls: String = names.iter().map(|name| format!(" {base}{name}")).collect();
        let report = tool(&setup, &format!("h2load -c 50 -m 100 --duration 3{urls}"));
        assert!(!report.says(" 0 failed, 0 errored").stdout.contains("(0) data"), "{report:?}");
    }
    let peak = Usage::of(&server).peak_memory();
    assert!(peak < 100 * MIB, "the server grew to {} MiB", peak / MIB);
}
