//! HTTP/3 needs no set-up, and keeps the limits and the endings that TCP has.

use std::io::Read;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use quinn::ConnectionError;

use crate::kit::{lines_with, spare_address, wait_for_metric};
use crate::support::{
    Client, Http3, KIB, MIB, Process, Protocol, Request, Setup, block_on, connect_quic, is_cut,
    noise, tls, wait_until,
};

fn site() -> Setup {
    Setup::new().tls().file("a", "a")
}

/// The application's error code with which the server closes.
pub fn closed_with(quic: &quinn::Connection) -> u64 {
    match block_on(async { Ok(quic.closed().await) }).unwrap() {
        ConnectionError::ApplicationClosed(close) => close.error_code.into(),
        other => panic!("{other}"),
    }
}

#[test]
fn alt_svc_names_the_port_that_the_client_used() {
    let server = site().start();
    for protocol in [Protocol::Http1Tls, Protocol::Http2Tls] {
        let mut client = server.client(protocol);
        for (target, host, value) in [
            ("/a", "localhost", "h3=\":443\""),
            ("/a", "localhost:8443", "h3=\":8443\""),
            ("/none", "[::1]:65535", "h3=\":65535\""),
        ] {
            client.send(&Request::get(target).host(host)).has_header("alt-svc", value);
        }
    }
    for protocol in [Protocol::Http1, Protocol::Http2, Protocol::Http3] {
        server.client(protocol).get("/a").serves("a").lacks_header("alt-svc");
    }
}

#[test]
fn a_header_rule_replaces_or_removes_alt_svc() {
    let server = site().config("[[headers]]\nmatch = '/a'\nset = { Alt-Svc = 'clear' }").start();
    server.client(Protocol::Http2Tls).get("/a").has_header("alt-svc", "clear");
    server.client(Protocol::Http2Tls).get("/b").has_header("alt-svc", "h3=\":443\"");
    let server = site().args(["--header", "Alt-Svc:"]).start();
    server.client(Protocol::Http1Tls).get("/a").lacks_header("alt-svc");
}

#[test]
fn off_leaves_the_udp_port_alone() {
    let address = spare_address();
    let flags = ["--tls-self-signed", "--listen", &address.to_string(), "--http3", "off"];
    let server = Setup::new().file("a", "a").args(flags).start();
    server.client(Protocol::Http2Tls).get("/a").serves("a").lacks_header("alt-svc");
    UdpSocket::bind(address).unwrap();
}

#[test]
fn a_taken_udp_port_is_reported_once_and_tcp_serves() {
    let address = spare_address();
    let _taken = UdpSocket::bind(address).unwrap();
    let server = Setup::new()
        .file("a", "a")
        .args(["--tls-self-signed", "--listen", &address.to_string()])
        .start();
    server.client(Protocol::Http2Tls).get("/a").serves("a").lacks_header("alt-svc");
    assert_eq!(lines_with(&server, "HTTP/3 is off"), 1);
}

#[test]
fn inherited_sockets_give_http3_only_with_a_datagram_socket() {
    for has_udp in [true, false] {
        let address = spare_address();
        let script = format!(
            "exec 3<&0 4<&1 <&- >&2; LISTEN_PID=$$ LISTEN_FDS={} exec \"$0\" \"$@\"",
            if has_udp { 2 } else { 1 }
        );
        let setup =
            Setup::new().file("a", "a").args(["--tls-self-signed"]).prefix(["sh", "-c", &script]);
        let command = &mut setup.command();
        command.stdin(OwnedFd::from(std::net::TcpListener::bind(address).unwrap()));
        command.stdout(if has_udp {
            OwnedFd::from(UdpSocket::bind(address).unwrap()).into()
        } else {
            Stdio::null()
        });
        let server = Process::spawn_with_own_input_and_output(command);
        server.wait_for_lines("serving /", 1);
        let reply = Client::new(address, Protocol::Http2Tls).get("/a");
        assert_eq!(reply.serves("a").header("alt-svc").is_some(), has_udp);
        assert_eq!(server.stderr().matches("ListenDatagram=").count(), usize::from(!has_udp));
        if has_udp {
            Client::new(address, Protocol::Http3).get("/a").serves("a");
        }
    }
}

#[test]
fn the_certificate_follows_the_name_and_its_file_and_another_sites_host_gets_421() {
    let setup = site().config(
        "[[site]]\nhosts = ['b.test']\nroot = 'root'\ntls-cert = 'b.pem'\ntls-key = 'b.key'",
    );
    let renew = || {
        let identity = tls::Identity::new(&["b.test"]);
        setup.home.replace("b.key", identity.key_pem).replace("b.pem", identity.certificate_pem);
        identity.certificate_der
    };
    let (first, server) = (renew(), setup.start());
    let shown = |name| {
        let chain = connect_quic(server.tls_address(), name, MIB).unwrap().peer_identity().unwrap();
        chain.downcast::<Vec<rustls::pki_types::CertificateDer>>().unwrap()[0].to_vec()
    };
    assert!(shown("b.test") == first && shown("localhost") != first);
    let second = renew();
    wait_until("the new certificate", || shown("b.test") == second);
    server.client(Protocol::Http3).send(&Request::get("/a").host("b.test")).has_status(421);
}

#[test]
fn connections_count_against_both_limits_together_with_tcp() {
    let server = site().admin().args(["--max-connections-per-ip", "2", "--loops", "3"]).start();
    let (mut tcp, quic) =
        (server.client(Protocol::Http1), Http3::connect(server.tls_address()).unwrap());
    tcp.get("/a").serves("a");
    quic.get("/a").serves("a");
    assert!(Http3::connect(server.tls_address()).is_err());
    server.get("/a").has_status(429);
    drop(quic);
    wait_for_metric(&server, "connections", |open| open == 1.0);
    server.client(Protocol::Http3).get("/a").serves("a");

    let server = site().file("big", noise(1, 4 * MIB)).args(["--max-connections", "1"]).start();
    let busy = Http3::connect(server.tls_address()).unwrap();
    let download = busy.open(&Request::get("/big")).unwrap();
    assert!(Http3::connect(server.tls_address()).is_err());
    download.finish().unwrap().serves(noise(1, 4 * MIB));
    wait_until("the idle one to make room", || Http3::connect(server.tls_address()).is_ok());
    assert_eq!(closed_with(&busy.quic), 0x100);
}

#[test]
fn idle_and_silent_connections_are_closed_without_an_error() {
    let server = site().args(["--idle-timeout", "300ms", "--header-timeout", "2s"]).start();
    let silent = connect_quic(server.tls_address(), "localhost", MIB).unwrap();
    let idle = Http3::connect(server.tls_address()).unwrap();
    idle.get("/a").serves("a");
    assert_eq!([closed_with(&idle.quic), closed_with(&silent)], [0x100; 2]);
}

#[test]
fn a_stream_with_no_window_holds_up_no_other_and_is_reset_at_the_send_timeout() {
    let server = site()
        .file("big", noise(1, 4 * MIB))
        .args(["--send-timeout", "1s", "--access-log", "-"])
        .start();
    let client = Http3::connect(server.tls_address()).unwrap();
    let stalled = client.open(&Request::get("/big")).unwrap();
    client.get("/big").serves(noise(1, 4 * MIB));
    wait_until("the reset", || server.stdout().lines().count() == 2);
    assert!(stalled.finish().is_err_and(|error| is_cut(&error)));
    client.get("/a").serves("a");
}

#[test]
fn a_window_smaller_than_a_head_still_gets_everything() {
    let server = site().file("b", noise(1, 3 * KIB)).start();
    let client = Http3::over(connect_quic(server.tls_address(), "localhost", 40).unwrap()).unwrap();
    client.get("/b").serves(noise(1, 3 * KIB));
    client
        .open(&Request::head("/b"))
        .unwrap()
        .finish()
        .unwrap()
        .has_header("content-length", "3072");
}

#[test]
fn an_urgent_response_overtakes_those_under_way() {
    let setup = site().file("photo", noise(1, MIB)).file("script", noise(2, 200 * KIB));
    let server = setup.args(["--limit-rate", "400KiB", "--access-log", "-"]).start();
    let client = Http3::connect(server.tls_address()).unwrap();
    let photo = Request::get("/photo").header("priority", "u=4, i");
    let photos: Vec<_> = (0..20).map(|_| client.open(&photo).unwrap()).collect();
    let script = client.open(&Request::get("/script").header("priority", "u=1")).unwrap();
    script.finish().unwrap().serves(noise(2, 200 * KIB));
    // In turns, each photo would have had as much as the script.
    drop((photos, client));
    wait_until("the log", || server.stdout().lines().count() == 21);
    let log = server.stdout();
    let sent =
        log.lines().skip(1).map(|line| line.split(' ').nth(9).unwrap().parse::<usize>().unwrap());
    assert!(sent.sum::<usize>() < 20 * 100 * KIB, "{log}");
}

#[test]
fn a_drain_sends_goaway_and_finishes_the_downloads_on_every_loop() {
    let content = noise(1, 4 * MIB);
    let mut server = site().file("big", &content).args(["--loops", "3"]).start();
    let clients: Vec<_> = (0..4).map(|_| Http3::connect(server.tls_address()).unwrap()).collect();
    let downloads: Vec<_> =
        clients.iter().map(|it| it.open(&Request::get("/big")).unwrap()).collect();
    server.signal("TERM");
    server.wait_for_line("draining");
    wait_until("the GOAWAY", || clients[0].open(&Request::get("/a")).is_err());
    for mut download in downloads {
        let mut body = Vec::new();
        download.read_to_end(&mut body).unwrap();
        assert!(body == content);
    }
    server.wait_for_exit().succeeded();
    assert!(clients.iter().all(|client| closed_with(&client.quic) == 0x100));
}
