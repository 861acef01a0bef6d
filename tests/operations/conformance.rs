//! What independent checkers say of our HTTP/2 and TLS.

use serde_json::Value;

use crate::kit::{command, tool};
use crate::support::{Setup, run};

/// The cases that do not apply to a server that only reads, each with the way in which it fails.
const NOT_APPLICABLE: [(&str, &str); 1] = [
    // It wants 200 for a POST.
    ("sends headers frame with te trailers", "left: 405"),
];

#[test]
#[ignore = "needs httpwg: cargo install --locked httpwg-cli"]
fn httpwg_passes_every_case_that_applies() {
    let setup = Setup::new().file("index.html", "<p>The cases want a body of a few bytes.</p>");
    let server = setup.start();
    let flags = "--verbose --frame-timeout 3000 --connect-timeout 9000";
    let mut httpwg = command(&setup, &format!("httpwg {flags} -a {}", server.address()));
    httpwg.envs([("SEQUENTIAL", "1"), ("RUST_LOG", "off"), ("RUST_BACKTRACE", "0")]);
    let report = run(&mut httpwg).says("Passed").stderr.clone();

    let cases: Vec<_> = report.split("Running test: ").skip(1).collect();
    let mut failed: Vec<_> = cases.iter().filter(|case| !case.contains("Test passed")).collect();
    println!("{} of {} cases passed", cases.len() - failed.len(), cases.len());
    failed.retain(|case| {
        let name = case.lines().next().unwrap().rsplit(" :: ").next().unwrap();
        !NOT_APPLICABLE.iter().any(|&(known, failure)| known == name && case.contains(failure))
    });
    failed.iter().for_each(|case| println!("{case}"));
    assert!(cases.len() > 100 && failed.is_empty(), "{} cases failed", failed.len());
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
