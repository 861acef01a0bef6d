//! Builds the fields of a response ahead of time, so that a cache hit only copies them.

use std::borrow::Cow;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::listing;
use crate::cache::content::Content;
use crate::cache::key::{KeyRef, Kind};
use crate::cache::realms::Realms;
use crate::cache::representation::{Coding, Head, Origin, Representation, Version};
use crate::clock::Date;
use crate::config::{self, Cors};
use crate::http::fields::Lines;
use crate::http::media::{self, Compressibility};
use crate::http::{dictionary, target};

/// 1980-01-03. Nix, image builders and archives freeze times before it, so those say nothing about the content.
const EARLIEST_REAL_TIME: u64 = 315_705_600;
const OFFER: &str = "Use-As-Dictionary";
/// Below this, the fields cost more than a delta could save.
const MIN_DICTIONARY_LEN: u64 = 256;

/// What all the representations of one file have in common.
pub struct Description<'a> {
    fields: Fields<'a>,
    content_type: Cow<'a, str>,
    modified: Option<u64>,
    pub compressibility: Compressibility,
    /// Whether it is offered as a dictionary, and may be sent as a delta.
    pub is_dictionary: bool,
}

impl<'a> Description<'a> {
    /// `file_path` is the URL path of the file itself, which differs from the key's for an index file or a clean URL.
    pub fn new(
        config: &'a config::Site,
        key: KeyRef<'_>,
        file_path: &[u8],
        plain: &Version,
        realms: Realms,
        max_dictionary_len: u64,
    ) -> Self {
        let mut fields = Fields::of_site(config);
        let of_file = config.headers_of(config.header_rules(file_path));
        let asked = key.header_rules();
        // A rewrite's target says what the bytes are, and no more: it may be immutable where the path is not.
        let describes_bytes = |name: &str| {
            ["Content-Type", "Content-Encoding"].iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let is_rewritten = asked.is_some();
        let asked = asked
            .or_else(|| (file_path != key.subject()).then(|| config.header_rules(key.subject())));
        of_file
            .filter(|(name, _)| !is_rewritten || describes_bytes(name))
            .chain(config.headers_of(asked.unwrap_or_default()))
            .for_each(|(name, value)| fields.set(name, value));
        if matches!(key.kind(), Kind::Shell | Kind::Internal { is_stand_in: true }) {
            fields.set("Cache-Control", "no-cache");
        }
        if !realms.is_empty() {
            fields.keep_private();
        }

        let media_type = match key.kind() {
            Kind::Listing(view) => listing::media_type(view),
            _ => media_type(config, file_path),
        };
        if media::extension(file_path) == "svgz" && fields.position("Content-Encoding").is_none() {
            fields.set("Content-Encoding", "gzip");
        }
        // Of a file that is stored encoded, the text itself is unknown.
        let is_utf8 = plain.is_utf8 || fields.position("Content-Encoding").is_some();
        let content_type =
            fields.take("Content-Type").unwrap_or_else(|| media::content_type(media_type, is_utf8));
        // A rule may declare that the files are stored encoded, as map tiles often are.
        let compressibility = match config.compress && fields.position("Content-Encoding").is_none()
        {
            true => media::compressibility(&content_type),
            false => Compressibility::Poor,
        };
        if compressibility != Compressibility::Poor {
            fields.vary("Accept-Encoding");
        }
        let len = plain.revision.stat.len;
        let is_dictionary = config.deltas
            && key.kind() == Kind::Page
            && compressibility == Compressibility::Good
            && (MIN_DICTIONARY_LEN..=max_dictionary_len).contains(&len)
            && fields
                .position("Cache-Control")
                .is_some_and(|at| dictionary::has_lifetime(&fields.0[at].1));
        if is_dictionary {
            fields.vary("Available-Dictionary");
            if fields.position(OFFER).is_none() {
                let url = [config.base_path.as_bytes(), key.subject()].concat();
                fields.0.push((OFFER, dictionary::offer(&url).into()));
            }
        }
        if matches!(key.kind(), Kind::Shell | Kind::Listing(_)) {
            fields.vary("Accept");
        }
        fields.vary_by_origin(config);

        let seconds = u64::try_from(plain.revision.stat.modified / 1_000_000_000).ok();
        Self {
            fields,
            content_type,
            modified: seconds.filter(|&it| it >= EARLIEST_REAL_TIME),
            compressibility,
            is_dictionary,
        }
    }

    pub fn represent(&self, version: Version, origin: Origin, coding: Coding) -> Representation {
        let Version { content, revision, etag, is_utf8 } = version;
        let mut lines = Lines::with_capacity(320);
        let mut marks = [0; 4];
        lines.add("ETag", &*etag);
        if coding == Coding::Delta {
            // Many shared caches ignore its `Vary`.
            let mut fields = self.fields.clone();
            fields.keep_private();
            fields.write(&mut lines);
        } else {
            self.fields.write(&mut lines);
        }
        marks[0] = lines.as_bytes().len();
        if let Some(modified) = self.modified {
            lines.add("Last-Modified", Date::at(modified).text);
        }
        marks[1] = lines.as_bytes().len();
        if self.fields.position("Accept-Ranges").is_none() {
            lines.add("Accept-Ranges", "bytes");
        }
        if let Some(name) = coding.name() {
            lines.add("Content-Encoding", name);
        }
        marks[2] = lines.as_bytes().len();
        marks[3] = lines.add("Content-Type", &*self.content_type).as_bytes().len();
        match &content {
            Content::Memory(memory) => {
                lines.add_number("Content-Length", memory.bytes.len() as u64)
            }
            Content::Disk(_) => lines.add_number("Content-Length", revision.stat.len),
        };
        let head = Head { lines, marks };
        Representation {
            content,
            revision,
            is_utf8,
            origin,
            coding,
            etag,
            modified: self.modified,
            head,
            hpack: OnceLock::new(),
            qpack: OnceLock::new(),
        }
    }
}

pub fn media_type<'a>(config: &'a config::Site, name: &[u8]) -> &'a str {
    let configured = config.media_types.get(&*media::extension(name));
    configured.map_or_else(|| media::for_path(name), String::as_str)
}

/// The fields of an error or a redirect. A rule that makes files cacheable must not do the same for a 404.
pub fn plain_lines(config: Option<&config::Site>) -> Lines {
    lines_of_no_file(config, "no-cache")
}

/// The fields of an archive of the directory at `path`.
pub fn archive_lines(config: &config::Site, path: &[u8]) -> Lines {
    let name = path.rsplit(|&byte| byte == b'/').find(|it| !it.is_empty()).unwrap_or(b"files");
    // RFC 6266 §4.3: the second form is for any name, and the first for clients that know no other.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " -._".contains(c);
    let text = String::from_utf8_lossy(name);
    let (plain, encoded) = (text.replace(|c| !is_plain(c), "_"), target::encode(text.as_bytes()));
    let disposition =
        format!("attachment; filename=\"{plain}.zip\"; filename*=UTF-8''{encoded}.zip");
    let mut lines = lines_of_no_file(Some(config), "no-store");
    lines.add("Content-Type", "application/zip").add("Content-Disposition", disposition);
    lines
}

fn lines_of_no_file(config: Option<&config::Site>, cache_control: &str) -> Lines {
    let mut fields = config.map_or_else(Fields::default, Fields::of_site);
    for (name, value) in config.iter().flat_map(|config| &config.headers_for_errors) {
        fields.set(name, value);
    }
    fields.set("Cache-Control", cache_control);
    fields.drop_rules_for_shared_caches();
    fields.take("Content-Type");
    fields.take("Content-Encoding");
    // A browser may get a page or the shell where others get a line of text.
    fields.vary("Accept");
    config.inspect(|config| fields.vary_by_origin(config));
    let mut lines = Lines::default();
    fields.write(&mut lines);
    lines
}

/// Fields by name, while rules may still replace them.
#[derive(Clone)]
struct Fields<'a>(SmallVec<[(&'a str, Cow<'a, str>); 4]>);

impl Default for Fields<'_> {
    fn default() -> Self {
        let fields = [("Cache-Control", "no-cache"), ("X-Content-Type-Options", "nosniff")];
        Self(fields.into_iter().map(|(name, value)| (name, value.into())).collect())
    }
}

impl<'a> Fields<'a> {
    fn of_site(config: &'a config::Site) -> Self {
        let mut fields = Self::default();
        config.headers.iter().for_each(|(name, _)| drop(fields.take(name)));
        // A name given twice is sent twice, as `Link` may be.
        let given = config.headers.iter().filter(|(_, value)| !value.is_empty());
        fields.0.extend(given.map(|(name, value)| (name.as_str(), value.into())));
        fields
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|(ours, _)| ours.eq_ignore_ascii_case(name))
    }

    fn take(&mut self, name: &str) -> Option<Cow<'a, str>> {
        std::iter::from_fn(|| self.position(name).map(|at| self.0.remove(at).1)).last()
    }

    /// An empty value removes the field.
    fn set(&mut self, name: &'a str, value: &'a str) {
        self.take(name);
        if !value.is_empty() {
            self.0.push((name, value.into()));
        }
    }

    fn vary(&mut self, by: &'static str) {
        match self.position("Vary") {
            Some(at) => self.0[at].1 = format!("{}, {by}", self.0[at].1).into(),
            None => self.0.push(("Vary", by.into())),
        }
    }

    fn vary_by_origin(&mut self, config: &config::Site) {
        if matches!(config.cors, Cors::Origins(_)) {
            self.vary("Origin");
        }
    }

    /// A shared cache must not hand a guarded file to others, whatever a broad rule says (RFC 9111 §3.5).
    fn keep_private(&mut self) {
        let rule = self.take("Cache-Control").unwrap_or_default();
        let is_kept = |directive: &&str| {
            let name = directive.split('=').next().unwrap_or_default().trim_end();
            // The second half of a quoted list has no name of its own.
            !directive.contains('"')
                && !["", "public", "private", "s-maxage"]
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name))
        };
        let directives =
            ["private"].into_iter().chain(rule.split(',').map(str::trim).filter(is_kept));
        self.0.push(("Cache-Control", directives.collect::<Vec<_>>().join(", ").into()));
        self.drop_rules_for_shared_caches();
    }

    /// The fields that CDNs and proxies obey in place of `Cache-Control`, such as those of RFC 9213.
    fn drop_rules_for_shared_caches(&mut self) {
        self.0.retain(|(name, _)| {
            let name = name.to_ascii_lowercase();
            !(name.ends_with("-cache-control")
                || matches!(&*name, "surrogate-control" | "edge-control" | "x-accel-expires"))
        });
    }

    fn write(&self, lines: &mut Lines) {
        for (name, value) in &self.0 {
            lines.add(name, &**value);
        }
    }
}
