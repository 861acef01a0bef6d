//! Real clients fetch a real site over HTTP/2 and HTTP/3, byte for byte.

use std::process::Command;

use crate::kit::{command, tool};
use crate::support::{Browser, Server, Setup, run, tls, wait_until};

const SITE: &str = "/usr/share/doc/python3.11/html";

/// Defines `check(get)`, which fetches what `/sums` lists, many files at a time, and counts those that are right.
const CHECK: &str = "
    async function check(get) {
        const lines = new TextDecoder().decode(await get('/sums')).trim().split('\\n');
        let right = 0;
        await Promise.all(Array.from({ length: 150 }, async () => {
            for (let line; (line = lines.pop()); ) {
                const [sum, name] = line.split('  ');
                const digest = new Uint8Array(await crypto.subtle.digest('SHA-256', await get('/' + name)));
                if (sum == Array.from(digest, byte => byte.toString(16).padStart(2, '0')).join('')) right++;
            }
        }));
        return right;
    }
";
const CHECK_BY_FETCH: &str = "check(async path => (await fetch(path)).arrayBuffer())";

struct Site {
    setup: Setup,
    server: Server,
    /// Relative to the root.
    files: Vec<String>,
}

impl Site {
    fn start() -> Site {
        let setup = Setup::new().tls().args(["--symlinks", "any", "--access-log", "-"]);
        setup.root.link("site", SITE);
        let mut find = command(&setup, "find -L site -type f -not -name .* -exec sha256sum {} +");
        let sums = run(find.current_dir(setup.root.path())).succeeded().stdout.clone();
        let files: Vec<_> =
            sums.lines().map(|line| line.split_once("  ").unwrap().1.to_owned()).collect();
        assert!(files.len() > 500);
        setup.root.write("sums", sums).write("index.html", "<!doctype html>");
        Site { server: setup.start(), setup, files }
    }

    /// Stops the server, and returns its log.
    #[track_caller]
    fn was_fetched_by(mut self, protocol: &str) -> String {
        let log = self.server.stop().stdout;
        assert!(log.matches(&format!(" {protocol}\" 200 ")).count() >= self.files.len());
        assert!(!log.contains(" HTTP/1."));
        log
    }
}

#[test]
#[ignore = "needs chromium and python3.11-doc"]
fn chromium() {
    let (site, mut browser) = (Site::start(), Browser::start());
    browser.navigate(&site.server.tls_url("/"));
    check_in(&site, browser);
    site.was_fetched_by("HTTP/2.0");
}

#[test]
#[ignore = "needs chromium, openssl and python3.11-doc"]
fn chromium_finds_http3_from_alt_svc() {
    let site = Site::start();
    // It takes QUIC only from a public authority, or for a name that is forced on some port. This is not ours.
    let trust = tls::chromium_trust_flag(str::from_utf8(&site.setup.home.read("key.pem")).unwrap());
    let flags = [&*trust, "--origin-to-force-quic-on=localhost:1"];
    let mut browser = Browser::with_flags(&flags);
    let url = format!("https://localhost:{}/", site.server.tls_address().port());
    let mut protocols = Vec::new();
    wait_until("a page over HTTP/3", || {
        browser.navigate(&format!("{url}?{}", protocols.len()));
        protocols.push(
            browser.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol"),
        );
        protocols.last().unwrap() == "h3"
    });
    assert_eq!(protocols[0], "h2");
    check_in(&site, browser);
    site.was_fetched_by("HTTP/3.0");
}

#[test]
#[ignore = "needs aioquic and python3.11-doc"]
fn aioquic() {
    let site = Site::start();
    site.setup.home.write("fetch.py", include_str!("aioquic_client.py"));
    let line = format!("python3 fetch.py {}", site.server.tls_address().port());
    assert_eq!(tool(&site.setup, &line).stdout.trim(), site.files.len().to_string());
    site.was_fetched_by("HTTP/3.0");
}

fn check_in(site: &Site, mut browser: Browser) {
    browser.evaluate(&format!("{CHECK} void {CHECK_BY_FETCH}.then(count => window.right = count)"));
    // Each wait is for some progress, so a slow machine does not run out of patience.
    for count in (0..site.files.len()).step_by(100) {
        wait_until("more files", || site.server.stdout().lines().count() >= count);
    }
    browser.wait_until("'right' in window");
    assert_eq!(browser.evaluate("right"), site.files.len());
}

#[test]
#[ignore = "needs firefox-esr, openssl and python3.11-doc"]
fn firefox() {
    let site = Site::start();
    let report = "count => fetch(`/?right=${count}`)";
    let script =
        format!("{CHECK} {CHECK_BY_FETCH}.catch(String).then({report}).finally(() => close())");
    site.setup.root.write("index.html", format!("<!doctype html><script>{script}</script>"));

    // The profile trusts the server's certificate, resolves no name, and lets the page end the browser.
    let printed = tool(&site.setup, "openssl x509 -in cert.pem -noout -fingerprint -sha256").stdout;
    let (address, fingerprint) =
        (site.server.tls_address(), printed.trim().split_once('=').unwrap().1);
    let preferences = [
        ("network.dns.disabled", "true"),
        ("network.http.http3.enable", "false"),
        ("network.proxy.type", "0"),
        ("network.trr.mode", "5"),
        ("datareporting.policy.dataSubmissionEnabled", "false"),
        ("browser.startup.homepage_override.mstone", "'ignore'"),
        ("dom.allow_scripts_to_close_windows", "true"),
    ];
    let preferences = preferences.map(|(name, value)| format!("user_pref('{name}', {value});\n"));
    let profile = site.setup.home.dir("profile");
    profile
        .write(
            "cert_override.txt",
            format!("{address}:\tOID.2.16.840.1.101.3.4.2.1\t{fingerprint}\t\n"),
        )
        .write("user.js", preferences.concat());
    let line = format!(
        "firefox-esr --headless --no-remote --profile profile {}",
        site.server.tls_url("/")
    );
    run(command(&site.setup, &line).env("HOME", profile.path())).succeeded();

    let expected = format!("/?right={} ", site.files.len());
    let log = site.was_fetched_by("HTTP/2.0");
    assert!(log.contains(&expected), "{:?}", log.lines().find(|line| line.contains("?right=")));
}

#[test]
#[ignore = "needs node and python3.11-doc"]
fn node() {
    let site = Site::start();
    let script = format!(
        "import {{ webcrypto as crypto }} from 'crypto';
        import fs from 'fs';
        import http2 from 'http2';
        {CHECK}
        const session = http2.connect(process.argv[2], {{ ca: fs.readFileSync('cert.pem') }});
        await new Promise(done => session.on('remoteSettings', done));
        console.log(await check(async path => Buffer.concat(await session.request({{ ':path': path }}).toArray())));
        session.close();"
    );
    site.setup.home.write("check.mjs", script);
    for url in [site.server.url(""), site.server.tls_url("")] {
        let printed = tool(&site.setup, &format!("node check.mjs {url}")).stdout;
        assert_eq!(printed.trim(), site.files.len().to_string());
    }
    site.was_fetched_by("HTTP/2.0");
}

#[test]
#[ignore = "needs curl and python3.11-doc"]
fn curl() {
    let site = Site::start();
    let base = site.server.tls_url("");
    let list = site.files.iter().map(|file| format!("url = {base}/{file}\noutput = {file}\n"));
    site.setup.home.write("list", list.collect::<String>());
    let flags = "-q -fsS --noproxy * --http2 --cacert cert.pem --parallel --parallel-max 100";
    tool(&site.setup, &format!("curl {flags} --create-dirs --config list"));
    tool(&site.setup, "sha256sum --quiet --check root/sums");
    site.was_fetched_by("HTTP/2.0");
}

#[test]
#[ignore = "needs nghttp (nghttp2-client) and python3.11-doc"]
fn nghttp() {
    let site = Site::start();
    let base = site.server.url("");
    // It writes all bodies to one output, so it gets one file at a time. Its table size must be acknowledged.
    for file in &site.files {
        let flags = ["--timeout=30", "--header-table-size=0", "--header=accept-encoding:identity"];
        let output =
            Command::new("nghttp").args(flags).arg(format!("{base}/{file}")).output().unwrap();
        assert!(output.stdout == site.setup.root.read(file), "{file} differs");
    }
    site.was_fetched_by("HTTP/2.0");
}
