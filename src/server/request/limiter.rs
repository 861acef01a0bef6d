//! `--limit-requests`, by the generic cell rate algorithm, in a table of fixed size that all loops share.
//!
//! A new address takes the place of the one in its bucket that has asked least. So a crowd is never refused for another's
//! requests, and cannot push out the record of one that floods.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::quality::RandomState;

use crate::clock::Moment;
use crate::sys;

/// More than nine pages in ten need.
const BURST: u64 = 200;
const BUCKETS: usize = 1 << 14;
const SLOTS_PER_BUCKET: usize = 4;
/// A slot has a fingerprint of its address above this many bits of microseconds.
const TIME_BITS: u32 = 49;

pub struct RequestLimiter {
    /// Each holds the time by which its address's requests would have come at the limited rate.
    slots: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl RequestLimiter {
    pub fn new() -> Self {
        Self {
            slots: sys::process::zeroed_counters(BUCKETS * SLOTS_PER_BUCKET),
            hasher: RandomState::default(),
        }
    }

    /// Counts a request, or says how long it must wait. Loops may lose each other's counts.
    #[inline]
    pub fn admit(&self, address: IpAddr, per_second: usize, now: Moment) -> Result<(), Duration> {
        let (hash, now) = (self.hasher.hash_one(address), now.as_micros());
        let bucket = &self.slots[hash as usize % BUCKETS * SLOTS_PER_BUCKET..][..SLOTS_PER_BUCKET];
        let (fingerprint, time) =
            (hash >> TIME_BITS, |slot: &AtomicU64| slot.load(Ordering::Relaxed) % (1 << TIME_BITS));
        let (slot, due) = match bucket
            .iter()
            .find(|slot| slot.load(Ordering::Relaxed) >> TIME_BITS == fingerprint)
        {
            Some(own) => (own, time(own).max(now)),
            None => (bucket.iter().min_by_key(|slot| time(slot)).expect("a bucket has slots"), now),
        };
        let interval = 1_000_000 / per_second as u64;
        let allowed = (BURST.max(per_second as u64) - 1) * interval;
        if due - now > allowed {
            return Err(Duration::from_micros(due - now - allowed));
        }
        slot.store(fingerprint << TIME_BITS | (due + interval), Ordering::Relaxed);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Moment = Moment::from_micros(1_000_000);

    fn admitted(limiter: &RequestLimiter, now: Moment) -> usize {
        (0..1000).filter(|_| limiter.admit([192, 0, 2, 1].into(), 10, now).is_ok()).count()
    }

    #[test]
    fn after_the_burst_requests_come_at_the_rate() {
        let limiter = RequestLimiter::new();
        assert_eq!(admitted(&limiter, START), 200);
        assert_eq!(
            limiter.admit([192, 0, 2, 1].into(), 10, START),
            Err(Duration::from_millis(100))
        );
        assert_eq!(admitted(&limiter, START + Duration::from_secs(3)), 30);
        assert_eq!(admitted(&limiter, START + Duration::from_secs(3600)), 200);
    }

    #[test]
    fn a_million_others_are_served_and_do_not_free_one_that_floods() {
        let limiter = RequestLimiter::new();
        admitted(&limiter, START);
        // One in 500 million has the same bucket and fingerprint.
        let refused =
            (0..1_000_000u32).filter(|n| limiter.admit(n.to_be_bytes().into(), 10, START).is_err());
        assert!(refused.count() <= 2);
        assert_eq!(admitted(&limiter, START), 0);
    }
}
