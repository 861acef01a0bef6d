//! Automatic certificates, against Pebble.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use crate::kit::pebble::{BINDING_KEY, Pebble, certificate_of, fixed_address};
use crate::kit::{during, lines_with, wait_for_metric};
use crate::support::{Browser, Protocol, Setup, is_root, wait_until};

const EXPIRY: &str = r#"certificate_expiry_timestamp_seconds{name="localhost"}"#;

#[test]
#[ignore = "needs pebble"]
fn one_port_is_enough_whatever_the_address_rules_and_a_restart_orders_nothing() {
    let pebble = Pebble::new().start();
    let setup =
        pebble.client(pebble.tls).admin().unprivileged().args(["--acme-email", "a@example.com"]);
    // With --user, the way to the default state directory is shut.
    setup.home.dir("xdg").chmod(".", 0o700);
    let mut server = setup.clone().args(["--deny", "0.0.0.0/0,::/0"]).start();
    assert!(
        server.stderr().starts_with("--acme accepts the terms of service of https://127.0.0.1:")
    );
    let certificate = certificate_of(&server);
    let (_, parsed) = x509_parser::parse_x509_certificate(&certificate).unwrap();
    assert!(parsed.issuer().to_string().contains("Pebble"));
    assert_eq!(server.metric(EXPIRY), parsed.validity().not_after.timestamp() as f64);

    let state = setup.home.dir("xdg/pooled-static").dir(pebble.state_name());
    let renewal = || {
        serde_json::from_slice::<serde_json::Value>(&state.read("localhost.json")).unwrap()["renewal"].take()
    };
    wait_until("the renewal window", || renewal().is_object());
    let days_left = (server.metric(EXPIRY) - renewal()["at"].as_f64().unwrap()) / 86_400.0;
    assert!(
        (28.9..31.1).contains(&days_left) && pebble.log().contains("/renewalInfo/"),
        "{days_left}"
    );
    for name in ["localhost.pem", "_account.json"] {
        let metadata = state.join(name).metadata().unwrap();
        assert!(metadata.mode() & 0o777 == 0o600 && (metadata.uid() != 0 || !is_root()));
    }
    server.stop().succeeded();

    let server = setup.start();
    Protocol::ALL
        .iter()
        .filter(|it| it.is_tls())
        .for_each(|&it| _ = server.client(it).get("/a").serves("a"));
    assert!(certificate_of(&server) == certificate);
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(pebble.orders(), 1);
}

#[test]
#[ignore = "needs pebble"]
fn http_01_follows_where_tls_does_not_get_through() {
    let pebble = Pebble::new().start();
    let setup = pebble
        .client(fixed_address())
        .args(["--redirect-http", &format!("localhost:{}", pebble.http.port())]);
    let server = setup.args(["--allow", "192.0.2.1", "--limit-requests", "1"]).start();
    server.wait_for_line("got a certificate for localhost");
    assert!(server.wait_for_line("HTTP-01 is next").contains("likely"));
    certificate_of(&server);
}

#[test]
#[ignore = "needs pebble"]
fn a_start_while_the_authority_is_down_gets_its_certificate_later() {
    let pebble = Pebble::new();
    let server = pebble.client(pebble.tls).admin().start();
    server.wait_for_line("cannot reach the authority");
    assert_eq!(server.metric(EXPIRY), 0.0);
    let _pebble = pebble.start();
    wait_for_metric(&server, EXPIRY, |expiry| expiry > 0.0);
    assert_eq!(server.metric(r#"certificate_failures{name="localhost",error=""}"#), 0.0);
}

#[test]
#[ignore = "needs pebble"]
fn a_short_lived_certificate_is_renewed_under_load_with_no_failed_request() {
    let pebble = Pebble::new().start_with(15, false);
    let server = pebble.client(pebble.tls).start();
    let first = certificate_of(&server);
    let fetch = |n: usize, running: &dyn Fn() -> bool| {
        let protocol = [Protocol::Http1Tls, Protocol::Http2Tls, Protocol::Http3][n];
        let mut kept = server.client(protocol);
        while running() {
            kept.get("/a").serves("a");
            server.client(protocol).get("/a").serves("a");
        }
    };
    during(3, fetch, || wait_until("a new certificate", || certificate_of(&server) != first));
    assert_eq!(lines_with(&server, "cannot"), 0);
}

#[test]
#[ignore = "needs pebble"]
fn replicas_place_one_order_and_any_of_them_answers_its_challenge() {
    let pebble = Pebble::new().start();
    let shared = Setup::new().home.dir("state");
    let replica = |listen| pebble.client(listen).args(["--state-dir", &shared.arg("")]).start();
    // The one that the authority can reach is kept from taking the order.
    let lock =
        std::fs::File::create(shared.dir(pebble.state_name()).join("localhost.lock")).unwrap();
    lock.lock().unwrap();
    let (reachable, other) = (replica(pebble.tls), replica(fixed_address()));
    reachable.wait_until_idle();
    reachable.signal("STOP");
    lock.unlock().unwrap();
    wait_until("the order", || pebble.orders() == 1);
    reachable.signal("CONT");
    assert!(certificate_of(&reachable) == certificate_of(&other));
    other.wait_for_line("got a certificate");
    assert_eq!((pebble.orders(), lines_with(&reachable, "got a certificate")), (1, 0));
}

#[test]
#[ignore = "needs pebble"]
fn the_next_start_recovers_from_a_kill_at_any_moment_of_an_order() {
    let mut random = fastrand::Rng::with_seed(17);
    let moments = [20, 60, 150, 1400, 2400, 3600]
        .map(|latest| Duration::from_millis(random.u64(latest / 2..latest)));
    std::thread::scope(|scope| {
        for moment in moments {
            scope.spawn(move || {
                let pebble = Pebble::new().start();
                let setup = pebble.client(pebble.tls);
                let mut killed = setup.start();
                std::thread::sleep(moment);
                killed.signal("KILL");
                killed.wait_for_exit();
                certificate_of(&setup.start());
            });
        }
    });
}

#[test]
#[ignore = "needs pebble and chromium"]
fn a_refused_name_holds_up_no_other_shows_its_reason_and_waits_across_a_restart() {
    let pebble = Pebble::new().start();
    let setup = pebble
        .client(pebble.tls)
        .admin()
        .config("[[site]]\nhosts = ['blocked.test']\nroot = 'root'\nacme = true");
    let mut server = setup.start();
    let line = server.wait_for_line("cannot get a certificate for blocked.test");
    assert!(line.contains("rejectedIdentifier") && line.contains("trying again in"), "{line}");
    assert!(line.contains("again in 2m") || line.ends_with("again in 3m"), "{line}");
    certificate_of(&server);
    server.stop();

    let (server, mut browser) = (setup.start(), Browser::start());
    browser.navigate(&format!("http://{}/", server.admin_address()));
    browser.wait_until("/blocked.test.*none yet.*rejectedIdentifier.*localhost.*expires 2/s.test(document.body.innerText)");
    browser.screenshot("status-certificates");
    assert_eq!(lines_with(&server, "cannot get"), 0);
}

#[test]
#[ignore = "needs pebble"]
fn external_account_binding_is_asked_for_and_works() {
    let pebble = Pebble::new().start_with(86_400, true);
    pebble.client(pebble.tls).start().wait_for_line("set --acme-eab-kid and --acme-eab-key");
    let setup = pebble
        .client(pebble.tls)
        .args(["--acme-eab-kid", "one"])
        .env("POOLED_STATIC_ACME_EAB_KEY", BINDING_KEY);
    certificate_of(&setup.start());
}
