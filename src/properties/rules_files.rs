//! Whatever `_redirects` and `_headers` hold, no request can choose a redirect's host or break a response's head.

use std::sync::LazyLock;

use crate::config::{Config, Context, Effect, Sources};
use crate::http::target::{self, CleanPath};

/// The first line is a request's target, and the rest stands in both files.
pub fn rules_stay_inert(input: &str) {
    static CONFIG: LazyLock<Config> =
        LazyLock::new(|| Sources::from_args(&["/"]).and_then(|it| it.load()).expect("/ is a root"));
    let (asked, text) = input.split_once('\n').unwrap_or((input, ""));
    let Ok((site, _)) = CONFIG.sites[0].with_rules_files([text.as_bytes(); 2]) else { return };
    let (path, query) = target::split_query(asked);
    let Some(path) = CleanPath::parse(path) else { return };

    for (name, value) in site.headers_of(site.header_rules(path.as_bytes())) {
        assert!(!name.eq_ignore_ascii_case("Basic-Auth") && !value.contains(['\r', '\n', '\0']));
    }
    let context = Context { query: query.trim_start_matches('?'), ..Context::default() };
    let Some((rule, to)) = site.redirects.find(path.as_bytes(), context) else { return };
    assert!(to.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\'));
    match target::split_absolute(&to) {
        Some((host, _)) => {
            let host = host.split('#').next().unwrap_or(host);
            assert!(
                matches!(rule.effect, Effect::Redirect(_))
                    && (host.contains('%') || text.contains(host))
            );
        }
        None => assert!(!to.starts_with("//") && (to.starts_with('/') || to.is_empty())),
    }
}
