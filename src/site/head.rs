//! Builds the fields of a response ahead of time, so that a cache hit only copies them.

use std::borrow::Cow;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::Site;
use super::auth::Realms;
use super::content::{Content, Memory, FileStat};
use super::entry::{Origin, Representation};
use super::key::{KeyRef, Kind};
use crate::clock::Date;
use crate::config::{self, Cors, EtagMode};
use crate::http::encoding::Encoding;
use crate::http::fields::Lines;
use crate::http::media::{self, Compressibility};

/// 1980-01-03. Nix, image builders and archives freeze times before it, so those say nothing about the content.
const EARLIEST_REAL_TIME: u64 = 315_705_600;

/// An entity tag, with its quotes.
pub type Tag = arrayvec::ArrayString<28>;

/// The fields of a 200, ordered so that every other response takes a stretch of them.
#[derive(Clone)]
pub struct Head {
    lines: Lines,
    /// Where `Last-Modified`, `Accept-Ranges`, `Content-Type` and `Content-Length` start.
    marks: [usize; 4],
}

impl Head {
    pub fn whole(&self) -> &Lines {
        &self.lines
    }

    /// What a 304 repeats (RFC 9110 §15.4.5), and the configured fields.
    pub fn caching(&self) -> &[u8] {
        &self.lines.as_bytes()[..self.marks[0]]
    }

    pub fn last_modified(&self) -> &[u8] {
        &self.lines.as_bytes()[self.marks[0]..self.marks[1]]
    }

    /// `Accept-Ranges` and any `Content-Encoding`.
    pub fn coding(&self) -> &[u8] {
        &self.lines.as_bytes()[self.marks[1]..self.marks[2]]
    }

    pub fn content_type(&self) -> &[u8] {
        &self.lines.as_bytes()[self.marks[2]..self.marks[3]]
    }
}

/// What all the representations of one file have in common.
pub struct Description<'a> {
    fields: Fields<'a>,
    content_type: Cow<'a, str>,
    modified: Option<u64>,
    pub compressibility: Compressibility,
}

impl<'a> Description<'a> {
    /// `file_path` is the URL path of the file itself, which differs from the key's for an index file or a clean URL.
    pub fn new(
        site: &'a Site,
        key: KeyRef<'_>,
        file_path: &[u8],
        stamp: &FileStat,
        realms: Realms,
    ) -> Self {
        let config = &*site.config;
        let mut fields = Fields::of_site(config);
        let paths = [file_path, key.subject()];
        for path in &paths[..if file_path == key.subject() { 1 } else { 2 }] {
            config.header_rules(path).into_iter().for_each(|(name, value)| fields.set(name, value));
        }
        if key.kind() == Kind::Shell {
            fields.set("Cache-Control", "no-cache");
        }
        if !realms.is_empty() {
            fields.keep_private();
        }

        let media_type = match key.kind() {
            Kind::Listing(view) => view.media_type(),
            _ => site.media_type(file_path),
        };
        let content_type =
            fields.take("Content-Type").unwrap_or_else(|| media::content_type(media_type));
        // A rule may declare that the files are stored encoded, as map tiles often are.
        let compressibility = match config.compress && fields.position("Content-Encoding").is_none()
        {
            true => media::compressibility(&content_type),
            false => Compressibility::Poor,
        };
        if compressibility != Compressibility::Poor {
            fields.vary("Accept-Encoding");
        }
        if matches!(key.kind(), Kind::Shell | Kind::Listing(_)) {
            fields.vary("Accept");
        }
        fields.vary_by_origin(config);

        let seconds = u64::try_from(stamp.modified / 1_000_000_000).ok();
        Self {
            fields,
            content_type,
            modified: seconds.filter(|&it| it >= EARLIEST_REAL_TIME),
            compressibility,
        }
    }

    pub fn represent(
        &self,
        version: Tagged,
        origin: Origin,
        encoding: Option<Encoding>,
    ) -> Representation {
        let Tagged { content, stamp, etag } = version;
        let mut lines = Lines::with_capacity(320);
        let mut marks = [0; 4];
        self.fields.write(lines.add("ETag", &*etag));
        marks[0] = lines.as_bytes().len();
        if let Some(modified) = self.modified {
            lines.add("Last-Modified", Date::at(modified).text);
        }
        marks[1] = lines.as_bytes().len();
        if self.fields.position("Accept-Ranges").is_none() {
            lines.add("Accept-Ranges", "bytes");
        }
        if let Some(encoding) = encoding {
            lines.add("Content-Encoding", encoding.name());
        }
        marks[2] = lines.as_bytes().len();
        marks[3] = lines.add("Content-Type", &*self.content_type).as_bytes().len();
        match &content {
            Content::Memory(memory) => {
                lines.add_number("Content-Length", memory.bytes.len() as u64)
            }
            Content::Disk(_) => lines.add_number("Content-Length", stamp.len),
        };
        let head = Head { lines, marks };
        Representation {
            content,
            stamp,
            origin,
            encoding,
            etag,
            modified: self.modified,
            head,
            hpack: OnceLock::new(),
        }
    }
}

impl Representation {
    pub fn version(&self) -> Tagged {
        Tagged { content: self.content.clone(), stamp: self.stamp, etag: self.etag }
    }

    /// The same representation in other bytes, such as a tighter compression.
    pub fn with_bytes(&self, bytes: Vec<u8>, origin: Origin) -> Self {
        let mut lines = Lines::default();
        lines
            .extend(&self.head.lines.as_bytes()[..self.head.marks[3]])
            .add_number("Content-Length", bytes.len() as u64);
        let (content, head) =
            (Content::Memory(Memory::counted(bytes)), Head { lines, marks: self.head.marks });
        Self { content, origin, head, hpack: OnceLock::new(), ..self.clone() }
    }
}

/// Bytes and the tag that names them.
#[derive(Clone)]
pub struct Tagged {
    pub content: Content,
    pub stamp: FileStat,
    pub etag: Tag,
}

impl Tagged {
    /// Tagged by content, so the tag survives a redeploy and agrees between replicas.
    pub fn in_memory(bytes: Vec<u8>, stamp: FileStat) -> Self {
        let etag = quoted_hash(&bytes);
        Self { content: Content::Memory(Memory::counted(bytes)), stamp, etag }
    }

    /// Weakly tagged, so that compressing again, harder, keeps 304s working.
    pub fn compressed(bytes: Vec<u8>, source: &Representation, encoding: Encoding) -> Self {
        let mut etag = Tag::new();
        for part in ["W/", source.etag.trim_end_matches('"'), "-", encoding.name(), "\""] {
            etag.push_str(part);
        }
        Self { content: Content::Memory(Memory::counted(bytes)), stamp: source.stamp, etag }
    }
}

/// The tag of a file that is too large to hash.
pub fn stamp_tag(stamp: &FileStat, mode: EtagMode) -> Tag {
    let changed = match mode {
        EtagMode::Strict => stamp.changed,
        EtagMode::Portable => 0,
    };
    quoted_hash([stamp.len.into(), stamp.modified, changed].map(i128::to_le_bytes).as_flattened())
}

pub fn quoted_hash(bytes: &[u8]) -> Tag {
    let (hash, mut tag) = (twox_hash::XxHash3_64::oneshot(bytes), Tag::new());
    let digits =
        (0..16).rev().map(|place| b"0123456789abcdef"[(hash >> (4 * place)) as usize & 15]);
    [b'"']
        .into_iter()
        .chain(digits)
        .chain([b'"'])
        .for_each(|byte| tag.push(char::from(byte & 0x7f)));
    tag
}

/// The fields of an error or a redirect. A rule that makes files cacheable must not do the same for a 404.
pub fn plain_lines(config: &config::Site) -> Lines {
    let mut fields = Fields::of_site(config);
    fields.set("Cache-Control", "no-cache");
    fields.take("Content-Type");
    fields.take("Content-Encoding");
    fields.vary_by_origin(config);
    let mut lines = Lines::default();
    fields.write(&mut lines);
    lines
}

/// Fields by name, while rules may still replace them.
struct Fields<'a>(SmallVec<[(&'a str, Cow<'a, str>); 4]>);

impl<'a> Fields<'a> {
    fn of_site(config: &'a config::Site) -> Self {
        let mut fields = Self(SmallVec::new());
        fields.0.push(("Cache-Control", "no-cache".into()));
        fields.0.push(("X-Content-Type-Options", "nosniff".into()));
        config.headers.iter().for_each(|(name, _)| drop(fields.take(name)));
        // A name given twice is sent twice, as `Transport` may be.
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
        let kept = rule.split(',').map(str::trim).filter(|directive| {
            !directive.is_empty()
                && !directive.eq_ignore_ascii_case("public")
                && !directive.eq_ignore_ascii_case("private")
        });
        self.0.push((
            "Cache-Control",
            ["private"].into_iter().chain(kept).collect::<Vec<_>>().join(", ").into(),
        ));
    }

    fn write(&self, lines: &mut Lines) {
        for (name, value) in &self.0 {
            lines.add(name, &**value);
        }
    }
}
