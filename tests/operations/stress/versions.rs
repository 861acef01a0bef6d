//! The oracle: what each file has held, and whether a response is one of those versions.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use crate::support::{MIB, letters};

/// Prime, so that a misplaced block shows, and short, so that the text compresses quickly.
pub const PERIOD: usize = 16_381;
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| letters(1, PERIOD).repeat(MIB / PERIOD));

/// A file's content, as runs of one endless text: where each ends, and how far the text is shifted.
#[derive(Clone, Debug, Default)]
pub struct Version(Vec<(usize, usize)>);

impl Version {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |&(end, _)| end)
    }

    pub fn truncated(&self, length: usize) -> Version {
        let starts = [0].into_iter().chain(self.0.iter().map(|&(end, _)| end));
        let kept = self.0.iter().zip(starts).filter(|&(_, start)| start < length);
        Version(kept.map(|(&(end, shift), _)| (end.min(length), shift)).collect())
    }

    pub fn extended(mut self, length: usize, shift: usize) -> Version {
        self.0.extend((length > self.len()).then_some((length, shift)));
        self
    }

    /// This, and from its end on whatever `older` has there.
    pub fn over(mut self, older: &Version) -> Version {
        let length = self.len();
        self.0.extend(older.0.iter().filter(|&&(end, _)| end > length));
        self
    }

    pub fn bytes(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(range.len());
        for &(end, shift) in &self.0 {
            while let at = range.start + bytes.len()
                && at < end.min(range.end)
            {
                let text = &TEXT[(at + shift) % PERIOD..];
                bytes.extend_from_slice(&text[..text.len().min(end.min(range.end) - at)]);
            }
        }
        bytes
    }

    pub fn whole(&self) -> Vec<u8> {
        self.bytes(0..self.len())
    }
}

/// What a complete response says of its file: its length, and parts of it in ascending order.
pub struct Observed {
    pub length: usize,
    pub parts: Vec<(usize, Vec<u8>)>,
}

impl Observed {
    fn is(&self, version: &Version) -> bool {
        self.length == version.len() && self.first_difference(version).is_none()
    }

    fn first_difference(&self, version: &Version) -> Option<usize> {
        self.parts.iter().find_map(|(start, part)| {
            let expected = version.bytes(*start..start + part.len());
            // Comparing blocks first spares a debug build most of the work.
            let blocks = part.chunks(4096).zip(expected.chunks(4096));
            let skipped: usize = blocks.take_while(|(a, b)| a == b).map(|(a, _)| a.len()).sum();
            let at = (skipped..part.len()).find(|&at| expected.get(at) != Some(&part[at]))?;
            Some(start + at)
        })
    }
}

/// The states that a file passes through during a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passage {
    None,
    /// Ever longer beginnings of the new version, from this length on.
    Prefixes(usize),
    /// The new version up to a point, and the old one after it.
    Overlay,
    /// The same through a mapping, where the file's times change before its bytes do.
    Mapped,
}

#[derive(Clone, Debug)]
struct Write {
    old: Version,
    new: Version,
    passage: Passage,
    has_ended: bool,
}

impl Write {
    fn state_that_is(&self, observed: &Observed) -> Option<Version> {
        let midway = match self.passage {
            Passage::None => None,
            Passage::Prefixes(least) => Some(self.new.truncated(observed.length.max(least))),
            Passage::Overlay | Passage::Mapped => {
                let point = observed.first_difference(&self.new).unwrap_or(observed.length);
                Some(self.new.truncated(point).over(&self.old))
            }
        };
        [self.old.clone(), self.new.clone()].into_iter().chain(midway).find(|it| observed.is(it))
    }
}

/// What a file may have been between the sending of a request and the arrival of its head.
#[derive(Debug)]
pub struct Window {
    before: Version,
    overlapping: Vec<Write>,
}

impl Window {
    pub fn version_that_is(&self, observed: &Observed) -> Option<Version> {
        let written = || self.overlapping.iter().find_map(|write| write.state_that_is(observed));
        observed.is(&self.before).then(|| self.before.clone()).or_else(written)
    }

    pub fn saw_a_write(&self) -> bool {
        !self.overlapping.is_empty()
    }

    /// A tag made from a large file's times cannot tell apart the two sides of one store.
    pub fn tags_are_exact(&self) -> bool {
        let is_mapped = |write: &Write| write.passage == Passage::Mapped;
        self.before.len() <= MIB || !self.overlapping.iter().any(is_mapped)
    }
}

/// The bodies that one strong tag has had.
struct Tagged {
    coding: Option<String>,
    seen: Vec<(Version, Range<usize>)>,
}

/// The writes to one file, which has one writer. Their order stands in for a clock.
#[derive(Default)]
pub struct History {
    writes: Mutex<Vec<Write>>,
    tags: Mutex<HashMap<String, Tagged>>,
}

impl History {
    pub fn current(&self) -> Version {
        self.writes.lock().unwrap().last().map(|write| write.new.clone()).unwrap_or_default()
    }

    pub fn record(&self, new: &Version, passage: Passage, write: impl FnOnce()) {
        self.record_unfinished(new, passage, write);
        self.writes.lock().unwrap().last_mut().unwrap().has_ended = true;
    }

    /// For a write that need not show until the next one has ended.
    pub fn record_unfinished(&self, new: &Version, passage: Passage, write: impl FnOnce()) {
        let entry = Write { old: self.current(), new: new.clone(), passage, has_ended: false };
        self.writes.lock().unwrap().push(entry);
        write();
    }

    /// Runs `ask`, which sends a request and waits for its head.
    pub fn during<T>(&self, ask: impl FnOnce() -> T) -> (T, Window) {
        let ended = self.writes.lock().unwrap().iter().rposition(|write| write.has_ended).unwrap();
        let answer = ask();
        let writes = self.writes.lock().unwrap();
        (
            answer,
            Window { before: writes[ended].new.clone(), overlapping: writes[ended + 1..].to_vec() },
        )
    }

    /// Whether it is a version that the file had at some other time.
    pub fn ever_was(&self, observed: &Observed) -> bool {
        let writes = self.writes.lock().unwrap();
        writes.iter().any(|write| observed.is(&write.new))
    }

    /// Notes that `version` came with a strong tag, and tells whether earlier bodies with it agree.
    pub fn agrees_with_tag(
        &self,
        tag: &str,
        coding: Option<&str>,
        version: &Version,
        observed: &Observed,
    ) -> bool {
        let mut tags = self.tags.lock().unwrap();
        let first = || Tagged { coding: coding.map(str::to_owned), seen: vec![] };
        let tagged = tags.entry(tag.to_owned()).or_insert_with(first);
        let mut agrees = tagged.coding.as_deref() == coding;
        for (start, part) in &observed.parts {
            let end = start + part.len();
            agrees &= tagged.seen.iter().all(|(earlier, range)| {
                let shared = range.start.max(*start)..range.end.min(end);
                let is_same = || {
                    earlier.0 == version.0
                        || earlier.bytes(shared.clone()) == version.bytes(shared.clone())
                };
                earlier.len() == version.len() && is_same()
            });
            if !tagged.seen.iter().any(|(_, range)| range.start <= *start && end <= range.end) {
                tagged.seen.push((version.clone(), *start..end));
            }
        }
        agrees
    }
}

#[test]
fn oracle_accepts_a_state_of_a_write_only_if_the_request_overlapped_it() {
    let version = |length, shift| Version::default().extended(length, shift);
    let (old, new) = (version(9000, 1), version(9900, 2));
    let history = History::default();
    history.record(&old, Passage::None, || ());
    let ((), during) = history.during(|| history.record(&new, Passage::Overlay, || ()));
    let ((), after) = history.during(|| ());
    for (content, expected) in [
        (new.whole(), [true, true]),
        (old.whole(), [true, false]),
        ([new.bytes(0..5000), old.bytes(5000..9000)].concat(), [true, false]),
        (new.bytes(0..9500), [true, false]),
        (new.bytes(0..5000), [false, false]),
        ([old.bytes(0..5000), new.bytes(5000..9000)].concat(), [false, false]),
        ([old.bytes(0..8999), vec![0]].concat(), [false, false]),
    ] {
        let observed = Observed { length: content.len(), parts: vec![(0, content)] };
        assert_eq!([&during, &after].map(|it| it.version_that_is(&observed).is_some()), expected);
    }
}
