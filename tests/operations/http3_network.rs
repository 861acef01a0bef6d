//! QUIC on a bad network, and datagrams that belong to no client.

use std::io::Read;
use std::net::UdpSocket;
use std::time::Duration;

use crate::kit::relay::Relay;
use crate::kit::wait_for_metric;
use crate::support::{
    Http3, KIB, MIB, Request, Server, Setup, connect_quic, noise, tls, wait_for, wait_until,
};

#[test]
fn a_download_survives_loss_reordering_and_new_ports_on_any_loop() {
    let content = noise(1, 3 * MIB);
    let server = Setup::new().tls().file("big", &content).args(["--loops", "4"]).start();
    for _ in 0..4 {
        let relay = Relay::to(server.tls_address());
        relay.with(|it| (it.loss, it.reordering) = (0.02, 0.05));
        let client = Http3::connect(relay.address).unwrap();
        let (mut download, mut body) = (client.open(&Request::get("/big")).unwrap(), Vec::new());
        for _ in 0..2 {
            (&mut download).take(512 * KIB as u64).read_to_end(&mut body).unwrap();
            relay.change_port();
        }
        download.read_to_end(&mut body).unwrap();
        assert!(body == content);
    }
}

#[test]
fn a_wildcard_listener_answers_from_the_address_that_was_asked() {
    let server =
        Setup::new().file("a", "a").args(["--tls-self-signed", "--listen", "0.0.0.0:0"]).start();
    // The client takes packets from no other address.
    let address = ([127, 0, 0, 77], server.tls_address().port()).into();
    Http3::connect(address).unwrap().get("/a").serves("a");
}

/// Lets a new client's first datagram through, and none of the answers.
fn forged_client(server: &Server) -> Relay {
    let relay = Relay::to(server.tls_address());
    relay.with(|it| (it.is_one_way, it.client_quota) = (true, Some(1)));
    let address = relay.address;
    std::thread::spawn(move || connect_quic(address, "localhost", MIB).ok());
    wait_until("an answer", || relay.with(|it| !it.from_server.is_empty()));
    relay
}

#[test]
fn an_address_that_is_not_proved_gets_three_times_what_it_sent_at_most() {
    // Chains of several lengths, so that some datagram would cross the limit.
    for count in [20, 110, 140, 170, 400] {
        let names: Vec<_> = (0..count).map(|n| format!("host-{n}.example.com")).collect();
        let identity = tls::Identity::new(&names.iter().map(String::as_str).collect::<Vec<_>>());
        let setup = Setup::new().tls().file("a", "a").admin().args(["--header-timeout", "1500ms"]);
        setup.home.write("cert.pem", identity.certificate_pem).write("key.pem", identity.key_pem);
        let server = setup.start();
        let relay = forged_client(&server);
        wait_for_metric(&server, "connections", |open| open == 0.0);
        let [sent, got] =
            relay.with(|it| [&it.from_client, &it.from_server].map(|it| it.concat().len()));
        assert!(got > 1000 && got <= 3 * sent, "{got} for {sent}");
        Http3::connect(server.tls_address()).unwrap().get("/a").serves("a");
    }
}

#[test]
fn retry_starts_when_many_handshakes_are_pending() {
    let server =
        Setup::new().tls().file("a", "a").admin().args(["--header-timeout", "10m"]).start();
    let is_retry = |relay: &Relay| relay.with(|it| it.from_server[0][0] & 0xb0 == 0xb0);
    let retried: Vec<_> = (0..80).map(|_| is_retry(&forged_client(&server))).collect();
    assert_eq!(retried, [[false].repeat(64), [true].repeat(16)].concat());
    assert_eq!(server.metric("connections"), 64.0);
    Http3::connect(server.tls_address()).unwrap().get("/a").serves("a");
}

#[test]
fn stray_datagrams_get_no_state_and_no_longer_answer() {
    let server = Setup::new().tls().file("a", "a").admin().start();
    let first = wait_for("a first packet", || {
        forged_client(&server).with(|it| it.from_client.first().cloned())
    });
    let (before, mut random) =
        (server.metric(r#"loop_connections_total{loop="0"}"#), fastrand::Rng::with_seed(2));
    for round in 0..600 {
        let mut bytes = vec![0; random.usize(..1400)];
        random.fill(&mut bytes);
        if round % 2 == 0 {
            // A first packet for another connection, which fails to decrypt.
            bytes.clone_from(&first);
            random.fill(&mut bytes[6..14]);
        }
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        socket.send_to(&bytes, server.tls_address()).unwrap();
        assert!(socket.recv(&mut [0; 2048]).ok().is_none_or(|length| length < bytes.len()));
    }
    Http3::connect(server.tls_address()).unwrap().get("/a").serves("a");
    assert_eq!(server.metric(r#"loop_connections_total{loop="0"}"#), before + 1.0);
}

#[test]
fn a_client_that_goes_silent_during_a_download_is_dropped_at_the_send_timeout() {
    let setup = Setup::new().tls().admin().file("big", noise(1, 20 * MIB));
    let server = setup.args(["--send-timeout", "1s", "--access-log", "-"]).start();
    let relay = Relay::to(server.tls_address());
    let client = Http3::over(connect_quic(relay.address, "localhost", 64 * MIB).unwrap()).unwrap();
    let _download = client.open(&Request::get("/big")).unwrap();
    relay.with(|it| it.loss = 1.0);
    wait_for_metric(&server, "connections", |open| open == 0.0);
    wait_until("the log line", || server.stdout().contains("\"GET /big HTTP/3.0\" 200 "));
    assert!(!server.stdout().contains(&(20 * MIB).to_string()));
}
