//! Pages in headless Chromium. Screenshots go to `target/tmp`.

use crate::support::{Browser, Dir, MIB, Setup, noise};
use crate::ways::modified;

const WWW: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/www");

#[track_caller]
fn assert_no_console_errors(browser: &mut Browser) {
    assert_eq!(browser.console_errors(), [""; 0]);
}

#[track_caller]
fn assert_fits_a_phone(browser: &mut Browser) {
    browser.resize(360, 740);
    let overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(browser.evaluate(overflow), 0, "the page scrolls sideways");
}

#[test]
#[ignore = "needs chromium"]
fn the_shipped_page_loads_without_a_console_error() {
    let server = Setup::new().args(["--root", WWW]).start();
    let mut browser = Browser::start();
    browser.navigate(&server.url("/"));
    browser
        .wait_until("[...document.styleSheets].some(sheet => sheet.href && sheet.cssRules.length)");
    browser.wait_until("[...document.scripts].some(script => script.src)");
    browser.wait_until("[...document.images].some(image => image.naturalWidth)");
    browser.screenshot("www");
    assert_fits_a_phone(&mut browser);
    browser.screenshot("www-phone");
    assert_no_console_errors(&mut browser);
}

#[test]
#[ignore = "needs chromium"]
fn the_browser_reports_a_missing_script_as_a_console_error() {
    let server = Setup::new().file("index.html", "<script src=absent.js></script>").start();
    let mut browser = Browser::start();
    browser.navigate(&server.url("/"));
    assert!(browser.console_errors().iter().any(|error| error.contains("absent.js")));
}

#[test]
#[ignore = "needs chromium"]
fn over_tls_the_page_and_its_parts_come_by_http2() {
    let server = Setup::new().args(["--root", WWW, "--tls-self-signed"]).start();
    let mut browser = Browser::start();
    browser.navigate(&server.tls_url("/"));
    let protocols = "performance.getEntries().flatMap(entry => entry.nextHopProtocol ?? [])";
    let protocols = browser.evaluate(protocols);
    let protocols = protocols.as_array().unwrap();
    assert!(protocols.len() >= 4 && protocols.iter().all(|name| name == "h2"), "{protocols:?}");
    assert_no_console_errors(&mut browser);
}

/// Switches to a new release whose files all have the same time, as in a reproducible build.
fn deploy(home: &Dir, version: u32) {
    let (name, script) = (format!("release-{version}"), format!("assets/app-{version}.js"));
    let shell = format!(
        "<!doctype html><link rel=icon href=data:,><script type=module src=/{script}></script>"
    );
    let code = format!("document.body.innerText = `version {version} at ${{location.pathname}}`");
    for (file, content) in [("index.html", shell), (&script, code)] {
        home.dir(&name).write(file, content).set_modified(file, modified());
    }
    home.link("current", name);
}

#[test]
#[ignore = "needs chromium"]
fn a_deep_spa_route_reloads_and_shows_a_new_deploy() {
    let setup = Setup::new().args(["--root", "current", "--spa", "--immutable", "/assets/**"]);
    deploy(&setup.home, 1);
    let server = setup.start();
    let mut browser = Browser::start();
    browser.navigate(&server.url("/"));
    browser.evaluate("history.pushState(null, '', '/users/a.b/settings')");
    browser.reload();
    assert_eq!(browser.text(), "version 1 at /users/a.b/settings");

    deploy(&server.home, 2);
    browser.navigate(&server.url("/"));
    assert_eq!(browser.text(), "version 2 at /");
    browser.navigate(&server.url("/users/a.b/settings"));
    assert_eq!(browser.text(), "version 2 at /users/a.b/settings");
    browser.screenshot("spa");
    assert_no_console_errors(&mut browser);
}

#[test]
#[ignore = "needs chromium"]
fn a_listing_can_be_clicked_through_without_javascript() {
    let setup = Setup::new().args(["--listing", "--base-path", "/files"]);
    let (awkward, long) = ("<b>\"x' #1?.txt", "a-very-long-name-".repeat(6) + ".tar.gz");
    let dir = setup.root.dir("releases/v1: final");
    dir.write(awkward, "the notes")
        .write(long, noise(1, 3 * MIB))
        .write("SHA256SUMS", "0")
        .dir("docs");
    let server = setup.start();
    let mut browser = Browser::start();
    let scripts = |are_off| serde_json::json!({ "value": are_off });
    browser.call("Emulation.setScriptExecutionDisabled", scripts(true));
    browser.navigate(&server.url("/files"));
    browser.follow("releases");
    browser.follow("v1: final");
    browser.follow("Size");
    assert_eq!(browser.evaluate("location.search"), "?sort=size&order=asc");
    assert_eq!(browser.evaluate("document.querySelector('#filter').offsetHeight"), 0);
    browser.follow("docs");
    browser.follow("..");
    browser.follow("docs");
    browser.follow("v1: final");
    browser.follow(awkward);
    assert_eq!(browser.text(), "the notes");
}

#[test]
#[ignore = "needs chromium"]
fn a_messy_folder_can_be_filtered_tapped_and_downloaded() {
    let setup = Setup::new().args(["--listing"]);
    let dir = setup.root.dir("share/Holiday 2026");
    let long = "a-very-long-name-".repeat(5) + ".tar.gz";
    for (name, size) in [
        ("IMG_2.jpg", 3 * MIB),
        ("IMG_10.jpg", 1023 * 1024),
        ("Cafe\u{301} <b>.txt", 7),
        (&long, 20_000),
        ("日本語.pdf", 0),
        ("raw/a", 1),
    ] {
        dir.write(name, noise(1, size));
    }
    let (server, mut browser) = (setup.start(), Browser::start());
    browser.navigate(&server.url("/share/Holiday%202026/"));
    browser.screenshot("listing-desktop-light");
    assert_fits_a_phone(&mut browser);
    browser.screenshot("listing-phone-light");
    let heights =
        "[...document.querySelectorAll('td a, button, #filter')].map(it => it.offsetHeight)";
    assert_eq!(browser.evaluate(&format!("Math.min(...{heights}) >= 44")), true);
    browser.prefer_dark();
    browser.screenshot("listing-phone-dark");

    browser.resize(1100, 800);
    browser.evaluate("document.querySelector('#filter').focus()");
    browser.call("Input.insertText", serde_json::json!({ "text": "CAFÉ" }));
    let text = browser.text();
    assert!(
        text.contains("1 of 6 entries") && text.contains("<b>.txt") && !text.contains("IMG"),
        "{text}"
    );
    browser.screenshot("listing-desktop-dark");
    assert_no_console_errors(&mut browser);

    let downloads = server.home.dir("downloads");
    let behaviour = serde_json::json!({ "behavior": "allow", "downloadPath": downloads.path() });
    browser.call("Page.setDownloadBehavior", behaviour);
    browser.evaluate("document.querySelector('[name=download]').click()");
    crate::support::wait_until("the archive", || downloads.join("Holiday 2026.zip").exists());
    assert_eq!(crate::archives::unzip(&downloads.read("Holiday 2026.zip")).len(), 7);
}

#[test]
#[ignore = "needs chromium"]
fn a_page_on_another_origin_can_read_a_range() {
    let tiles = Setup::new().file("map.pmtiles", "0123456789").args(["--cors", "*"]).start();
    let page = Setup::new().file("index.html", "<!doctype html>").start();
    let mut browser = Browser::start();
    browser.navigate(&page.url("/"));
    let url = tiles.url("/map.pmtiles");
    // A suffix range is not safelisted, so the browser sends a preflight.
    let answer = browser.evaluate(&format!(
        "fetch('{url}', {{ headers: {{ Range: 'bytes=-3' }} }})
            .then(async reply => reply.headers.get('Content-Range') + ' ' + await reply.text())"
    ));
    assert_eq!(answer, "bytes 7-9/10 789");
}
