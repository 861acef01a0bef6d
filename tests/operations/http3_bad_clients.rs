//! Clients that break HTTP/3's rules, or flood it, get the error that RFC 9114 names. Nobody else notices.

use quinn::{Connection, ReadError, ReadToEndError, RecvStream, SendStream};

use crate::http3::closed_with;
use crate::support::{Http3, MIB, Server, Setup, block_on, connect_quic, wait_until};

/// GET https://a/ in a HEADERS frame.
const GET: &[u8] = b"\x01\x08\x00\x00\xd1\xd7\xc1\x50\x01a";

fn start() -> Server {
    Setup::new()
        .tls()
        .file("index.html", "hello")
        .args(["--header-timeout", "3s", "--access-log", "-"])
        .start()
}

fn connect(server: &Server) -> Connection {
    connect_quic(server.tls_address(), "127.0.0.1", MIB).unwrap()
}

fn send(quic: &Connection, bytes: &[u8]) -> std::io::Result<(SendStream, RecvStream)> {
    block_on(async {
        let (mut sending, receiving) = quic.open_bi().await?;
        sending.write_all(bytes).await?;
        Ok((sending, receiving))
    })
}

/// The stream's bytes, or the code of its reset.
fn outcome(mut stream: RecvStream) -> Result<Vec<u8>, u64> {
    block_on(async { Ok(stream.read_to_end(MIB).await) }).unwrap().map_err(|error| match error {
        ReadToEndError::Read(ReadError::Reset(code)) => code.into(),
        other => panic!("{other}"),
    })
}

#[test]
fn a_malformed_or_unfinished_request_fails_alone() {
    let server = start();
    let quic = connect(&server);
    let (_unfinished, stalled) = send(&quic, &GET[..5]).unwrap();
    for (bytes, code) in [
        (&b"\x01\x04\x00\x00\xd1\xd7"[..], 0x10e),
        (b"\x01\x80\x10\x00\x00", 0x107),
        (b"\x21\x00", 0x10d),
    ] {
        assert_eq!(outcome(send(&quic, bytes).unwrap().1), Err(code));
        assert!(outcome(send(&quic, GET).unwrap().1).unwrap().ends_with(b"hello"));
    }
    assert_eq!(outcome(stalled), Err(0x10d));
}

#[test]
fn a_head_over_32_kib_is_431() {
    let server = start();
    // GET's fields, and a cookie of 40,000 bytes.
    let head =
        [b"\x01\x80\x00\x9c\x4d", &GET[2..], b"\x55\x7f\xc1\xb7\x02", &[b'a'; 40_000]].concat();
    let quic = connect(&server);
    let answer = outcome(send(&quic, &head).unwrap().1).unwrap();
    assert!(answer.ends_with(b"431 Request Header Fields Too Large\n"));
}

#[test]
fn a_request_with_a_long_body_is_answered_and_asked_to_stop() {
    let server = start();
    let quic = connect(&server);
    let (sending, receiving) = send(&quic, &[GET, b"\x00\x80\x10\x00\x00"].concat()).unwrap();
    assert!(outcome(receiving).unwrap().ends_with(b"hello"));
    assert_eq!(block_on(async { Ok(sending.stopped().await?) }).unwrap(), Some(0x100u32.into()));
}

#[test]
fn floods_and_broken_frames_end_their_own_connection() {
    let server = start();
    let bystander = Http3::connect(server.tls_address()).unwrap();
    let control = |frame: &[u8]| [&b"\x00\x04\x00"[..], &frame.repeat(200_000)].concat();
    for (is_request, bytes, code) in [
        (true, b"\x00\x00".to_vec(), 0x105),
        (true, b"\x01\x03\x00\x00\x80".to_vec(), 0x200),
        (true, b"\x21\x00".repeat(200_000), 0x107),
        (true, [GET, &b"\x00\x00".repeat(200_000)].concat(), 0x107),
        (false, b"\x00\x07\x01\x00".to_vec(), 0x10a),
        (false, control(b"\x21\x00"), 0x107),
        (false, control(b"\x80\x0f\x07\x00\x04\x00u=1"), 0x107),
    ] {
        let quic = connect(&server);
        let _streams = block_on(async {
            let (mut sending, receiving) = match is_request {
                true => {
                    quic.open_bi().await.map(|(sending, receiving)| (sending, Some(receiving)))?
                }
                false => (quic.open_uni().await?, None),
            };
            sending.write_all(&bytes).await.ok();
            Ok((sending, receiving))
        });
        assert_eq!(closed_with(&quic), code, "{:?}", &bytes[..2]);
        bystander.get("/").serves("hello");
    }
}

#[test]
fn a_client_that_cancels_many_requests_keeps_its_connection() {
    let server =
        Setup::new().tls().file("index.html", vec![0; 4 * MIB]).args(["--access-log", "-"]).start();
    let quic = connect(&server);
    for round in 1..=5 {
        let streams: Vec<_> = (0..100).map(|_| send(&quic, GET).unwrap()).collect();
        for (_, mut receiving) in streams {
            block_on(async { Ok(receiving.read(&mut [0]).await?) }).unwrap();
            receiving.stop(0x10cu32.into()).unwrap();
        }
        wait_until("their log lines", || server.stdout().lines().count() == 100 * round);
    }
    assert_eq!(quic.close_reason(), None);
}
