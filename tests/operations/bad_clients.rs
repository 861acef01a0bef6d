//! A slow, greedy or vanishing HTTP/1.1 client costs bounded memory, no worker and only its turn.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::kit::{
    LARGE, Usage, ask, command, dial, during, patient, repeat_until_stopped, reset, timed_out,
    tool, trickle_until_cut, wait_for_metric,
};
use crate::support::{
    Connection, KIB, MIB, Process, Protocol, Request, Server, Setup, is_cut, noise, wait_until,
};

const CACHE_SIZE: usize = 8 * MIB;

/// One worker and a small cache, so that a client which held either would show.
fn frugal() -> Setup {
    patient(1)
        .args(["--cache-size", &CACHE_SIZE.to_string()])
        .file("small", noise(1, 4 * KIB))
        .file("medium", noise(2, 900 * KIB))
        .file("large", noise(3, LARGE))
}

fn serves_a_new_file(server: &Server) {
    let content = fastrand::u64(..).to_string();
    server.root.replace("new", &content);
    server.get("/new").serves(content);
}

#[test]
fn head_has_one_deadline_however_it_trickles() {
    let server = Setup::new().args(["--header-timeout", "1s"]).start();
    let mut mute = server.connect();
    let mut first = server.connect();
    trickle_until_cut(first.send("GET / HTTP/1.1\r\nX: ").socket(), b'x');
    let mut later = ask(&server, "/");
    later.reply();
    trickle_until_cut(later.send("GET /").socket(), b'x');
    trickle_until_cut(server.connect().socket(), b'\n');
    mute.read_to_end(&mut vec![]).unwrap();
}

#[test]
fn trickled_body_does_not_hold_a_connection() {
    let server = Setup::new().args(["--header-timeout", "1s", "--idle-timeout", "1s"]).start();
    for (method, framing) in [
        ("GET", "Content-Length: 5000\r\n\r\n"),
        ("POST", "Content-Length: 1000000000\r\n\r\n"),
        ("GET", "Transfer-Encoding: chunked\r\n\r\nfffff\r\n"),
    ] {
        let mut connection = server.connect();
        connection.send(format!("{method} / HTTP/1.1\r\nHost: a\r\n{framing}"));
        trickle_until_cut(connection.socket(), b'x');
    }
}

#[test]
fn idle_connection_is_closed_after_the_idle_timeout() {
    let server = Setup::new().args(["--idle-timeout", "2s", "--header-timeout", "1s"]).start();
    let start = Instant::now();
    let mut connection = ask(&server, "/");
    connection.reply();
    connection.expect_close();
    assert!(start.elapsed() > Duration::from_millis(1900));
}

#[test]
fn stalled_readers_hold_no_worker_and_little_memory() {
    let server = frugal().tls().start();
    let mut stalled = vec![];
    for _ in 0..30 {
        for mut connection in [server.connect(), server.connect_tls()] {
            connection.send(Request::get("/large").to_http1()).download(false).unwrap();
            stalled.push(connection);
        }
    }
    serves_a_new_file(&server);
    wait_for_metric(&server, "workers_busy", |busy| busy == 0.0);
    Usage::of(&server).stayed_bounded(CACHE_SIZE);
}

#[test]
fn stalled_readers_do_not_each_pin_a_copy_of_a_file() {
    let server = frugal().start();
    let content = noise(1, 900 * KIB);
    let stalled = (0..150).map(|n| {
        server.root.write(n.to_string(), &content);
        let mut connection = server.connect();
        // More than the socket's buffers take.
        connection.send(Request::get(&format!("/{n}")).to_http1().repeat(12));
        connection.download(false).unwrap().head.has_status(200);
        connection
    });
    let _stalled: Vec<_> = stalled.collect();
    serves_a_new_file(&server);
    Usage::of(&server).stayed_bounded(CACHE_SIZE);
}

#[test]
fn stalled_reader_is_cut_after_the_send_timeout() {
    let server = frugal().tls().args(["--send-timeout", "1s"]).start();
    let usage = Usage::of(&server);
    let descriptors = usage.descriptors();
    for protocol in [Protocol::Http1, Protocol::Http1Tls] {
        let mut client = server.client(protocol);
        let download = client.open(&Request::get("/large")).unwrap();
        usage.wait_for_descriptors(descriptors);
        assert!(is_cut(&download.finish().unwrap_err()));
    }
}

#[test]
fn slow_reader_that_keeps_reading_outlasts_every_timeout() {
    let timeouts = ["--send-timeout", "2s", "--idle-timeout", "1s", "--header-timeout", "1s"];
    let server = frugal().args(timeouts).start();
    let read_slowly = |protocol| {
        let mut client = server.client(protocol);
        let mut download = client.open(&Request::get("/large")).unwrap();
        let mut block = vec![0; MIB];
        for _ in 0..LARGE / MIB {
            download.read_exact(&mut block).unwrap();
            std::thread::sleep(Duration::from_millis(80));
        }
    };
    during(1, |_, _| read_slowly(Protocol::Http2), || read_slowly(Protocol::Http1));
}

#[test]
fn endless_pipeline_that_is_never_read_meets_back_pressure() {
    let server = frugal().start();
    for target in ["/small", "/missing", "/large"] {
        let socket = dial(server.address());
        let error = repeat_until_stopped(&socket, Request::get(target).to_http1().as_bytes());
        assert!(timed_out(&error), "{error}");
        serves_a_new_file(&server);
    }
    Usage::of(&server).stayed_bounded(CACHE_SIZE);
}

#[test]
fn endless_pipeline_gets_only_its_turn_of_the_loop() {
    let server = frugal().file("tiny", "x").start();
    let socket = dial(server.address());
    let batch = Request::get("/tiny").to_http1().repeat(1000);
    let received = AtomicUsize::new(0);
    during(
        2,
        |role, running| {
            let mut block = vec![0; MIB];
            while running() {
                let outcome = match role {
                    0 => (&socket).write_all(batch.as_bytes()),
                    _ => (&socket).read(&mut block).map(|count| {
                        received.fetch_add(count, Ordering::Relaxed);
                    }),
                };
                if outcome.is_err() {
                    break;
                }
            }
        },
        || {
            for _ in 0..20 {
                let before = received.load(Ordering::Relaxed);
                serves_a_new_file(&server);
                wait_until("the pipeline to go on", || received.load(Ordering::Relaxed) > before);
            }
            socket.shutdown(std::net::Shutdown::Both).unwrap();
        },
    );
    Usage::of(&server).stayed_bounded(CACHE_SIZE);
}

#[test]
fn resets_at_any_moment_leak_nothing() {
    let server = frugal().tls().start();
    let usage = Usage::of(&server);
    let descriptors = usage.descriptors();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..400 {
        let mut connection = if round % 4 == 0 { server.connect_tls() } else { server.connect() };
        let target = random.choice(["/small", "/medium", "/large", "/missing"]).unwrap();
        let request = Request::get(target).to_http1();
        if random.bool() {
            connection.send(&request.repeat(3)[..random.usize(..=3 * request.len())]);
        } else {
            let mut download = connection.send(request.repeat(2)).download(false).unwrap();
            io::copy(&mut (&mut download).take(random.u64(..500_000)), &mut io::sink()).unwrap();
        }
        reset(connection);
        reset(Connection::plain(server.tls_address()).unwrap());
    }
    // The cache may rightly hold a descriptor for it.
    server.root.remove("medium");
    server.get("/medium").has_status(404);
    usage.wait_for_descriptors(descriptors);
    usage.stayed_bounded(CACHE_SIZE);
}

/// Opens 5,000 connections in one of slowhttptest's modes, with timeouts too long to help.
fn withstands_slowhttptest(mode: &str, target: &str) {
    let setup = frugal().args(["--header-timeout", "5m", "--send-timeout", "5m"]);
    let server = setup.start();
    let url = server.url(target);
    let line = format!("slowhttptest {mode} -c 5000 -r 5000 -l 100 -p 20 -g -o report -u {url}");
    let mut slowhttptest = Process::spawn(&mut command(&setup, &line));
    let (mut probes, mut seconds_with_all, mut is_running) = (0.0, 0, true);
    while seconds_with_all < 3 && is_running {
        // It ends by itself if the server has closed them all.
        is_running = slowhttptest.is_running();
        std::thread::sleep(Duration::from_secs(1));
        serves_a_new_file(&server);
        probes += 1.0;
        let accepted = server.metric(r#"loop_connections_total{loop="0"}"#);
        seconds_with_all += usize::from(accepted - probes >= 5000.0);
    }
    assert!(seconds_with_all > 0, "it never made 5,000 connections");
    Usage::of(&server).stayed_bounded(CACHE_SIZE);
    if slowhttptest.is_running() {
        tool(&setup, &format!("kill -INT {}", slowhttptest.pid()));
    }
    slowhttptest.finish();

    // The columns are seconds, closed, pending, connected, and 0 while the service is unavailable.
    let report = String::from_utf8(setup.home.read("report.csv")).unwrap();
    println!("{report}");
    let seconds: Vec<_> = report.lines().skip(1).collect();
    assert!(!seconds.is_empty() && seconds.iter().all(|row| row.ends_with(",5000")), "unavailable");
}

#[test]
#[ignore = "needs slowhttptest"]
fn five_thousand_slow_heads_leave_the_service_available() {
    withstands_slowhttptest("-H -i 2", "/small");
}

#[test]
#[ignore = "needs slowhttptest"]
fn five_thousand_slow_bodies_leave_the_service_available() {
    withstands_slowhttptest("-B -i 2 -t GET -s 8192", "/small");
}

#[test]
#[ignore = "needs slowhttptest"]
fn five_thousand_slow_readers_leave_the_service_available() {
    withstands_slowhttptest("-X -n 2 -k 3", "/medium");
}
