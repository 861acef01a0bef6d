//! What independent checkers say of our HTTP/2 and TLS.

use serde_json::Value;

use crate::kit::{command, tool};
use crate::support::{Setup, run};

/// The cases that we do not pass, each with the way in which it may fail, and why.
const EXCUSED: [(&str, &[&str]); 6] = [
    // §5.4: the generic PROTOCOL_ERROR can always stand in for a more specific code.
    (
        "but got ProtocolError",
        &[
            "invalid header block fragment",
            "closed sends headers frame",
            "half closed remote sends data frame",
            "half closed remote sends headers frame",
            "sends data frame on invalid stream state",
            "sends ping frame with invalid length",
            "sends priority frame with invalid length",
            "sends rst stream frame with invalid length",
            "sends settings frame with ack and payload",
            "sends settings frame with invalid length",
            "sends settings initial window size with exceeded max window size value",
            "sends settings initial window size with invalid value",
            "sends window update frame with invalid length",
            "closed sends headers frame after rst stream",
        ],
    ),
    // These go wrong in the body of a POST. By then we may have answered 405 and, as §8.1 allows,
    // ended the stream with NO_ERROR.
    (
        "but got NoError",
        &[
            "frame exceeding max size",
            "closed sends continuation frame after rst stream",
            "closed sends data frame after rst stream",
            "closed sends headers frame after rst stream",
            "sends headers frame with incorrect content length multiple data frames",
            "sends headers frame with incorrect content length single data frame",
            "sends headers frame with pseudo header in trailer",
            "sends multiple window update frames increasing flow control window above max on stream",
            "sends second headers frame without end stream",
            "sends data frame on invalid stream state",
            "sends priority frame with invalid length",
            "sends rst stream frame with invalid length",
            "sends window update frame with zero increment on stream",
        ],
    ),
    // It wants 200 for a POST.
    ("left: 405", &["sends headers frame with te trailers"]),
    // It wants a PING answered after its own GOAWAY, when we have no stream left and close.
    ("peer hung up", &["sends goaway frame with unknown error code"]),
    // Its frame lacks END_HEADERS, and `h2` waits for the rest before it objects.
    ("Timed out", &["client sends push promise frame"]),
    // §8.1 makes this an error, but `h2` drops the field unseen. We never read trailers.
    ("Timed out", &["sends headers frame with pseudo header in trailer"]),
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
        !EXCUSED.iter().any(|(failure, names)| names.contains(&name) && case.contains(failure))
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
