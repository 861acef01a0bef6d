//! Content codings and the `Accept-Encoding` field (RFC 9110 §12.5.3).

use super::dictionary::DictionaryId;
use super::fields::weighted;
use super::request::{Field, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Brotli,
    Zstd,
    Gzip,
}

impl Encoding {
    /// Best compression first.
    pub const ALL: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    pub fn name(self) -> &'static str {
        ["br", "zstd", "gzip"][self as usize]
    }

    /// What a precompressed sibling adds to its source's name.
    pub fn suffix(self) -> &'static str {
        [".br", ".zst", ".gz"][self as usize]
    }
}

/// A set of encodings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encodings(u8);

impl Encodings {
    pub const ALL: Self = Self(0b111);

    fn such_that(holds: impl Fn(Encoding) -> bool) -> Self {
        Self(
            Encoding::ALL
                .into_iter()
                .map(|encoding| u8::from(holds(encoding)) << encoding as u8)
                .sum(),
        )
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Best compression first.
    pub fn iter(self) -> impl Iterator<Item = Encoding> {
        Encoding::ALL.into_iter().filter(move |&encoding| self.0 & (1 << encoding as u8) != 0)
    }
}

/// The encodings that a client takes in place of the plain file. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Accepted {
    pub all: Encodings,
    /// Those that share the highest weight.
    pub favourites: Encodings,
    /// What it holds, if it takes a delta from that.
    pub dictionary: Option<DictionaryId>,
}

impl Accepted {
    /// Makes a look-up find every precompressed sibling, yet selects the plain file.
    pub const ONLY_TO_PROBE: Self =
        Self { all: Encodings::ALL, favourites: Encodings(0), dictionary: None };

    pub fn by(request: &Request<'_>) -> Self {
        if !request.has(Field::AcceptEncoding) {
            return Self::default();
        }
        let (mut named, mut others, mut identity, mut delta) = ([None; 3], 0, 0, 0);
        for (name, weight) in request.list(Field::AcceptEncoding).map(weighted) {
            let is = |candidate: &str| name.eq_ignore_ascii_case(candidate.as_bytes());
            match Encoding::ALL.into_iter().find(|encoding| is(encoding.name())) {
                Some(encoding) => named[encoding as usize] = Some(weight),
                None if is("x-gzip") => named[Encoding::Gzip as usize] = Some(weight),
                None if is("identity") => identity = weight,
                None if is("dcz") => delta = weight,
                None if is("*") => others = weight,
                None => {}
            }
        }
        let weights = named.map(|weight| weight.unwrap_or(others));
        let at_least =
            |floor: u16| Encodings::such_that(|encoding| weights[encoding as usize] >= floor);
        let floor = identity.max(1);
        Self {
            all: at_least(floor),
            favourites: at_least(weights.into_iter().fold(floor, u16::max)),
            dictionary: if delta >= floor { DictionaryId::available_to(request) } else { None },
        }
    }
}
