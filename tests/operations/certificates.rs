//! Which certificate a client gets: key types, PEM forms, SNI, and renewal without a signal.

use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::version::TLS13;

use crate::kit::{dial, during, lines_with, session, tool, trusting};
use crate::support::tls::Identity;
use crate::support::{Connection, Dir, Protocol, Request, Server, Setup, wait_until};

fn with_pair(certificate: &str, key: &str) -> Setup {
    Setup::new().file("a", "a").args(["--tls-cert", certificate, "--tls-key", key])
}

/// Puts a new pair in `dir`, and returns the certificate as clients will see it.
fn issue(dir: &Dir, name: &str) -> Vec<u8> {
    let identity = Identity::new(&[name]);
    dir.replace("cert.pem", identity.certificate_pem).replace("key.pem", identity.key_pem);
    identity.certificate_der
}

fn presented(server: &Server, name: &str) -> Vec<u8> {
    Connection::tls(server.tls_address(), name, &[]).unwrap().certificate().to_vec()
}

/// Two seconds are promised; the rest is for a busy machine.
#[track_caller]
fn soon_presents(server: &Server, name: &str, certificate: &[u8]) {
    let start = Instant::now();
    wait_until("the new certificate", || presented(server, name) == certificate);
    assert!(start.elapsed() < Duration::from_secs(4), "renewal took {:?}", start.elapsed());
}

#[test]
#[ignore = "needs openssl"]
fn keys_work_in_every_form_that_openssl_writes() {
    for (generate, label) in [
        ("genpkey -algorithm RSA -out key.pem", "BEGIN PRIVATE KEY"),
        ("genrsa -traditional -out key.pem 2048", "BEGIN RSA PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out key.pem", "BEGIN EC PARAMETERS"),
        ("ecparam -genkey -name secp384r1 -noout -out key.pem", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm EC -pkeyopt group:P-256 -out key.pem", "BEGIN PRIVATE KEY"),
        ("genpkey -algorithm ED25519 -text -out key.pem", "ED25519 Private-Key"),
    ] {
        let setup = with_pair("cert.pem", "key.pem");
        tool(&setup, &format!("openssl {generate}"));
        tool(&setup, "openssl req -x509 -key key.pem -subj /CN=localhost -text -out cert.pem");
        assert!(String::from_utf8_lossy(&setup.home.read("key.pem")).contains(label));
        let server = setup.start();
        server.client(Protocol::Http2Tls).get("/a").serves("a");
        tool(&setup, &format!("openssl s_client -tls1_2 -connect {}", server.tls_address()));
    }
}

#[test]
fn key_and_certificate_may_share_a_file_with_windows_line_ends() {
    let setup = with_pair("both.pem", "both.pem");
    let identity = Identity::new(&["localhost"]);
    let both = format!("{}{}", identity.key_pem, identity.certificate_pem);
    setup.home.write("both.pem", both.replace('\n', "\r\n"));
    assert_eq!(presented(&setup.start(), "localhost"), identity.certificate_der);
}

/// A server with the key of a leaf; the leaf and its intermediate in PEM; and the root.
fn with_chain() -> (Setup, [String; 2], CertificateDer<'static>) {
    let key = || KeyPair::generate().unwrap();
    let authority = |name| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
    };
    let root = CertifiedIssuer::self_signed(authority("root"), key()).unwrap();
    let middle = CertifiedIssuer::signed_by(authority("middle"), key(), &root).unwrap();
    let (leaf, leaf_key) = (CertificateParams::new(["localhost".to_owned()]).unwrap(), key());
    let chain = [leaf.signed_by(&leaf_key, &middle).unwrap().pem(), middle.pem()];
    let setup = with_pair("fullchain.pem", "privkey.pem");
    setup.home.write("privkey.pem", leaf_key.serialize_pem());
    (setup, chain, root.der().clone())
}

#[track_caller]
fn assert_sends_whole_chain(server: &Server, root: &CertificateDer) {
    let mut session = session(trusting(root.clone(), &TLS13));
    session.complete_io(&mut dial(server.tls_address())).unwrap();
    assert_eq!(session.peer_certificates().unwrap().len(), 2);
}

#[test]
fn whole_chain_is_sent() {
    let (setup, chain, root) = with_chain();
    setup.home.write("fullchain.pem", chain.concat());
    assert_sends_whole_chain(&setup.start(), &root);
}

#[test]
fn chain_of_files_that_were_joined_untidily_is_sent_whole_or_refused() {
    let (setup, chain, root) = with_chain();
    let [leaf, middle] = chain.each_ref().map(|pem| pem.trim_end());
    for joint in ["", "\u{feff}", "\n\u{feff}", "\r\n\u{feff}", " ", "\n  ", "\r"] {
        println!("joined by {joint:?}");
        setup.home.write("fullchain.pem", format!("{leaf}{joint}{middle}"));
        let checked = setup.run(&["check"]);
        if checked.status.success() {
            assert_sends_whole_chain(&setup.start(), &root);
        } else {
            checked.says("error: ").says("fullchain.pem");
            assert!(!setup.run(&[]).says("fullchain.pem").status.success());
        }
    }
}

#[test]
fn chain_whose_intermediate_is_cut_short_is_refused() {
    let (setup, [leaf, middle], _) = with_chain();
    for damaged in [&middle[..middle.len() / 2], &middle[middle.len() / 2..]] {
        setup.home.write("fullchain.pem", format!("{leaf}{damaged}"));
        assert!(!setup.run(&["check"]).says("fullchain.pem").status.success());
    }
}

#[test]
fn each_site_has_its_certificate_and_renews_it_alone() {
    let site = |host: &str, dir: &str| {
        format!(
            "[[site]]\nhosts = ['{host}']\nroot = '{dir}/www'\n\
             tls-cert = '{dir}/cert.pem'\ntls-key = '{dir}/key.pem'\n"
        )
    };
    let sites = site("one.test", "one") + &site("*.two.test", "two");
    let setup = with_pair("cert.pem", "key.pem").config(&sites);
    setup.home.write("one/www/a", "one").write("two/www/a", "two");
    let fallback = issue(&setup.home, "localhost");
    let one = issue(&setup.home.dir("one"), "one.test");
    let two = issue(&setup.home.dir("two"), "*.two.test");
    let server = setup.start();
    // A client that connects by address sends no name.
    for (name, certificate, body) in [
        ("one.test", &one, "one"),
        ("ONE.test", &one, "one"),
        ("www.two.test", &two, "two"),
        ("unknown.test", &fallback, "a"),
        ("127.0.0.1", &fallback, "a"),
    ] {
        let mut connection = Connection::tls(server.tls_address(), name, &[]).unwrap();
        assert!(connection.certificate() == certificate, "the wrong certificate for {name}");
        connection.send(Request::get("/a").host(name).to_http1()).reply().serves(body);
    }

    // A broken pair elsewhere must not hold the renewal up.
    server.home.write("one/key.pem", "broken");
    soon_presents(&server, "www.two.test", &issue(&server.home.dir("two"), "*.two.test"));
    assert_eq!(presented(&server, "one.test"), one);
}

#[test]
fn renewal_needs_no_signal_and_drops_no_connection() {
    let server = Setup::new().file("a", "a").tls().args(["--loops", "2"]).start();
    let mut clients = [Protocol::Http1Tls, Protocol::Http2Tls].map(|each| server.client(each));
    let mut use_connections = || {
        for client in &mut clients {
            client.get("/a").serves("a");
        }
    };
    use_connections();
    soon_presents(&server, "localhost", &issue(&server.home, "localhost"));
    use_connections();

    // In place, and with the times kept, as a sync tool may do it.
    let next = Identity::new(&["localhost"]);
    for (file, text) in [("cert.pem", &next.certificate_pem), ("key.pem", &next.key_pem)] {
        let modified = server.home.join(file).metadata().unwrap().modified().unwrap();
        server.home.write(file, text).set_modified(file, modified);
    }
    soon_presents(&server, "localhost", &next.certificate_der);
    use_connections();
    server.wait_for_lines("reloaded the certificate", 2);
}

#[test]
fn renewal_is_seen_behind_swapped_links() {
    let setup = with_pair("live/cert.pem", "live/key.pem");
    let live = setup.home.dir("live");
    let [first, second, third] = ["1", "2", "3"].map(|dir| issue(&live.dir(dir), "localhost"));
    live.link("..data", "1").link("cert.pem", "..data/cert.pem").link("key.pem", "..data/key.pem");
    let server = setup.start();
    assert_eq!(presented(&server, "localhost"), first);

    // Kubernetes swaps a directory's link, and certbot those of the files.
    live.link("..data", "2");
    soon_presents(&server, "localhost", &second);
    live.link("cert.pem", "3/cert.pem").link("key.pem", "3/key.pem");
    soon_presents(&server, "localhost", &third);
}

type Damage = fn(&Dir);

/// Ways to spoil a pair, each with the file that the message must name.
const DAMAGE: [(&str, Damage); 5] = [
    ("key.pem", |dir| _ = dir.replace("key.pem", Identity::new(&["other"]).key_pem)),
    ("key.pem", |dir| _ = dir.remove("key.pem")),
    ("key.pem", |dir| _ = dir.replace("key.pem", dir.read("cert.pem"))),
    ("cert.pem", |dir| _ = dir.replace("cert.pem", "")),
    ("cert.pem", |dir| _ = dir.replace("cert.pem", &dir.read("cert.pem")[..200])),
];

#[test]
fn broken_pair_is_a_clear_error_at_start() {
    for (file, damage) in DAMAGE {
        let setup = Setup::new().tls();
        damage(&setup.home);
        for args in [&[][..], &["check"]] {
            let finished = setup.run(args);
            assert_eq!(finished.says("error: ").says(file).status.code(), Some(1), "{finished:?}");
        }
    }
}

#[test]
fn broken_pair_is_logged_later_and_the_old_one_stays() {
    let check = |n: usize, _: &dyn Fn() -> bool| {
        let (file, damage) = DAMAGE[n];
        let server = Setup::new().tls().start();
        let old = presented(&server, "localhost");
        damage(&server.home);
        assert!(server.wait_for_line("cannot reload the certificate").contains(file));
        std::thread::sleep(Duration::from_millis(2500));
        assert_eq!(presented(&server, "localhost"), old);
        assert_eq!(lines_with(&server, "cannot reload the certificate"), 1);
        soon_presents(&server, "localhost", &issue(&server.home, "localhost"));
    };
    during(DAMAGE.len(), check, || ());
}
