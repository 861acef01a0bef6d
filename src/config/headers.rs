//! Configured response headers, and the globs that choose among them. A header that is accepted
//! here is well formed, and cannot break the framing or the validators of a response.

use globset::{Candidate, Glob, GlobBuilder, GlobSet};
use http::{HeaderName, HeaderValue};

use super::document::expect_keys;
use super::settings::{HEADER, IMMUTABLE};
use super::table::{Key, Layers, Parsed, Table, Value};
use crate::error::Error;

/// A name and a value.
pub(super) type Header = (String, String);

const MATCH: Key<Glob> = Key::new("match", glob);

/// The headers that only the server may write.
const RESERVED: &[&str] = &[
    "connection",
    "content-length",
    "content-range",
    "date",
    "etag",
    "keep-alive",
    "last-modified",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The headers that each glob sets, in the order in which they apply.
#[derive(Debug)]
pub(super) struct Rules {
    globs: GlobSet,
    headers: Vec<Vec<Header>>,
}

impl Rules {
    /// The site's `immutable` globs, then the `[[headers]]` of each layer, weakest first.
    pub fn new(site: &Layers) -> Result<Self, Error> {
        let mut globs = site.list(&IMMUTABLE)?;
        let forever = ("Cache-Control".into(), "public, max-age=31536000, immutable".into());
        let mut headers = vec![vec![forever]; globs.len()];
        for layer in &site.0 {
            for rule in layer.tables("headers")? {
                expect_keys(rule, "[[headers]]", [MATCH.name, "set"])?;
                globs.push(rule.alone().get(&MATCH)?);
                headers.push(set_by(rule)?);
            }
        }
        let globs = GlobSet::new(globs).map_err(|error| {
            Error::new(format!("cannot compile the header globs: {error}"))
                .hint("use fewer or simpler globs")
        })?;
        Ok(Self { globs, headers })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().flatten().map(|(name, _)| name.as_str())
    }

    pub fn matching(&self, path: &[u8]) -> Vec<(&str, &str)> {
        if self.globs.is_empty() {
            return Vec::new();
        }
        let rules = self.globs.matches_candidate(&Candidate::from_bytes(path));
        let headers = rules.into_iter().flat_map(|rule| &self.headers[rule]);
        headers.map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }
}

fn set_by(rule: &Table) -> Result<Vec<Header>, Error> {
    if rule.entry("set").is_none() {
        let hint = r#"add a line such as set = { "Cache-Control" = "max-age=3600" }"#;
        return Err(rule.origin.error("this table has no set").hint(hint));
    }
    rule.map("set")?
        .map(|entry| entry.value()?.parse(&entry.name, |value| settable(&entry.name, &value.text)))
        .collect()
}

/// The `header` settings of all layers. A stronger layer replaces only the names that it sets, so
/// adding one header does not drop the security headers of another layer.
pub(super) fn merged(site: &Layers) -> Result<Vec<Header>, Error> {
    let mut merged = Vec::<Header>::new();
    for layer in site.each(&HEADER)? {
        merged.retain(|(old, _)| !layer.iter().any(|(new, _)| new.eq_ignore_ascii_case(old)));
        merged.extend(layer);
    }
    Ok(merged)
}

/// Splits `Name: value`.
pub(super) fn split(line: &str) -> Parsed<Header> {
    let (name, value) = line.split_once(':').ok_or("write it as 'Name: value'")?;
    well_formed(name.trim(), value.trim())
}

/// A response header, written as `Name: value`.
pub(super) fn line(value: &Value) -> Parsed<Header> {
    let (name, value) = split(&value.text)?;
    settable(&name, &value)
}

fn well_formed(name: &str, value: &str) -> Parsed<Header> {
    HeaderName::try_from(name).map_err(|_| "a header's name has letters, digits and hyphens")?;
    HeaderValue::try_from(value)
        .map_err(|_| "a header's value is one line, with no control characters")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn settable(name: &str, value: &str) -> Parsed<Header> {
    if RESERVED.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
        return Err(format!("the server writes {name} itself; remove it"));
    }
    well_formed(name, value)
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
    let glob = GlobBuilder::new(&format!("{anchor}{text}")).literal_separator(true).build();
    glob.map_err(|error| format!("{}; {EXAMPLE}", error.kind()))
}

/// A media type, perhaps with parameters.
pub(super) fn media_type(value: &Value) -> Parsed<String> {
    let (essence, parameters) =
        value.text.split_at(value.text.find(';').unwrap_or(value.text.len()));
    let is_token = |text: &str| HeaderName::try_from(text).is_ok();
    let essence = essence.trim_end().to_ascii_lowercase();
    if !essence.split_once('/').is_some_and(|(kind, sub)| is_token(kind) && is_token(sub)) {
        return Err("use a media type such as application/gpx+xml".into());
    }
    Ok(well_formed("Content-Type", &(essence + parameters))?.1)
}
