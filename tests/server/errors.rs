//! What an error looks like where the site has no page for it.

use crate::support::{Browser, Protocol, Request, Setup};
use crate::ways::every_way;

const BROWSER: (&str, &str) = ("Accept", "text/html,*/*;q=0.8");

#[test]
fn a_browser_gets_a_page_and_other_clients_a_line() {
    every_way(
        |setup| setup.args(["--base-path", "/a\"b"]),
        |way| {
            let long = format!("/{}", "a".repeat(9000));
            for (target, status) in [("/a%22b/%3Cscript%3E", 404), ("/%zz", 400), (&long, 414)] {
                let page = way.get_with(target, &[BROWSER]);
                page.has_status(status).has_header("content-type", "text/html; charset=utf-8");
                let text = page.lists("vary", "Accept").text();
                assert!(
                    text.contains("<h1>")
                        && text.contains("href=\"/a%22b/\"")
                        && !text.contains("script")
                );
                let line = way.get_with(target, &[("Accept", "*/*")]);
                assert!(line.lists("vary", "Accept").text().starts_with(&format!("{status} ")));
            }
        },
    );
}

#[test]
fn the_request_limit_has_a_page_too() {
    let server = Setup::new().args(["--limit-requests", "1"]).start();
    let (mut client, request) =
        (server.client(Protocol::Http1), Request::get("/").header(BROWSER.0, BROWSER.1));
    let refused = (0..1000).map(|_| client.send(&request)).find(|it| it.status == 429).unwrap();
    assert!(refused.has_header("retry-after", "1").text().contains("Too many requests have come"));
}

#[test]
#[ignore = "needs chromium"]
fn each_error_page_fits_a_phone_and_follows_the_colour_scheme() {
    let statuses = [400, 401, 403, 404, 405, 410, 416, 429, 431, 500, 503, 504];
    let rules = statuses.map(|status| format!("/{status} /none {status}\n")).concat();
    let server = Setup::new().file("_redirects", rules).args(["--rules-files"]).start();
    let mut browser = Browser::start();
    for (look, width) in
        [("desktop-light", 1100), ("phone-light", 360), ("phone-dark", 360), ("desktop-dark", 1100)]
    {
        if look == "phone-dark" {
            browser.prefer_dark();
        }
        browser.resize(width, 420);
        for status in statuses {
            browser.navigate(&server.url(&format!("/{status}")));
            assert!(browser.text().starts_with(&status.to_string()));
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), width);
            let is_white = browser.evaluate("getComputedStyle(document.body).backgroundColor")
                == "rgb(255, 255, 255)";
            assert_eq!(is_white, look.ends_with("light"));
            browser.screenshot(&format!("error-{look}-{status}"));
        }
    }
}
