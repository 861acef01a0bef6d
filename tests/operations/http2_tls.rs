//! What TLS means for HTTP/2: which sites a connection may ask for, and which clients can connect.

use std::io::{Read, Write};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, NamedGroup, RootCertStore, StreamOwned};

use crate::http2::completes;
use crate::kit::frames::{Frames, LARGEST_WINDOW};
use crate::kit::{dial, session};
use crate::support::tls::Identity;
use crate::support::{Connection, Request, Setup};

/// A browser reuses a connection for any name in its certificate (RFC 9113 §9.1.1), and retries after a 421.
#[test]
fn site_that_the_connections_certificate_does_not_cover_is_421() {
    let site = |name: &str, pair: &str| {
        format!(
            "[[site]]\nhosts = ['{name}.test']\nroot = '{name}'\n\
             tls-cert = '{pair}.cert'\ntls-key = '{pair}.key'\n"
        )
    };
    let sites = [site("one", "shared"), site("two", "shared"), site("other", "own")];
    let setup = Setup::new().tls().config(&sites.concat());
    for (pair, names) in [("shared", &["one.test", "two.test"][..]), ("own", &["other.test"])] {
        let identity = Identity::new(names);
        setup.home.write(format!("{pair}.cert"), identity.certificate_pem);
        setup.home.write(format!("{pair}.key"), identity.key_pem);
    }
    setup.home.write("one/a", "one").write("two/a", "two").write("other/a", "other");
    let server = setup.start();
    let connect = |name| {
        Frames::over(Connection::tls(server.tls_address(), name, &["h2"]).unwrap(), LARGEST_WINDOW)
    };
    let get = |client: &mut Frames, authority| {
        client.authority = authority;
        client.get("/a")
    };

    let mut client = connect("other.test");
    let stream = get(&mut client, "other.test");
    completes(&mut client, stream, "other");

    let mut client = connect("one.test");
    let stream = get(&mut client, "other.test");
    assert_eq!(client.finish(stream).status, Some(421));
    for (authority, body) in [("one.test", "one"), ("TWO.test:443", "two")] {
        let stream = get(&mut client, authority);
        completes(&mut client, stream, body);
    }
}

#[test]
fn client_that_offers_only_p384_is_served() {
    // TLS 1.2 wants the certificate's curve to be among those offered.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let certificate =
        rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap().self_signed(&key).unwrap();
    let setup = Setup::new().file("a", "a").tls();
    setup.home.write("cert.pem", certificate.pem()).write("key.pem", key.serialize_pem());
    let server = setup.start();
    for version in [&TLS12, &TLS13] {
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        let provider = CryptoProvider {
            kx_groups: vec![aws_lc_rs::kx_group::SECP384R1],
            ..aws_lc_rs::default_provider()
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&[version]);
        let config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
        let mut stream = StreamOwned::new(session(Arc::new(config)), dial(server.tls_address()));
        let request = Request::get("/a").header("Connection", "close");
        stream.write_all(request.to_http1().as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        assert_eq!(
            stream.conn.negotiated_key_exchange_group().unwrap().name(),
            NamedGroup::secp384r1
        );
    }
}
