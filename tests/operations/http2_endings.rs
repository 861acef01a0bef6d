//! HTTP/2 streams and connections that end early, and what the access log says of them.

use serde_json::Value;

use crate::http2::completes;
use crate::kit::frames::{
    END_HEADERS, END_STREAM, End, Frames, GOAWAY, LARGEST_WINDOW, cancel, frame,
};
use crate::support::{KIB, MIB, Server, Setup, noise, wait_for};

fn logged() -> Setup {
    let setup = Setup::new().file("small", noise(1, 3000)).file("medium", noise(2, MIB));
    setup.args(["--access-log", "-", "--log-format", "json"])
}

/// The status and the bytes that the log has for a target.
#[track_caller]
fn logged_for(server: &Server, target: &str) -> (u64, u64) {
    let entry = wait_for("the log line", || {
        let log = server.stdout();
        let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.find(|entry| entry["target"] == target)
    });
    (entry["status"].as_u64().unwrap(), entry["bytes"].as_u64().unwrap())
}

#[test]
fn small_body_behind_a_closed_window_times_out_and_is_logged_as_far_as_it_went() {
    let server = logged().args(["--send-timeout", "1s"]).start();
    for window in [0, 1000] {
        let (mut client, target) =
            (Frames::connect(server.address(), window), format!("/small?{window}"));
        let stream = client.get(&target);
        let stream = client.finish(stream);
        assert!(matches!(stream.end, Some(End::Reset(1..))), "{:?}", stream.end);
        assert_eq!(stream.body.len(), window as usize);
        assert_eq!(logged_for(&server, &target), (200, window.into()));
    }
}

#[test]
fn request_that_is_cancelled_before_its_answer_is_logged_as_499() {
    let server = logged().start();
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    // The file is not cached, so the reset is read before a worker has answered.
    let (stream, headers) = client.headers("/small", END_STREAM | END_HEADERS);
    client.send(&[headers, cancel(stream)].concat()).unwrap();
    assert_eq!(logged_for(&server, "/small"), (499, 0));
}

#[test]
fn clients_goaway_lets_its_streams_finish_and_then_closes() {
    let server = logged().args(["--idle-timeout", "10m"]).start();
    let mut client = Frames::connect(server.address(), 0);
    let stream = client.get("/medium");
    client.send(&frame(GOAWAY, 0, 0, &[0; 8])).unwrap();
    client.synchronise();
    client.open_window(stream, MIB as u32);
    completes(&mut client, stream, noise(2, MIB));
    client.read_until(|_| false);
    assert_eq!(client.goaway, Some(0));
}

#[test]
fn ping_and_reset_are_read_during_a_paced_body() {
    const TWO_FRAMES: usize = 32 * KIB;
    let server = logged().args(["--limit-rate", "16KiB"]).start();
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    let stream = client.get("/medium");
    assert!(client.read_until(|client| !client.stream(stream).body.is_empty()));
    for frames in [vec![], cancel(stream)] {
        let before = client.stream(stream).body.len();
        client.send(&frames).unwrap();
        client.synchronise();
        let ahead = client.stream(stream).body.len() - before;
        assert!(ahead <= TWO_FRAMES, "{ahead} bytes came before the answer to the PING");
    }
    assert_eq!(logged_for(&server, "/medium"), (200, client.stream(stream).body.len() as u64));
}
