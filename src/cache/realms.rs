//! Which passwords an entry needs.

/// A set of a site's realms, by their indexes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Realms(u64);

impl Realms {
    pub fn only(index: usize) -> Self {
        Self(1 << index)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn indexes(self) -> impl Iterator<Item = u8> {
        (0..u64::BITS - self.0.leading_zeros())
            .filter(move |index| self.0 & (1 << index) != 0)
            .map(|index| index as u8)
    }
}
