//! The state directory, and the settings of automatic HTTPS. No authority listens in these tests.

use crate::kit::pebble::certificate_of;
use crate::kit::{lines_with, tool};
use crate::support::{Protocol, Setup};

/// As a release wrote it. It must never be changed: each new format gets a sample of its own.
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operations/state-v1");
const AUTHORITY: &str = "state/acme/127.0.0.1_1_dir";

fn with_sample() -> Setup {
    let setup = Setup::new().file("a", "a");
    tool(&setup, &format!("cp -r {SAMPLE} root/state"));
    let names = ["--acme", "localhost", "--acme", "refused.test"];
    setup.args(names).args([
        "--acme-directory",
        "https://127.0.0.1:1/dir",
        "--state-dir",
        "root/state",
    ])
}

#[test]
fn the_first_format_opens_whole() {
    let setup = with_sample().admin();
    let server = setup.start();
    let stored = setup.root.read(format!("{AUTHORITY}/localhost.pem"));
    let stored = x509_parser::pem::Pem::iter_from_buffer(&stored).nth(1).unwrap().unwrap();
    assert!(certificate_of(&server) == stored.contents);
    let metrics = server.admin_get("/metrics").text();
    assert!(metrics.contains(r#"certificate_failures{name="refused.test",error="#), "{metrics}");
    assert!(server.metric(r#"certificate_expiry_timestamp_seconds{name="localhost"}"#) > 4e9);
    assert_eq!(lines_with(&server, "damaged"), 0);
}

#[test]
fn the_state_is_never_served_or_listed() {
    let setup = with_sample().args(["--listing", "--symlinks", "any"]);
    setup
        .root
        .link("link", "state")
        .hard_link("other-name", format!("{AUTHORITY}/localhost.pem"))
        .write("state/new", "a");
    let server = setup.start();
    let mut client = server.client(Protocol::Http2Tls);
    let key = format!("/{AUTHORITY}/localhost.pem");
    for target in
        [&key, &key.replace("state", "link"), "/other-name", "/state/", "/link/acme/", "/state/new"]
    {
        client.get(target).has_status(404);
    }
    let listing = client.get("/").has_status(200).text();
    assert!(
        !["state", "link/", "other-name"].iter().any(|name| listing.contains(name)),
        "{listing}"
    );
}

#[test]
fn damaged_state_is_named_and_left_as_it_is() {
    for (name, content) in [
        ("_account.json", "{}"),
        ("localhost.json", "{\"fail"),
        ("localhost.pem", ""),
        ("../../version", "2\n"),
    ] {
        let (setup, path) = (with_sample(), format!("{AUTHORITY}/{name}"));
        setup.root.write(&path, content);
        for args in [&[][..], &["check"]] {
            let refused = setup.run(args);
            assert!(
                !refused
                    .says(if content == "2\n" { "has the format \"2\"" } else { name })
                    .status
                    .success()
            );
        }
        assert_eq!(setup.root.read(&path), content.as_bytes());
    }
}

#[test]
fn damage_while_running_is_logged_and_the_certificate_stays() {
    let (setup, path) = (with_sample(), format!("{AUTHORITY}/localhost.pem"));
    let server = setup.start();
    let before = certificate_of(&server);
    setup.root.replace(&path, "x");
    server.wait_for_line("localhost.pem is damaged");
    assert!(certificate_of(&server) == before && setup.root.read(&path) == b"x");
}

#[test]
fn check_refuses_what_no_public_authority_certifies_and_writes_nothing() {
    let setup = Setup::new().args(["--state-dir", "state"]);
    for (name, cause) in [
        ("*.example.com", "wildcard"),
        ("localhost", "no public name"),
        ("a.local", "no public name"),
        ("192.0.2.1", "use a name"),
        ("on", "names no host"),
    ] {
        assert!(!setup.run(&["check", "--acme", name]).says(cause).status.success());
    }
    setup.run(&["check", "--acme", "Example.com."]).succeeded();
    assert!(!setup.home.join("state").exists());
    assert!(!setup.run(&["check", "--state-dir", "."]).says("holds the root").status.success());
    let help = Vec::from_iter(setup.run(&["--help"]).stdout.split_whitespace()).join(" ");
    assert!(help.contains("accepting the terms of service of Let's Encrypt"));
}

#[test]
#[ignore = "needs root and unshare"]
fn without_listen_it_takes_443_and_80_on_all_interfaces() {
    let server = with_sample().without("--listen").prefix(["unshare", "--net"]).start();
    server.wait_for_line("listening on https://127.0.0.1:443/ and every other interface");
    server.wait_for_line("redirecting on http://127.0.0.1:80/ and every other interface");
}
