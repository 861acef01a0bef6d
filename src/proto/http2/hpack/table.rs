//! The static table, and a decoder's dynamic table (§2.3). Entries are classified and checked as they go in.

use std::collections::VecDeque;
use std::sync::LazyLock;

use crate::proto::field_line::{FieldLine, Name};

/// The size that a dynamic table starts with (RFC 9113 §6.5.2). We announce no other.
pub const DEFAULT_SIZE: usize = 4096;

/// Appendix A. The first has index 1.
#[rustfmt::skip]
pub const STATIC: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"), (":path", "/index.html"),
    (":scheme", "http"), (":scheme", "https"), (":status", "200"), (":status", "204"), (":status", "206"),
    (":status", "304"), (":status", "400"), (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""), ("accept", ""),
    ("access-control-allow-origin", ""), ("age", ""), ("allow", ""), ("authorization", ""), ("cache-control", ""),
    ("content-disposition", ""), ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""), ("date", ""), ("etag", ""),
    ("expect", ""), ("expires", ""), ("from", ""), ("host", ""), ("if-match", ""), ("if-modified-since", ""),
    ("if-none-match", ""), ("if-range", ""), ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""),
    ("location", ""), ("max-forwards", ""), ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""),
    ("referer", ""), ("refresh", ""), ("retry-after", ""), ("server", ""), ("set-cookie", ""),
    ("strict-transport-security", ""), ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""), ("via", ""),
    ("www-authenticate", ""),
];

static STATIC_LINES: LazyLock<[FieldLine<'static>; STATIC.len()]> = LazyLock::new(|| {
    STATIC.map(|(name, value)| FieldLine::new(Name::new(name.as_bytes()), value.as_bytes()))
});

pub struct Table {
    /// Newest first.
    entries: VecDeque<Entry>,
    /// Oldest first, after those of evicted entries that have not been dropped yet.
    values: Vec<u8>,
    size: usize,
    max_size: usize,
}

struct Entry {
    name: Name,
    /// Its value's place in [`Table::values`], which is at most twice as long as the table is large.
    start: u16,
    end: u16,
    is_valid: bool,
}

impl Table {
    pub fn new() -> Self {
        Self { entries: VecDeque::new(), values: Vec::new(), size: 0, max_size: DEFAULT_SIZE }
    }

    /// §2.3.3.
    #[inline]
    pub fn get(&self, index: usize) -> Option<FieldLine<'_>> {
        match index.checked_sub(STATIC.len() + 1) {
            None => STATIC_LINES.get(index.checked_sub(1)?).copied(),
            Some(position) => self.entries.get(position).map(|entry| self.line(entry)),
        }
    }

    /// §4.4.
    pub fn insert(&mut self, line: FieldLine<'_>) {
        self.evict_to(self.max_size.saturating_sub(line.size()));
        if line.size() <= self.max_size {
            let start = self.values.len() as u16;
            self.values.extend_from_slice(line.value);
            let end = self.values.len() as u16;
            self.entries.push_front(Entry { name: line.name, start, end, is_valid: line.is_valid });
            self.size += line.size();
        }
    }

    /// §4.3. `None` if it is more than we allow (§6.3).
    pub fn resize(&mut self, max_size: usize) -> Option<()> {
        self.max_size = Some(max_size).filter(|&it| it <= DEFAULT_SIZE)?;
        self.evict_to(max_size);
        Some(())
    }

    pub fn heap_size(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>() + self.values.capacity()
    }

    #[inline]
    fn line(&self, entry: &Entry) -> FieldLine<'_> {
        let value = &self.values[entry.start.into()..entry.end.into()];
        FieldLine { name: entry.name, value, is_valid: entry.is_valid }
    }

    fn evict_to(&mut self, size: usize) {
        while self.size > size
            && let Some(oldest) = self.entries.pop_back()
        {
            self.size -= self.line(&oldest).size();
        }
        // Waiting until half of the bytes are evicted ones keeps the cost of moving the rest constant per byte.
        let evicted = self.entries.back().map_or(self.values.len() as u16, |oldest| oldest.start);
        if usize::from(evicted) > self.values.len() / 2 {
            self.values.drain(..usize::from(evicted));
            for entry in &mut self.entries {
                (entry.start, entry.end) = (entry.start - evicted, entry.end - evicted);
            }
        }
    }
}
