//! Parsers for single values. Words and units are read in any letter case, and every number has a
//! ceiling, so nothing that is accepted here overflows later.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::{ByteSize, TIB};
use globset::{Glob, GlobBuilder};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::choices::{Dotfiles, EtagMode, LogFormat, LogLevel, LogTarget, Symlinks};
use super::table::{Parsed, Value};
use crate::pool::sizing;

const MIN_AUTO_WORKERS: usize = 32;
const MAX_WORKERS: usize = 4096;
const MAX_LOOPS: usize = 256;
const MAX_QUEUE: usize = 1 << 22;
const MAX_CONNECTIONS: usize = 1 << 24;
const YEAR: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// The candidate that `typed` is most likely a slip for.
pub(super) fn nearest<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = typed.to_ascii_lowercase().replace('_', "-");
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&typed, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

fn choice<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Parsed<T> {
    choices.iter().find(|(word, _)| value.is(word)).map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let guess = nearest(&value.text, words.iter().copied());
        let guess = guess.map(|word| format!("did you mean \"{word}\"? ")).unwrap_or_default();
        format!("{guess}use one of: {}", words.join(", "))
    })
}

pub(super) fn switch(value: &Value) -> Parsed<bool> {
    match value.text.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err("use on or off (or true or false)".into()),
    }
}

pub(super) fn dotfiles(value: &Value) -> Parsed<Dotfiles> {
    choice(value, &[("deny", Dotfiles::Deny), ("allow", Dotfiles::Allow)])
}

pub(super) fn symlinks(value: &Value) -> Parsed<Symlinks> {
    choice(value, &[("inside", Symlinks::Inside), ("any", Symlinks::Any), ("deny", Symlinks::Deny)])
}

pub(super) fn etag(value: &Value) -> Parsed<EtagMode> {
    choice(value, &[("strict", EtagMode::Strict), ("portable", EtagMode::Portable)])
}

pub(super) fn log_format(value: &Value) -> Parsed<LogFormat> {
    choice(value, &[("combined", LogFormat::Combined), ("json", LogFormat::Json)])
}

pub(super) fn log_level(value: &Value) -> Parsed<LogLevel> {
    use LogLevel::{Debug, Error, Info, Warn};
    choice(value, &[("error", Error), ("warn", Warn), ("info", Info), ("debug", Debug)])
}

/// `None` for the words that turn a setting off, or else what `parse` makes of the value.
pub(super) fn unless_off<T>(
    value: &Value,
    parse: impl Fn(&Value) -> Parsed<T>,
) -> Parsed<Option<T>> {
    if value.is("off") || value.is("false") { Ok(None) } else { parse(value).map(Some) }
}

fn count(value: &Value, max: usize) -> Parsed<usize> {
    let number = value.text.parse().ok().filter(|number| (1..=max).contains(number));
    number.ok_or_else(|| format!("use a whole number from 1 to {max}"))
}

pub(super) fn workers(value: &Value) -> Parsed<usize> {
    match value.text.to_ascii_lowercase().as_str() {
        "cpu" => Ok(sizing::cpu_bound()),
        "io" => Ok(sizing::io_bound()),
        "auto" => Ok(sizing::io_bound().max(MIN_AUTO_WORKERS)),
        _ => count(value, MAX_WORKERS).map_err(|hint| hint + ", or cpu, io or auto"),
    }
}

pub(super) fn loops(value: &Value) -> Parsed<usize> {
    if value.is("auto") {
        return Ok(sizing::cores().min(MAX_LOOPS));
    }
    count(value, MAX_LOOPS).map_err(|hint| hint + ", or auto")
}

pub(super) fn queue(value: &Value) -> Parsed<usize> {
    count(value, MAX_QUEUE)
}

/// A number of connections, or `None` for the word `unset`.
pub(super) fn connections(value: &Value, unset: &str) -> Parsed<Option<usize>> {
    if value.is(unset) {
        return Ok(None);
    }
    unless_off(value, |value| count(value, MAX_CONNECTIONS))
        .map_err(|hint| format!("{hint}, or {unset}"))
}

pub(super) fn port(value: &Value) -> Parsed<u16> {
    value.text.parse().map_err(|_| "use a number up to 65535, or 0 for any free port".into())
}

fn size(text: &str) -> Option<u64> {
    text.parse().ok().map(|ByteSize(bytes)| bytes).filter(|bytes| *bytes <= TIB)
}

pub(super) fn cache_size(value: &Value) -> Parsed<Option<u64>> {
    if value.is("auto") {
        return Ok(None);
    }
    let hint = "use a size such as 64MiB or 2GiB, up to 1TiB; 0 turns the cache off";
    Ok(unless_off(value, |value| size(&value.text).ok_or_else(|| hint.into()))?.or(Some(0)))
}

pub(super) fn rate(value: &Value) -> Parsed<Option<u64>> {
    unless_off(value, |value| {
        let rate = size(value.text.to_ascii_lowercase().trim_end_matches("/s"));
        let hint = "use a size above 0, such as 500KiB or 10MiB, up to 1TiB; or off";
        rate.filter(|rate| *rate > 0).ok_or_else(|| hint.into())
    })
}

fn duration(text: &str, years: u32) -> Parsed<Duration> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= YEAR * years => Ok(duration),
        Ok(_) => Err(format!("use at most {years}y")),
        Err(_) if text.parse::<u32>().is_ok() => Err(format!("add a unit, as in \"{text}s\"")),
        Err(_) => Err("use a duration such as 500ms, 10s, 5m, 2h or 365d".into()),
    }
}

/// A wait that may be zero.
pub(super) fn delay(value: &Value) -> Parsed<Duration> {
    duration(&value.text.to_ascii_lowercase(), 1)
}

pub(super) fn timeout(value: &Value) -> Parsed<Duration> {
    let timeout = Some(delay(value)?).filter(|timeout| *timeout >= Duration::from_millis(1));
    timeout.ok_or_else(|| "use at least 1ms; a timeout cannot be turned off, only made long".into())
}

/// The value of `Strict-Transport-Security`.
pub(super) fn hsts(value: &Value) -> Parsed<Option<String>> {
    unless_off(value, |Value { text, .. }| {
        const DIRECTIVES: [&str; 2] = ["includeSubDomains", "preload"];
        let words = || text.split([' ', ';', ',']).filter(|word| !word.is_empty());
        let is_given = |directive: &&str| words().any(|word| word.eq_ignore_ascii_case(directive));
        let time =
            words().filter(|word| !DIRECTIVES.iter().any(|it| it.eq_ignore_ascii_case(word)));
        let time = time.collect::<Vec<_>>().join(" ");
        // As written first: in a lifetime, unlike a timeout, `6M` means months.
        let seconds =
            duration(&time, 100).or_else(|_| duration(&time.to_ascii_lowercase(), 100))?.as_secs();
        if is_given(&"preload") && (seconds < 31_536_000 || !is_given(&"includeSubDomains")) {
            return Err("the preload list wants at least '365d includeSubDomains preload'".into());
        }
        Ok(DIRECTIVES
            .into_iter()
            .filter(is_given)
            .fold(format!("max-age={seconds}"), |all, it| all + "; " + it))
    })
}

pub(super) fn request_rate(value: &Value) -> Parsed<Option<usize>> {
    unless_off(value, |value| count(value, 1_000_000)).map_err(|hint| hint + ", or off")
}

pub(super) fn mode(value: &Value) -> Parsed<u32> {
    let mode = u32::from_str_radix(value.text.trim_start_matches("0o"), 8)
        .ok()
        .filter(|&mode| mode <= 0o777);
    mode.ok_or_else(|| "use octal permissions, such as 660".into())
}

/// An absolute path. Links and `..` stay, so that a link which is swapped later is followed anew.
pub(super) fn path(value: &Value) -> Parsed<PathBuf> {
    if value.text.is_empty() || value.text.contains('\0') {
        return Err("give a path".into());
    }
    match std::path::absolute(value.origin.directory().join(&value.exact)) {
        Ok(path) => Ok(path.components().collect()),
        Err(error) => Err(format!("give an absolute path; the working directory fails: {error}")),
    }
}

pub(super) fn log_target(value: &Value) -> Parsed<Option<LogTarget>> {
    unless_off(value, |value| match value.text.as_str() {
        "-" => Ok(LogTarget::Stdout),
        _ if switch(value).is_ok() => Err("give a file, - for standard output, or off".into()),
        _ => path(value).map(LogTarget::File),
    })
}

pub(super) fn file_name(value: &Value) -> Parsed<String> {
    let name = value.text.as_str();
    if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) {
        return Err("use a file's name without a directory, such as index.html".into());
    }
    Ok(name.to_owned())
}

pub(super) fn user(value: &Value) -> Parsed<String> {
    let is_number = |text: &str| text.parse::<u32>().is_ok_and(|it| it != u32::MAX);
    let is_valid = match value.text.split_once(':') {
        Some((id, group)) => is_number(id) && is_number(group),
        None => !value.text.is_empty() && !value.text.contains(char::is_control),
    };
    if !is_valid {
        return Err("use the name of a user, such as www-data, or numbers, such as 33:33".into());
    }
    Ok(value.text.clone())
}

pub(super) fn network(value: &Value) -> Parsed<IpNet> {
    let network =
        value.text.parse::<IpNet>().or_else(|_| value.text.parse::<IpAddr>().map(IpNet::from));
    let network =
        network.map_err(|_| "use an address or a network, such as 127.0.0.1 or 10.0.0.0/8")?;
    // Clients' addresses are compared as IPv4 where they can be.
    let as_ipv4 = |length| {
        IpNet::new(network.addr().to_canonical(), length).ok().filter(|it| it.addr().is_ipv4())
    };
    Ok(network.prefix_len().checked_sub(96).and_then(as_ipv4).unwrap_or(network))
}

/// A URL path in the form that requests are matched in: decoded, with one slash before each
/// segment and none after the last. The root is the empty string.
pub(super) fn url_prefix(value: &Value) -> Parsed<String> {
    // A password on `/private/*` would guard nothing but a directory called `*`.
    if value.text.contains(['*', '?', '#']) || value.text.contains("://") {
        return Err("use a plain URL path such as /docs, with no wildcard, query or host".into());
    }
    let decoded = percent_decode_str(&value.text).decode_utf8().map_err(|_| "use UTF-8")?;
    let segments = decoded.split('/').filter(|segment| !matches!(*segment, "" | "."));
    if decoded.contains(char::is_control) || segments.clone().any(|segment| segment == "..") {
        return Err("use a URL path such as /docs, with no .. or control characters".into());
    }
    Ok(segments.flat_map(|segment| ["/", segment]).collect())
}

/// `*`, or an origin as browsers write it (RFC 6454 §6.2).
pub(super) fn origin(value: &Value) -> Parsed<String> {
    let text = value.text.to_ascii_lowercase();
    let text = text.trim_end_matches('/');
    let is_plain = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"+-._:[]".contains(&b))
    };
    match text.split_once("://") {
        None if text == "*" => Ok(text),
        Some(("http", host)) if is_plain(host) => Ok(text.trim_end_matches(":80")),
        Some(("https", host)) if is_plain(host) => Ok(text.trim_end_matches(":443")),
        Some((scheme, host)) if is_plain(scheme) && is_plain(host) => Ok(text),
        _ => Err("use * alone, or a scheme and a host, such as https://app.example.com".into()),
    }
    .map(str::to_owned)
}

/// A glob over a URL path. One without a slash matches the last segment.
pub(super) fn glob(value: &Value) -> Parsed<Glob> {
    const EXAMPLE: &str = "use a glob such as /assets/** or *.js";
    let text = value.text.strip_prefix("./").unwrap_or(&value.text);
    let anchor = match text {
        "" => return Err(EXAMPLE.into()),
        _ if !text.contains('/') => "**/",
        _ if ["/", "**/", "{/"].iter().any(|start| text.starts_with(start)) => "",
        _ => "/",
    };
    let anchored = format!("{anchor}{text}");
    let glob = GlobBuilder::new(&anchored).literal_separator(true).empty_alternates(true).build();
    glob.map_err(|error| format!("{}; {EXAMPLE}", error.kind()))
}
