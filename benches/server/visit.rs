//! What a visitor waits for: Chromium loads the app, the next release is deployed, and it comes back.

use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::link::FAR_END;
use crate::measure::Figures;
use crate::support::{Browser, tls};
use crate::{Result, app, fixtures};

/// Once the page has loaded and its scripts and data have come.
const SUMMARY: &str = "ready.then(({ms, versions}) => {
    const entries = performance.getEntries().filter(it => it.transferSize);
    return {
        times: [ms, Math.max(...entries.map(it => it.responseEnd))],
        bytes: entries.reduce((sum, it) => sum + it.transferSize, 0),
        outcome: {
            versions,
            protocols: [...new Set(entries.map(it => it.nextHopProtocol))],
            hasPhotos: [...document.images].every(it => it.naturalWidth),
        },
    };
})";

pub fn twice(port: u16, quic: bool) -> Result<Figures> {
    let forced = format!("--origin-to-force-quic-on=localhost:{port}");
    let mut browser = Browser::with_flags(&[
        &tls::chromium_trust_flag(&fs::read_to_string(fixtures::home("key.pem"))?),
        &format!("--host-resolver-rules=MAP localhost {FAR_END}, MAP * ~NOTFOUND"),
        if quic { &forced } else { "--disable-quic" },
    ]);
    let mut visit = |release: usize| -> Result<[f64; 3]> {
        app::deploy(release)?;
        // For the browser to finish starting, and for the peers that notice a deploy late.
        thread::sleep(Duration::from_millis(1500));
        browser.navigate(&format!("https://localhost:{port}/"));
        let summary = browser.evaluate(SUMMARY);
        browser.navigate("about:blank");
        let [_, scripts @ ..] = app::LIBRARIES.map(|(.., versions)| versions[release]);
        let protocol = if quic { "h3" } else { "h2" };
        let expected = json!({ "versions": scripts, "protocols": [protocol], "hasPhotos": true });
        if summary["outcome"] != expected {
            return Err(format!("the page found {}, not {expected}", summary["outcome"]).into());
        }
        let figures = [&summary["times"][0], &summary["times"][1], &summary["bytes"]];
        Ok(figures.map(|it| it.as_f64().expect("the script gives numbers")))
    };
    let ([elapsed_ms, load_ms, _], [return_ms, _, bytes]) = (visit(0)?, visit(1)?);
    Ok(Figures { elapsed_ms, load_ms, return_ms, reply_kib: bytes / 1024.0, ..Figures::default() })
}
