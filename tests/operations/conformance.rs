//! What independent checkers say of our HTTP/2 and TLS.

use serde_json::Value;

use crate::kit::{command, tool};
use crate::support::{Setup, run};

/// Cases that a server for GET alone cannot or need not pass, each with the reason.
const INAPPLICABLE: &[(&str, &str)] = &[];

#[test]
#[ignore = "needs httpwg: cargo install --locked httpwg-cli"]
fn httpwg_passes_every_case_that_applies() {
    let setup = Setup::new().file("index.html", "<p>The cases want a body of a few bytes.</p>");
    let server = setup.start();
    let line =
        format!("httpwg --frame-timeout 3000 --connect-timeout 9000 -a {}", server.address());
    let report = run(command(&setup, &line).env("RUST_LOG", "off")).says("Passed").stderr.clone();
    let cases = |verdict| report.lines().filter_map(move |line| Some(line.split_once(verdict)?.1));
    let passed = cases("Test passed: ").count();
    println!("{passed} cases passed");
    let mut failed: Vec<_> = cases("Test failed: ").collect();
    failed.retain(|case| !INAPPLICABLE.iter().any(|(name, _)| case.ends_with(name)));
    assert!(failed.is_empty() && passed > 80, "{report}\nfailed: {failed:#?}");
}

#[test]
#[ignore = "needs testssl and openssl"]
fn testssl_finds_no_weak_protocol_or_cipher() {
    let setup = Setup::new().args(["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    // Most weak ciphers need an RSA key.
    let output = "-keyout key.pem -out cert.pem";
    tool(
        &setup,
        &format!("openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=localhost {output}"),
    );
    let server = setup.start();
    let port = server.tls_address().port();
    let flags = "--nodns none --ip 127.0.0.1 --warnings off --color 0 --jsonfile findings.json";
    let checks = "--protocols --standard --fs";
    let line = format!("testssl {flags} {checks} localhost:{port}");
    println!("{}", run(&mut command(&setup, &line)).stdout);

    let findings: Vec<Value> = serde_json::from_slice(&setup.home.read("findings.json")).unwrap();
    let about = |id: &str| {
        let finding = findings.iter().find(|finding| finding["id"] == id);
        finding.unwrap_or_else(|| panic!("{id} was not checked"))["finding"].as_str().unwrap()
    };
    for weak in ["SSLv2", "SSLv3", "TLS1", "TLS1_1", "cipherlist_3DES_IDEA", "cipherlist_AVERAGE"] {
        assert!(about(weak).starts_with("not offered"), "{weak} is {}", about(weak));
    }
    for strong in ["TLS1_2", "TLS1_3", "cipherlist_STRONG"] {
        assert!(about(strong).starts_with("offered"), "{strong} is {}", about(strong));
    }
    for finding in &findings {
        let severity = finding["severity"].as_str().unwrap();
        assert!(!["LOW", "MEDIUM", "HIGH", "CRITICAL", "FATAL"].contains(&severity), "{finding}");
    }
}
