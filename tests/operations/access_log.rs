//! The access log loses nothing while it can be written, and never holds serving up when it cannot.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::kit::{LARGE, Mounted, Usage, ask, during, lines_with, reset, tool};
use crate::support::{KIB, Protocol, Request, Server, Setup, noise, wait_for, wait_until};

fn logged(format: &str) -> Setup {
    Setup::new().file("a", "hello").args(["--access-log", "access.log", "--log-format", format])
}

fn lines(server: &Server, file: &str) -> Vec<String> {
    String::from_utf8(server.home.read(file)).unwrap().lines().map(str::to_owned).collect()
}

/// The JSON log's entry for the next request, which appears without a shutdown or a signal.
fn entry_for(server: &Server, request: impl FnOnce()) -> Value {
    let before = lines(server, "access.log").len();
    request();
    wait_for("the log line", || serde_json::from_str(lines(server, "access.log").get(before)?).ok())
}

/// Sends `count` requests in one write, and reads their replies.
fn pipeline(server: &Server, request: &Request, count: usize) {
    let mut connection = server.connect();
    connection.send(request.to_http1().repeat(count));
    for _ in 0..count {
        connection.reply().has_status(200);
    }
}

#[test]
fn json_line_has_every_field() {
    let server = logged("json").file("a.js", "let a;\n".repeat(500)).tls().start();
    let request = Request::get("/a?q=1").header("Referer", "http://r/").header("User-Agent", "ua");
    for (protocol, name, cache) in [
        (Protocol::Http1, "HTTP/1.1", "miss"),
        (Protocol::Http1, "HTTP/1.1", "hit"),
        (Protocol::Http2Tls, "HTTP/2", "hit"),
    ] {
        let entry = entry_for(&server, || _ = server.client(protocol).send(&request));
        let expected = json!({
            "client": "127.0.0.1", "host": "localhost", "method": "GET", "target": "/a?q=1",
            "status": 200, "referer": "http://r/", "user_agent": "ua", "cache": cache, "bytes": 5,
        });
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&entry[key], value, "{key} in {entry}");
        }
        assert!(entry["protocol"].as_str().unwrap().starts_with(name), "{entry}");
        assert!(entry["duration_ms"].as_f64().unwrap() >= 0.0, "{entry}");
        humantime::parse_rfc3339(entry["time"].as_str().unwrap()).unwrap();
    }
    let compressed = Request::get("/a.js").header("Accept-Encoding", "gzip");
    let entry = entry_for(&server, || _ = server.client(Protocol::Http1).send(&compressed));
    assert_eq!(entry["encoding"], "gzip", "{entry}");
}

#[test]
fn aborted_download_is_logged_with_the_bytes_that_were_sent() {
    let server = logged("json").file("large", noise(1, LARGE)).start();
    let entry = entry_for(&server, || {
        let mut connection = ask(&server, "/large");
        connection.download(false).unwrap().read_exact(&mut [0; KIB]).unwrap();
        reset(connection);
    });
    assert!(entry["bytes"].as_u64().unwrap() < LARGE as u64, "{entry}");
}

#[test]
fn client_text_stays_text() {
    let request =
        b"GET /%0d%0a\"\\ HTTP/1.1\r\nHost: a\r\nUser-Agent: \"},\\\t\xff\xc2\x9b\r\n\r\n";
    let server = logged("json").start();
    let entry = entry_for(&server, || _ = server.connect().send(request).reply());
    assert_eq!(entry["target"], "/%0d%0a\"\\");
    assert!(entry["user_agent"].as_str().unwrap().starts_with("\"},\\"), "{entry}");

    let mut server = logged("combined").start();
    server.connect().send(request).reply();
    server.stop().succeeded();
    let [line] = &lines(&server, "access.log")[..] else { panic!("not one line") };
    assert!(line.to_lowercase().ends_with(r#""\x22},\x5c\x09\xff\xc2\x9b""#), "{line}");
    assert_eq!(line.matches('"').count(), 6, "{line}");
}

#[test]
fn forwarded_address_is_believed_only_from_trusted_proxies() {
    for (trusted, forwarded, client) in [
        (None, &["203.0.113.9"][..], "127.0.0.1"),
        (Some("10.0.0.0/8"), &["203.0.113.9"], "127.0.0.1"),
        (Some("127.0.0.1"), &[], "127.0.0.1"),
        (Some("127.0.0.1"), &["2001:db8::9"], "2001:db8::9"),
        (Some("127.0.0.1"), &["not\" an address"], "127.0.0.1"),
        // The client wrote whatever stands before its own address.
        (Some("127.0.0.0/8"), &["192.0.2.1, 203.0.113.9"], "203.0.113.9"),
        (Some("127.0.0.0/8"), &["192.0.2.1", "203.0.113.9"], "203.0.113.9"),
        (Some("127.0.0.1,10.0.0.0/8"), &["192.0.2.1, 203.0.113.9, 10.1.1.1"], "203.0.113.9"),
    ] {
        let flags = trusted.into_iter().flat_map(|list| ["--trusted-proxies", list]);
        let server = logged("json").args(flags).start();
        let add = |request: Request, value: &&str| request.header("X-Forwarded-For", value);
        let request = forwarded.iter().fold(Request::get("/a"), add);
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let entry = entry_for(&server, || _ = server.client(protocol).send(&request));
            assert_eq!(entry["client"], client, "{forwarded:?} from {trusted:?}");
        }
    }
}

#[test]
fn no_line_is_lost_at_full_load_or_at_shutdown() {
    let mut server = logged("combined").args(["--loops", "2"]).start();
    let load = |_, _: &dyn Fn() -> bool| {
        (0..25).for_each(|_| pipeline(&server, &Request::get("/a"), 400));
    };
    during(4, load, || ());
    server.stop().succeeded();
    let lines = lines(&server, "access.log");
    assert_eq!(lines.len(), 40_000);
    let ending = r#""GET /a HTTP/1.1" 200 5 "-" "-""#;
    assert!(lines.iter().all(|line| line.starts_with("127.0.0.1 ") && line.ends_with(ending)));
}

#[test]
fn rotation_under_load_loses_and_splits_no_line() {
    let mut server = logged("json").start();
    let sent = AtomicUsize::new(0);
    let load = |_, running: &dyn Fn() -> bool| {
        while running() {
            pipeline(&server, &Request::get("/a"), 20);
            sent.fetch_add(20, Ordering::Relaxed);
        }
    };
    during(2, load, || {
        for turn in 1..=5 {
            wait_until("a line in the new file", || !server.home.read("access.log").is_empty());
            server.home.rename("access.log", format!("access.log.{turn}"));
            server.signal("USR1");
            server.wait_for_lines("reopened the access log", turn);
        }
    });
    server.stop().succeeded();
    let files = ["", ".1", ".2", ".3", ".4", ".5"].map(|suffix| format!("access.log{suffix}"));
    let all = files.iter().flat_map(|file| lines(&server, file));
    let whole = all.filter(|line| serde_json::from_str::<Value>(line).is_ok());
    assert_eq!(whole.count(), sent.into_inner());
}

#[test]
fn log_that_cannot_be_reopened_goes_on_in_the_old_file() {
    let setup = Setup::new().args(["--access-log", "logs/access.log"]);
    setup.home.write("logs/access.log", "from an earlier run\n");
    let mut server = setup.start();
    server.home.rename("logs", "moved");
    server.signal("USR1");
    server.wait_for_line("logs/access.log");
    server.get("/after");
    server.stop().succeeded();
    let lines = lines(&server, "moved/access.log");
    assert!(lines.len() == 2 && lines[1].contains("/after"), "{lines:?}");
}

/// A server whose log is a FIFO that nobody reads, once it drops lines; the FIFO; the requests sent.
fn with_blocked_log() -> (Server, File, usize) {
    let setup = logged("combined").admin().args(["--drain-timeout", "1s"]);
    tool(&setup, "mkfifo access.log");
    let fifo = File::options().read(true).write(true).open(setup.home.join("access.log")).unwrap();
    let server = setup.start();
    let request = Request::get("/a").header("User-Agent", &"x".repeat(2 * KIB));
    let mut sent = 0;
    while server.metric("log_lines_dropped_total") == 0.0 {
        pipeline(&server, &request, 200);
        sent += 200;
        assert!(sent < 100_000, "no line is ever dropped");
    }
    Usage::of(&server).stayed_bounded(0);
    (server, fifo, sent)
}

#[test]
fn blocked_log_drops_counts_and_reports_lines_while_serving_goes_on() {
    let (mut server, keeper, sent) = with_blocked_log();
    let reader = BufReader::new(File::open(server.home.join("access.log")).unwrap());
    drop(keeper);
    let written = std::thread::spawn(|| reader.lines().count());
    assert!(server.wait_for_line(" log lines").contains("dropped "));
    let dropped = server.metric("log_lines_dropped_total") as usize;
    server.stop().succeeded();
    assert_eq!(written.join().unwrap() + dropped, sent);
}

#[test]
fn blocked_log_does_not_block_signals_or_shutdown() {
    let (mut server, _fifo, _) = with_blocked_log();
    server.signal("USR1");
    server.signal("HUP");
    server.wait_for_line("reloaded the configuration");
    server.signal("TERM");
    wait_until("the server to exit", || !server.is_running());
}

#[test]
fn full_log_disk_is_reported_and_serving_goes_on() {
    let mut server = Setup::new().file("a", "a").args(["--access-log", "/dev/full"]).start();
    for _ in 0..100 {
        server.get("/a").serves("a");
    }
    server.wait_for_line("No space left");
    server.stop();
    assert!(lines_with(&server, "No space left") <= 10);
}

/// Asserts that the log ends with a whole line for each of `/after-0` to `/after-2`.
#[track_caller]
fn assert_later_lines_are_whole(mut server: Server, log: &str) {
    (0..3).for_each(|number| _ = server.get(&format!("/after-{number}")));
    server.stop().succeeded();
    let lines = lines(&server, log);
    let entries: Vec<_> =
        lines.iter().flat_map(|line| serde_json::from_str::<Value>(line)).collect();
    assert!(entries.len() + 1 >= lines.len(), "several lines are broken: {lines:?}");
    let last: Vec<_> = entries.iter().rev().take(3).map(|entry| &entry["target"]).collect();
    assert_eq!(last, ["/after-2", "/after-1", "/after-0"], "{lines:?}");
}

#[test]
#[ignore = "needs root"]
fn lines_are_whole_again_once_a_full_disk_has_room() {
    for reopens in [false, true] {
        let setup = Setup::new().args(["--access-log", "disk/access.log", "--log-format", "json"]);
        let _disk = Mounted::new(&setup, "tmpfs", "size=16k", "disk");
        setup.home.write("disk/filler", [0; 12 * KIB]);
        let server = setup.start();
        server.get(&format!("/longer-than-the-room?{}", "x".repeat(5 * KIB)));
        server.wait_for_line("No space left");
        setup.home.remove("disk/filler");
        if reopens {
            server.signal("USR1");
            server.wait_for_line("reopened the access log");
        }
        assert_later_lines_are_whole(server, "disk/access.log");
    }
}

#[test]
fn line_that_an_earlier_run_left_unfinished_spoils_no_other() {
    let setup = logged("json");
    setup.home.write("access.log", r#"{"time":"2020-"#);
    assert_later_lines_are_whole(setup.start(), "access.log");
}

#[test]
fn log_level_hides_what_is_below_it() {
    for (level, shown) in [("error", [false; 2]), ("warn", [true, false]), ("info", [true; 2])] {
        let setup = Setup::new().args(["--log-level", level]);
        setup.home.write("secret", "").dir("root").link("outside", "../secret");
        let mut server = setup.start();
        server.get("/outside").has_status(404);
        server.stop().succeeded();
        let found = ["--symlinks", "draining"].map(|text| lines_with(&server, text) > 0);
        assert_eq!(found, shown, "at {level}: {}", server.stderr());
    }
}

#[test]
#[ignore = "needs goaccess"]
fn goaccess_parses_every_line() {
    let setup = logged("combined").tls();
    let mut server = setup.start();
    for protocol in Protocol::ALL {
        let mut client = server.client(protocol);
        client.send(&Request::get("/a").header("User-Agent", "a \"quoted\" agent"));
        client.send(&Request::head("/a").header("Referer", "https://example.com/"));
        client.get("/missing?x=%22");
    }
    server.stop().succeeded();
    tool(&setup, "goaccess access.log --no-global-config --log-format=COMBINED -o report.json");
    let report: Value = serde_json::from_slice(&setup.home.read("report.json")).unwrap();
    let totals = &report["general"];
    assert_eq!([&totals["valid_requests"], &totals["failed_requests"]], [15, 0], "{totals}");
}
