//! Behind a proxy or a port mapping, and each site's own log.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::kit::{dial, dial_from, spare_address, tool};
use crate::support::{Client, Connection, Process, Protocol, Request, Setup, is_root, wait_until};

fn site() -> Setup {
    Setup::new().file("a", "a").args(["--access-log", "-"])
}

fn ask(mut connection: Connection) -> std::io::Result<u16> {
    connection.write_all(Request::get("/a").to_http1().as_bytes())?;
    connection.flush()?;
    Ok(connection.try_reply()?.status)
}

#[test]
fn forwarded_fields_count_with_a_port_and_only_from_a_trusted_proxy() {
    for is_trusted in [true, false] {
        let setup = site().tls().args([
            "--hsts",
            "1y includesubdomains; preload",
            "--redirect-http",
            "127.0.0.1:0",
        ]);
        let mut server = setup
            .args(["--trusted-proxies", if is_trusted { "127.0.0.1" } else { "10.0.0.1" }])
            .start();
        let mut client = Client::new(server.announced("redirecting on http://"), Protocol::Http1);
        for hop in ["203.0.113.7:5123", "[2001:db8::1]:5123", "[2001:db8::1]"] {
            let reply = client.send(
                &Request::get("/a")
                    .header("X-Forwarded-For", hop)
                    .header("X-Forwarded-Proto", "https"),
            );
            let hsts = is_trusted.then_some("max-age=31557600; includeSubDomains; preload");
            assert_eq!(
                (reply.status, reply.header("strict-transport-security")),
                (if is_trusted { 200 } else { 301 }, hsts)
            );
        }
        let log = server.stop().stdout;
        let logged: Vec<_> = log.lines().map(|line| line.split(' ').next().unwrap()).collect();
        assert_eq!(
            logged,
            if is_trusted {
                ["203.0.113.7", "2001:db8::1", "2001:db8::1"]
            } else {
                ["127.0.0.1"; 3]
            }
        );
    }
    assert!(!site().run(&["--hsts", "1d preload"]).says("preload list").status.success());
}

#[test]
fn a_redirect_names_the_public_port() {
    let server =
        site().tls().args(["--redirect-http", "127.0.0.1:0", "--public-port", "8443"]).start();
    let mut client = Client::new(server.announced("redirecting on http://"), Protocol::Http1);
    client.get("/a").has_header("location", "https://localhost:8443/a");
}

#[test]
fn a_proxy_header_comes_before_tls_counts_its_client_and_is_taken_from_nobody_else() {
    let setup = site().tls().args(["--proxy-protocol", "--trusted-proxies", "127.0.0.1"]);
    let mut server = setup
        .args(["--max-connections-per-ip", "1", "--deny", "203.0.113.9", "--header-timeout", "2s"])
        .start();
    let announce = |mut socket: TcpStream, client: &str| {
        let header = format!("PROXY TCP4 {client} 127.0.0.1 5123 80\r\n");
        header.bytes().for_each(|byte| drop(socket.write_all(&[byte])));
        socket
    };
    let plain = |client| Connection::plain_over(announce(dial(server.address()), client)).unwrap();
    let held = Connection::tls_over(
        announce(dial(server.tls_address()), "203.0.113.7"),
        "localhost",
        &["http/1.1"],
    )
    .unwrap();
    assert!(ask(plain("203.0.113.7")).is_err(), "that address has its one connection");
    assert_eq!([ask(held).unwrap(), ask(plain("203.0.113.9")).unwrap()], [200, 403]);
    assert!(ask(server.connect()).is_err(), "a trusted peer must send the header");
    server.connect().send("PROXY ").expect_close();

    let stranger = |last| dial_from(Ipv4Addr::new(127, 0, 0, last), server.address()).unwrap();
    assert_eq!(ask(Connection::plain_over(stranger(2)).unwrap()).unwrap(), 200);
    assert!(
        !ask(Connection::plain_over(announce(stranger(3), "203.0.113.8")).unwrap())
            .is_ok_and(|status| status != 400)
    );
    UdpSocket::bind(server.tls_address()).unwrap();
    let log = server.stop().stdout;
    assert!(
        log.starts_with("203.0.113.7 ")
            && log.contains("\n127.0.0.2 ")
            && !log.contains("203.0.113.8"),
        "{log}"
    );
    assert!(!site().run(&["--proxy-protocol"]).says("trusted-proxies").status.success());
}

#[test]
#[ignore = "needs haproxy"]
fn haproxy_passes_on_the_clients_address_in_both_versions() {
    for option in ["send-proxy", "send-proxy-v2"] {
        let setup = site().tls().args([
            "--proxy-protocol",
            "--trusted-proxies",
            "127.0.0.1",
            "--deny",
            "127.0.0.9",
        ]);
        let (mut server, front) = (setup.start(), spare_address());
        let config = format!(
            "listen all\n mode tcp\n timeout client 30s\n timeout server 30s\n timeout connect 30s\n bind {front}\n \
            server one {} {option} check\n",
            server.tls_address()
        );
        setup.home.write("haproxy.cfg", config);
        let _haproxy =
            Process::spawn(Command::new("haproxy").args(["-f", &setup.home.arg("haproxy.cfg")]));
        wait_until("HAProxy to listen", || TcpStream::connect(front).is_ok());
        for (last, status) in [(8, 200), (9, 403)] {
            let socket = dial_from(Ipv4Addr::new(127, 0, 0, last), front).unwrap();
            assert_eq!(
                ask(Connection::tls_over(socket, "localhost", &["http/1.1"]).unwrap()).unwrap(),
                status
            );
        }
        let finished = server.stop();
        assert!(
            finished.stdout.starts_with("127.0.0.8 ") && finished.stdout.contains("\n127.0.0.9 ")
        );
        assert!(!finished.stderr.contains("no PROXY header"));
    }
}

#[test]
fn a_unix_socket_has_its_user_and_its_mode() {
    let setup = site().unprivileged().args(["--listen", "unix:site.sock", "--socket-mode", "660"]);
    let _server = setup.start();
    let metadata = setup.home.join("site.sock").metadata().unwrap();
    assert!(
        metadata.mode() & 0o777 == 0o660
            && (!is_root() || metadata.uid() != 0 && metadata.gid() != 0)
    );
}

#[test]
fn each_site_has_its_own_log_which_is_rotated_and_not_served() {
    let sites = "[[site]]\nhosts = ['b']\naccess-log = 'root/b.log'\n[[site]]\nhosts = ['quiet']\naccess-log = 'off'";
    let mut server = site().config(sites).start();
    let mut client = server.client(Protocol::Http1);
    for host in ["a", "b", "quiet"] {
        client.send(&Request::get(&format!("/b.log?{host}")).host(host)).has_status(404);
    }
    wait_until("the site's line", || !server.root.read("b.log").is_empty());
    server.root.rename("b.log", "b.log.1");
    server.signal("USR1");
    server.wait_for_lines("reopened", 2);
    client.send(&Request::get("/a?later").host("b"));
    let logs =
        [server.stop().stdout.into_bytes(), server.root.read("b.log.1"), server.root.read("b.log")];
    for (log, query) in
        logs.map(|it| String::from_utf8(it).unwrap()).iter().zip(["?a ", "?b ", "?later "])
    {
        assert!(log.lines().count() == 1 && log.contains(query), "{log}");
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_version_1_certificate_is_refused_with_a_command_that_mends_it() {
    let setup = site().tls();
    tool(&setup, "openssl req -new -key key.pem -subj /CN=localhost -out request.pem");
    tool(&setup, "openssl x509 -req -in request.pem -signkey key.pem -out cert.pem");
    let refused = setup.run(&["check"]);
    tool(&setup, &refused.says("version 1").stderr[refused.stderr.find("openssl").unwrap()..]);
    setup.run(&["check"]).succeeded();
}

#[test]
fn a_self_signed_certificate_is_one_that_apples_systems_accept() {
    let server = site().args(["--tls-self-signed"]).start();
    let connection = server.connect_tls();
    let (_, certificate) = x509_parser::parse_x509_certificate(connection.certificate()).unwrap();
    let validity = certificate.validity();
    assert!(
        validity.is_valid()
            && validity.not_after.timestamp() - validity.not_before.timestamp() <= 825 * 86_400
    );
    assert!(certificate.extended_key_usage().unwrap().unwrap().value.server_auth);
}
