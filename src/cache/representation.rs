//! The bytes of one version of a file in one encoding, with the tag and the head that announce them.

use std::fmt::{Display, Write};
use std::sync::OnceLock;

use super::changes::Changes;
use super::content::{Content, MAX_IN_MEMORY, Memory};
use super::revision::Revision;
use crate::clock::Moment;
use crate::http::encoding::Encoding;
use crate::http::fields::{Lines, split_once};

pub struct Representation {
    pub content: Content,
    /// Of the file that holds these bytes, or that they were compressed from.
    pub revision: Revision,
    pub etag: Tag,
    pub is_utf8: bool,
    pub origin: Origin,
    pub coding: Coding,
    pub modified: Option<u64>,
    pub head: Head,
    /// The head as HTTP/2 wants it, made at first need.
    pub hpack: OnceLock<Box<[u8]>>,
    /// The same for HTTP/3.
    pub qpack: OnceLock<Box<[u8]>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Identity,
    Encoded(Encoding),
    /// zstd, with a dictionary that the client holds.
    Delta,
}

impl Coding {
    /// For `Content-Encoding`.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Identity => None,
            Self::Encoded(encoding) => Some(encoding.name()),
            Self::Delta => Some("dcz"),
        }
    }

    pub fn encoding(self) -> Option<Encoding> {
        if let Self::Encoded(encoding) = self { Some(encoding) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// As it is on disk, or as it was generated.
    Stored,
    Compressed(Effort),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    /// A client is waiting, or soon will be.
    Quick,
    /// The file is popular and the server has time.
    Thorough,
}

impl Representation {
    pub fn version(&self) -> Version {
        let Self { revision, etag, is_utf8, .. } = *self;
        Version { content: self.content.clone(), revision, etag, is_utf8 }
    }
}

/// Bytes and the tag that names them: a representation that has no head yet.
#[derive(Clone)]
pub struct Version {
    pub content: Content,
    pub revision: Revision,
    pub etag: Tag,
    pub is_utf8: bool,
}

impl Version {
    /// Tagged by content, so the tag survives a redeploy and agrees between replicas.
    pub fn in_memory(bytes: Vec<u8>, revision: Revision) -> Self {
        let (etag, is_utf8) = (hash_tag(&bytes), str::from_utf8(&bytes).is_ok());
        Self { content: Content::Memory(Memory::counted(bytes)), revision, etag, is_utf8 }
    }

    /// Whether these are the bytes that had this tag and revision.
    pub fn is_same_as(&self, etag: Tag, then: &Revision, changes: &Changes, now: Moment) -> bool {
        let stat = &self.revision.stat;
        let is_tagged_by_content =
            stat.len <= MAX_IN_MEMORY || matches!(self.content, Content::Memory(_));
        self.etag == etag && (is_tagged_by_content || then.is_current(stat, changes, now))
    }

    /// Weakly tagged, so that compressing again, harder, keeps 304s working.
    pub fn compressed(&self, bytes: Vec<u8>, suffix: impl Display) -> Self {
        let mut etag = Tag::new();
        write!(etag, "W/{}-{suffix}\"", self.etag.trim_end_matches('"'))
            .expect("a tag has room for the longest name");
        Self { content: Content::Memory(Memory::counted(bytes)), etag, ..*self }
    }
}

pub fn hash_tag(bytes: &[u8]) -> Tag {
    let hash = twox_hash::XxHash3_64::oneshot(bytes);
    let digits =
        (0..16).rev().map(|place| b"0123456789abcdef"[(hash >> (4 * place)) as usize & 15]);
    let mut tag = Tag::new();
    [b'"']
        .into_iter()
        .chain(digits)
        .chain([b'"'])
        .for_each(|byte| tag.push(char::from(byte & 0x7f)));
    tag
}

/// An entity tag, with its quotes.
pub type Tag = arrayvec::ArrayString<36>;

/// The fields of a 200, ordered so that every other response takes a stretch of them.
pub struct Head {
    pub lines: Lines,
    /// Where `Last-Modified`, `Accept-Ranges`, `Content-Type` and `Content-Length` start.
    pub marks: [usize; 4],
}

impl Head {
    pub fn whole(&self) -> &Lines {
        &self.lines
    }

    /// What a 304 repeats (RFC 9110 §15.4.5), and the configured fields.
    pub fn caching(&self) -> &[u8] {
        &self.lines.as_bytes()[..self.marks[0]]
    }

    pub fn caching_without_tag(&self) -> &[u8] {
        split_once(self.caching(), b'\n').map_or(&[], |(_, rest)| rest)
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
