//! Finds the few patterns that may match a path, so that thousands cost little more than one.

use std::hash::{BuildHasher, Hash};

use smallvec::{SmallVec, smallvec};

use super::pattern::{PLACEHOLDER, Pattern};

const ROOT: u64 = 0;
/// The step to the patterns that end at a node. No segment is empty.
const END: &[u8] = b"";

pub(super) type Candidates = SmallVec<[u32; 2]>;

/// A trie of leading segments. A node is named by the hash of the way to it, so a collision only adds candidates.
#[derive(Clone, Debug, Default)]
pub(super) struct PatternIndex(foldhash::HashMap<u64, Candidates>);

impl PatternIndex {
    /// `parameter` is a name and a value that the query must have.
    pub fn insert(&mut self, number: usize, pattern: &Pattern, parameter: Option<(&[u8], &[u8])>) {
        let mut node = ROOT;
        for step in pattern.leading_segments().chain((!pattern.has_wildcard()).then_some(END)) {
            node = self.child(node, step);
            self.0.entry(node).or_default();
        }
        let node =
            parameter.filter(|_| !pattern.has_wildcard()).map_or(node, |it| self.child(node, it));
        self.0.entry(node).or_default().push(number as u32);
    }

    /// Their numbers, in order.
    pub fn candidates<P: AsRef<[u8]>>(
        &self,
        path: &[u8],
        parameters: impl Iterator<Item = (P, P)> + Clone,
    ) -> Candidates {
        let mut numbers = self.0.get(&ROOT).cloned().unwrap_or_default();
        let mut visit =
            |node| self.0.get(&node).map(|found| numbers.extend_from_slice(found)).is_some();
        let mut level: SmallVec<[u64; 4]> = smallvec![ROOT];
        for segment in path.split(|&byte| byte == b'/').filter(|it| !it.is_empty()) {
            for parent in std::mem::take(&mut level) {
                let children = [segment, &[PLACEHOLDER]].map(|it| self.child(parent, it));
                level.extend(children.into_iter().filter(|&child| visit(child)));
            }
        }
        for end in level.into_iter().map(|node| self.child(node, END)) {
            if visit(end) {
                for (name, value) in parameters.clone() {
                    visit(self.child(end, (name.as_ref(), value.as_ref())));
                }
            }
        }
        numbers.sort_unstable();
        numbers
    }

    fn child(&self, parent: u64, step: impl Hash) -> u64 {
        self.0.hasher().hash_one((parent, step))
    }
}
