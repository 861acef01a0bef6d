//! Remembers which passwords were right, since checking one is slow by design.

use std::collections::HashMap;
use std::time::Duration;

use crate::cache::key::{Key, KeyRef};
use crate::clock::Moment;

const LIFETIME: Duration = Duration::from_secs(60);
const CAPACITY: usize = 1024;

/// Each with the time at which it expires. The standard hasher is keyed strongly enough for secrets.
#[derive(Default)]
pub struct AuthCache(HashMap<Key, (bool, Moment)>);

impl AuthCache {
    pub fn get(&self, key: KeyRef<'_>, now: Moment) -> Option<bool> {
        let &(is_right, expires) = self.0.get(&key.to_key())?;
        (now < expires).then_some(is_right)
    }

    pub fn insert(&mut self, key: Key, is_right: bool, now: Moment) {
        if self.0.len() >= CAPACITY {
            // A flood of wrong guesses must not push out those who are logged in.
            let logged_in =
                |(_, (is_right, expires)): &(Key, (bool, Moment))| *is_right && now < *expires;
            self.0 = self.0.drain().filter(logged_in).take(CAPACITY / 2).collect();
        }
        self.0.insert(key, (is_right, now + LIFETIME));
    }
}
