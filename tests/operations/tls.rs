//! The TLS listener: versions, resumption, redirects to it, and clients that do not speak it well.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};

use crate::kit::{dial, during, session, timed_out, trickle_until_cut, trusting};
use crate::support::{Client, Connection, Protocol, Request, Server, Setup, tls, wait_until};

/// Fetches `/a` over HTTP/1.1 up to the server's `close_notify`, and returns the session.
fn fetch(server: &Server, config: &Arc<ClientConfig>) -> ClientConnection {
    let mut stream = StreamOwned::new(session(config.clone()), dial(server.tls_address()));
    let request = Request::get("/a").header("Connection", "close");
    stream.write_all(request.to_http1().as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("\r\n\r\na"), "{reply}");
    stream.conn
}

#[test]
fn both_versions_work_and_resume_on_any_loop() {
    let server = Setup::new().file("a", "a").tls().args(["--loops", "2"]).start();
    let root = CertificateDer::from_pem_slice(&server.home.read("cert.pem")).unwrap();
    for version in [&TLS12, &TLS13] {
        let config = trusting(root.clone(), version);
        let first = fetch(&server, &config);
        assert_eq!(first.protocol_version(), Some(version.version));
        assert_ne!(first.handshake_kind(), Some(HandshakeKind::Resumed));
        for _ in 0..6 {
            assert_eq!(fetch(&server, &config).handshake_kind(), Some(HandshakeKind::Resumed));
        }
    }
}

#[test]
fn alpn_prefers_http2_and_is_not_required() {
    let server = Setup::new().file("a", "a").tls().start();
    assert_eq!(fetch(&server, &tls::client_config(&[])).alpn_protocol(), None);
    let only_http1 = fetch(&server, &tls::client_config(&["http/1.1"]));
    assert_eq!(only_http1.alpn_protocol(), Some(&b"http/1.1"[..]));

    let mut session = session(tls::client_config(&["http/1.1", "h2"]));
    session.complete_io(&mut dial(server.tls_address())).unwrap();
    assert_eq!(session.alpn_protocol(), Some(&b"h2"[..]));
}

#[test]
fn self_signed_needs_no_files_and_names_this_machine() {
    let server = Setup::new().file("a", "a").args(["--tls-self-signed"]).start();
    server.client(Protocol::Http2Tls).get("/a").serves("a");
    let certificate = CertificateDer::from(server.connect_tls().certificate().to_vec());
    let parsed = rustls::server::ParsedCertificate::try_from(&certificate).unwrap();
    for name in ["localhost", "127.0.0.1"] {
        rustls::client::verify_server_name(&parsed, &name.try_into().unwrap()).unwrap();
    }
    assert_eq!(std::fs::read_dir(server.home.path()).unwrap().count(), 1, "it wrote a file");
}

#[test]
fn redirect_listener_serves_only_acme_challenges() {
    let server = Setup::new()
        .file("secret", "secret")
        .file(".well-known/acme-challenge/token", "proof")
        .file(".well-known/other", "other")
        .args(["--tls-self-signed", "--redirect-http", "127.0.0.1:0"])
        .start();
    let port = server.tls_address().port();
    // What is cached for HTTPS must not leak to the other listener.
    server.client(Protocol::Http1Tls).get("/secret").serves("secret");
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut client = Client::new(server.announced("redirecting on http://"), protocol);
        let bound = |name| format!("{name}:{port}");
        for (host, authority) in [
            ("a.test", "a.test".into()),
            ("a.test:80", bound("a.test")),
            ("[::1]:80", bound("[::1]")),
        ] {
            for target in ["/secret", "/a%20b/?x=%0d&y", "/.well-known/other"] {
                client
                    .send(&Request::get(target).host(host))
                    .has_status_in(&[301, 308])
                    .has_header("location", &format!("https://{authority}{target}"));
            }
        }
        client.get("/.well-known/acme-challenge/token").serves("proof");
        client.get("/.well-known/acme-challenge/missing").has_status(404);
        for climb in ["../../secret", "%2e%2e/%2e%2e/secret", "..%2f..%2fsecret"] {
            let reply = client.get(&format!("/.well-known/acme-challenge/{climb}"));
            reply.has_status_in(&[301, 308, 400, 404]);
        }
    }
}

#[test]
fn acme_tokens_pass_rules_for_the_whole_site_but_links_among_them_do_not() {
    let password = "[[auth]]\nhtpasswd = 'users'\n";
    let catch_all = "[[redirect]]\nfrom = '/*'\nto = 'https://b.test/$1'\n";
    for rules in [password.to_owned(), [password, catch_all].concat()] {
        let setup = Setup::new()
            .file("secret", "secret")
            .file(".well-known/acme-challenge/token", "proof")
            .args(["--tls-self-signed", "--redirect-http", "127.0.0.1:0"]);
        setup.home.write("users", format!("a:{}\n", bcrypt::hash("b", 4).unwrap()));
        setup.root.link(".well-known/acme-challenge/link", "../../secret");
        let server = setup.config(&rules).start();
        let mut client = Client::new(server.announced("redirecting on http://"), Protocol::Http1);
        client.get("/.well-known/acme-challenge/token").serves("proof");
        let link = Request::get("/.well-known/acme-challenge/link");
        for request in [link.clone(), link.header("Authorization", "Basic YTpi")] {
            client.send(&request).has_status(403).lacks_header("www-authenticate");
        }
    }
}

#[test]
fn hsts_is_sent_when_set_and_only_over_tls() {
    const HSTS: &str = "strict-transport-security";
    let setup = Setup::new().file("a", "a").tls();
    setup.start().client(Protocol::Http1Tls).get("/a").lacks_header(HSTS);
    let server = setup.args(["--hsts", "2h"]).start();
    for protocol in Protocol::ALL.repeat(2) {
        for target in ["/a", "/missing"] {
            let reply = server.client(protocol).get(target);
            assert_eq!(
                reply.header(HSTS),
                protocol.is_tls().then_some("max-age=7200"),
                "{reply:?}"
            );
        }
    }
}

#[test]
fn hsts_that_a_header_setting_repeats_is_sent_once() {
    const HSTS: &str = "strict-transport-security";
    let site = || Setup::new().file("a", "a").file("dir/a", "a").tls().args(["--hsts", "2h"]);
    let rule = format!("[[headers]]\nmatch = '/**'\nset = {{ {HSTS} = 'max-age=60' }}");
    for setup in [site().args(["--header", &format!("{HSTS}: max-age=60")]), site().config(&rule)] {
        let server = setup.start();
        for protocol in [Protocol::Http1Tls, Protocol::Http2Tls].repeat(2) {
            for target in ["/a", "/dir", "/missing"] {
                assert!(server.client(protocol).get(target).required(HSTS).starts_with("max-age="));
            }
        }
    }
}

#[test]
fn plain_http_on_the_tls_port_gets_a_readable_400() {
    let server = Setup::new().tls().start();
    let mut connection = Connection::plain(server.tls_address()).unwrap();
    let reply = connection.send(Request::get("/").to_http1()).reply();
    assert!(reply.has_status(400).text().to_lowercase().contains("https"), "{reply:?}");
    connection.expect_close();
}

#[test]
fn stalled_handshakes_time_out() {
    let server = Setup::new().tls().args(["--header-timeout", "1s"]).start();
    let mut mute = dial(server.tls_address());
    let mut half_done = dial(server.tls_address());
    session(tls::client_config(&[])).write_tls(&mut half_done).unwrap();

    let mut trickling = dial(server.tls_address());
    let handshake_record_of_4096_bytes = [22, 3, 1, 16, 0];
    trickling.write_all(&handshake_record_of_4096_bytes).unwrap();
    trickle_until_cut(&trickling, 1);
    mute.read_to_end(&mut vec![]).unwrap();
    assert!(half_done.read_to_end(&mut vec![]).unwrap() > 0);
}

#[test]
fn broken_records_end_only_their_own_connection() {
    let server = Setup::new().file("a", "a").tls().start();
    let mut bystander = server.client(Protocol::Http1Tls);
    bystander.get("/a").serves("a");
    let mut broken = server.connect_tls();
    broken.socket().write_all(&[[23, 3, 3, 0, 32].as_slice(), &[0; 32]].concat()).unwrap();
    assert!(broken.try_reply().is_err_and(|error| !timed_out(&error)));
    bystander.get("/a").serves("a");
}

#[test]
fn established_connections_are_served_during_a_burst_of_handshakes() {
    let server = Setup::new().file("a", "a").tls().start();
    let mut established = server.client(Protocol::Http2Tls);
    established.get("/a").serves("a");
    let handshakes = AtomicUsize::new(0);
    during(
        8,
        |_, running| {
            while running() {
                server.connect_tls();
                handshakes.fetch_add(1, Ordering::Relaxed);
            }
        },
        || {
            wait_until("500 handshakes", || {
                established.get("/a").serves("a");
                handshakes.load(Ordering::Relaxed) > 500
            });
        },
    );
}
