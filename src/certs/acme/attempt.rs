//! Does what is due for one name, unless a replica is doing it.

use std::path::Path;
use std::time::Duration;

use instant_acme::ChallengeType;

use super::authority::Session;
use super::certificate::Issued;
use super::schedule::{Due, Failure, FailureKind, Schedule};
use super::state::State;
use crate::clock::Date;
use crate::config::{Config, Role};
use crate::error::Error;
use crate::observe::events;

/// How often each replica reads the state.
pub const TICK: Duration = Duration::from_millis(400);

pub fn run(name: &str, config: &Config, state: &State) -> Result<(), Error> {
    let Some(_lock) = state.lock(name, false)? else { return Ok(()) };
    // Only under the lock is it certain that nobody else has just done it.
    let certificate = state.certificate(name, None)?.map(|(_, issued)| issued);
    let mut schedule: Schedule = state.record(name)?.unwrap_or_default();
    match (schedule.due(certificate.as_ref(), Date::now().seconds), &certificate) {
        (None, _) => return Ok(()),
        (Some(Due::AskForWindow), Some(certificate)) => {
            let window =
                Session::open(&config.authority, state).ok().and_then(|it| it.window(certificate));
            schedule.plan(certificate, window, Date::now().seconds);
        }
        _ => match order(name, config, state, &schedule, certificate.as_ref()) {
            Ok(issued) => {
                let until =
                    humantime::format_rfc3339_seconds(Date::at(issued.not_after).system_time());
                events::info(format_args!("got a certificate for {name}, valid until {until}"));
                schedule = Schedule::default();
            }
            Err(failure) => {
                let now = Date::now().seconds;
                schedule.back_off(&failure, certificate.as_ref(), now);
                let wait = humantime::format_duration(Duration::from_secs(schedule.retry_at - now));
                events::error(format_args!(
                    "cannot get a certificate for {name}: {}; trying again in {wait}",
                    failure.reason
                ));
            }
        },
    }
    state.store_record(name, &schedule)
}

fn order(
    name: &str,
    config: &Config,
    state: &State,
    schedule: &Schedule,
    replaced: Option<&Issued>,
) -> Result<Issued, Failure> {
    // No order is placed whose result could not be kept.
    state.store_record(name, schedule)?;
    let session = Session::open(&config.authority, state)?;
    let order = |kind| {
        session.order(name, replaced, &kind, |key_authorization| {
            state.store_record(
                name,
                &Schedule { challenge: Some(key_authorization.into()), ..schedule.clone() },
            )?;
            std::thread::sleep(3 * TICK);
            Ok(())
        })
    };
    let has_plain_port =
        config.listeners.iter().any(|it| matches!(it.role, Role::Plain | Role::RedirectHttp));
    let pem = match order(ChallengeType::TlsAlpn01) {
        Err(first) if first.kind == FailureKind::Challenge && has_plain_port => {
            events::warn(format_args!(
                "TLS-ALPN-01 failed for {name}, so HTTP-01 is next: {}",
                first.reason
            ));
            order(ChallengeType::Http01).map_err(|second| match second.kind {
                FailureKind::Challenge => second,
                _ => Failure {
                    reason: format!("{}; and then {}", first.reason, second.reason),
                    ..second
                },
            })?
        }
        outcome => outcome?,
    };
    let keep = || {
        let issued = Issued::parse(pem.as_bytes(), Path::new("the authority's answer"))?;
        state.store_certificate(name, pem.as_bytes()).map(|()| issued)
    };
    keep().map_err(|error| Failure::from(error).after_issuance())
}
