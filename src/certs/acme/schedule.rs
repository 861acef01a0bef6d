//! When to talk to the authority about a name. Pure; times are seconds since 1970.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::certificate::Issued;

const HOUR: u64 = 3600;
/// How often to ask for the renewal window, whatever the authority says (RFC 9773 §4.3.2).
const ASK_EVERY: RangeInclusive<u64> = 60..=24 * HOUR;
/// A clock that was wrong, or an authority's slip, must not stop renewals for good.
const MAX_WAIT: u64 = 7 * 24 * HOUR;

/// What is stored beside a name's certificate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub renewal: Option<Renewal>,
    /// Failed attempts in a row.
    pub failures: u32,
    /// Those among them that count against the authority's limits.
    #[serde(default)]
    pub refusals: u32,
    pub retry_at: u64,
    pub last_error: Option<String>,
    /// The key authorization of the order under way, which every replica serves.
    pub challenge: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    /// Of the certificate that this is about.
    pub serial: String,
    pub at: u64,
    /// When to ask the authority again whether that has changed.
    pub ask_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Due {
    Order,
    AskForWindow,
}

impl Schedule {
    pub fn due(&self, certificate: Option<&Issued>, now: u64) -> Option<Due> {
        if (now + 1..=now + MAX_WAIT).contains(&self.retry_at) {
            return None;
        }
        let Some(certificate) = certificate else { return Some(Due::Order) };
        match self.renewal.as_ref().filter(|it| it.serial == certificate.serial) {
            Some(renewal) if now >= renewal.at => Some(Due::Order),
            Some(renewal) if now < renewal.ask_at => None,
            _ => Some(Due::AskForWindow),
        }
    }

    /// `suggested` is the authority's window, and how long it holds. Without one, an earlier one stands.
    pub fn plan(
        &mut self,
        certificate: &Issued,
        suggested: Option<(RangeInclusive<u64>, u64)>,
        now: u64,
    ) {
        let after =
            |hundredths: u64| certificate.not_before + certificate.lifetime() * hundredths / 100;
        let earlier =
            self.renewal.take().filter(|it| it.serial == certificate.serial).map(|it| it.at);
        let (window, holds_for) =
            suggested.unwrap_or((earlier.map_or(after(63)..=after(67), |it| it..=it), 6 * HOUR));
        let at = earlier.filter(|it| window.contains(it)).unwrap_or_else(|| fastrand::u64(window));
        // An authority that wants each new certificate renewed at once must not get an order a second.
        let earliest =
            if earlier.is_none() { now + (certificate.lifetime() / 10).clamp(1, HOUR) } else { 0 };
        self.renewal = Some(Renewal {
            serial: certificate.serial.clone(),
            at: at.max(earliest).min(after(90).max(earliest.min(now + 60))),
            ask_at: now + holds_for.clamp(*ASK_EVERY.start(), *ASK_EVERY.end()),
        });
    }

    /// Refusals are tried again more slowly than an outage is. Let's Encrypt allows five failed challenges an hour, and
    /// an attempt may fail two.
    pub fn back_off(&mut self, failure: &Failure, certificate: Option<&Issued>, now: u64) {
        let is_refusal = failure.kind != FailureKind::Outage;
        let (first, growth, longest) = match is_refusal {
            true => (120, 8u64.saturating_pow(self.refusals), 6 * HOUR),
            false => (2, 2u64.saturating_pow(self.failures), HOUR / 4),
        };
        self.refusals = self.refusals.saturating_add(is_refusal.into());
        let longest = certificate.map_or(longest, |it| longest.min(it.lifetime() / 20).max(first));
        let wait = first.saturating_mul(growth).min(longest);
        let wait = fastrand::u64(wait..=wait + wait / 2)
            .max(failure.retry_after.unwrap_or(0))
            .min(MAX_WAIT);
        (self.failures, self.retry_at) = (self.failures.saturating_add(1), now + wait);
        (self.last_error, self.challenge) = (Some(failure.reason.clone()), None);
    }
}

#[derive(Debug)]
pub struct Failure {
    /// With the likely cause.
    pub reason: String,
    pub kind: FailureKind,
    pub retry_after: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// Of the authority, the network or our own storage.
    Outage,
    /// Another kind of challenge may do.
    Challenge,
    Refusal,
}

impl Failure {
    /// The certificate that was lost counts against the authority's limits.
    pub fn after_issuance(self) -> Self {
        Self { kind: FailureKind::Refusal, ..self }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { reason: error.to_string(), kind: FailureKind::Outage, retry_after: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::certs::acme::certificate::for_challenge;

    const DAY: u64 = 24 * HOUR;

    fn issued(days: u64) -> Issued {
        Issued {
            key: for_challenge("a", "b").unwrap(),
            not_before: 0,
            not_after: days * DAY,
            serial: "1".into(),
        }
    }

    #[test]
    fn without_a_window_renewal_comes_at_two_thirds_of_any_lifetime() {
        for days in [1, 6, 45, 90] {
            let (mut schedule, certificate) = (Schedule::default(), issued(days));
            assert_eq!(schedule.due(Some(&certificate), 0), Some(Due::AskForWindow));
            schedule.plan(&certificate, None, 0);
            assert_eq!(schedule.due(Some(&certificate), 1), None);
            assert_eq!(
                schedule.due(Some(&certificate), days * DAY * 6 / 10),
                Some(Due::AskForWindow)
            );
            assert_eq!(schedule.due(Some(&certificate), days * DAY * 7 / 10), Some(Due::Order));
        }
    }

    #[test]
    fn the_authoritys_window_is_followed_within_the_lifetime() {
        let (mut schedule, certificate) = (Schedule::default(), issued(90));
        let mut plan = |window: Option<RangeInclusive<u64>>| {
            schedule.plan(&certificate, window.map(|it| (it, HOUR)), DAY);
            schedule.renewal.as_ref().unwrap().at
        };
        let first = plan(Some(20 * DAY..=22 * DAY));
        assert!((20 * DAY..=22 * DAY).contains(&first));
        assert_eq!([plan(Some(20 * DAY..=22 * DAY)), plan(None)], [first; 2]);
        assert_eq!(plan(Some(100 * DAY..=101 * DAY)), 81 * DAY);
        assert!(plan(Some(0..=1)) <= 1);
    }

    #[test]
    fn waits_grow_with_jitter_and_honour_retry_after() {
        let mut schedule = Schedule::default();
        let refusal =
            |retry_after| Failure { reason: "no".into(), kind: FailureKind::Refusal, retry_after };
        for least in [2, 4, 8, 16] {
            schedule.back_off(&std::io::Error::other("down").into(), None, 0);
            assert!((least..=least * 3 / 2).contains(&schedule.retry_at));
        }
        for least in [120, 960, 7680, 6 * HOUR, 6 * HOUR] {
            schedule.back_off(&refusal(None), None, 0);
            assert!((least..=least * 3 / 2).contains(&schedule.retry_at));
        }
        schedule.back_off(&refusal(Some(2 * DAY)), None, 0);
        assert_eq!(
            [2 * DAY - 1, 2 * DAY].map(|now| schedule.due(None, now)),
            [None, Some(Due::Order)]
        );
    }
}
