//! The thread that keeps the loops' certificates in step with the state directory, and starts what is due.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use instant_acme::AccountCredentials;

use super::attempt::{self, TICK};
use super::certificate::{Issued, for_challenge};
use super::schedule::Schedule;
use super::state::{ACCOUNT, State};
use crate::certs::managed::{self, Challenge};
use crate::certs::store::Certificates;
use crate::clock::Date;
use crate::config::{Authority, Config};
use crate::error::Error;
use crate::observe::events;
use crate::observe::metrics::CertificateStatus;
use crate::sys::process::{self, User};

/// Each has a thread, so that a name that fails slowly holds up no other.
const MAX_ATTEMPTS: usize = 16;
/// After an attempt that could not even store its failure.
const PAUSE: Duration = Duration::from_secs(300);

pub fn terms(authority: &Authority) -> String {
    let whose = match authority.is_lets_encrypt() {
        true => "Let's Encrypt (https://letsencrypt.org/repository/)",
        false => &authority.directory,
    };
    format!("--acme accepts the terms of service of {whose}")
}

pub fn threads(config: &Config) -> usize {
    if config.acme_names.is_empty() { 0 } else { 1 + config.acme_names.len().min(MAX_ATTEMPTS) }
}

/// Finds any damage in the state. Changes nothing, and contacts nobody.
pub fn check(config: &Config) -> Result<(), Error> {
    let Some(state) = State::open(config)? else { return Ok(()) };
    state.record::<AccountCredentials>(ACCOUNT)?;
    config.acme_names.iter().try_for_each(|name| Name::default().read(name, &state))
}

pub struct Renewer {
    state: Arc<State>,
    certificates: Arc<Certificates>,
    names: BTreeMap<String, Name>,
}

#[derive(Default)]
struct Name {
    /// With its file's content.
    certificate: Option<(Vec<u8>, Issued)>,
    schedule: Schedule,
    challenge: Option<Challenge>,
    /// Why its files cannot be used. Nothing is ordered meanwhile, and the last good certificate stays.
    fault: Option<Error>,
    /// Its attempt's thread holds the other reference.
    attempt: Arc<()>,
}

impl Renewer {
    /// Loads what is stored, which must be whole. `None` if no name needs it.
    pub fn new(
        config: &Config,
        certificates: &Arc<Certificates>,
        user: Option<&User>,
    ) -> Result<Option<Self>, Error> {
        check(config)?;
        Ok(State::create(config, user)?.map(|state| {
            let mut renewer = Self {
                state: state.into(),
                certificates: Arc::clone(certificates),
                names: BTreeMap::new(),
            };
            renewer.refresh(config);
            renewer
        }))
    }

    pub fn spawn(mut self, config: impl Fn() -> Arc<Config> + Send + 'static) -> io::Result<()> {
        process::spawn("acme".into(), move || {
            loop {
                let (began, config) = (Instant::now(), config());
                self.refresh(&config);
                self.start_due(&config);
                std::thread::sleep(TICK.saturating_sub(began.elapsed()).max(TICK / 4));
            }
        })
    }

    fn refresh(&mut self, config: &Config) {
        self.names.retain(|name, _| config.acme_names.contains(name));
        for host in &config.acme_names {
            let name = self.names.entry(host.clone()).or_default();
            let fault = name.read(host, &self.state).err();
            if let Some(error) = fault.as_ref().filter(|_| fault != name.fault) {
                events::error(format_args!("{error}"));
            }
            name.fault = fault;
        }
        self.certificates.managed.replace(
            self.names.iter().map(|(host, name)| (host.clone(), name.view(host))).collect(),
        );
    }

    fn start_due(&self, config: &Arc<Config>) {
        let (now, is_running) =
            (Date::now().seconds, |name: &Name| Arc::strong_count(&name.attempt) > 1);
        let room = MAX_ATTEMPTS
            .saturating_sub(self.names.values().filter(|name| is_running(name)).count());
        let is_due =
            |name: &Name| name.fault.is_none() && name.schedule.due(name.issued(), now).is_some();
        for (host, name) in
            self.names.iter().filter(|(_, name)| is_due(name) && !is_running(name)).take(room)
        {
            let (host, config, state, running) = (
                host.clone(),
                Arc::clone(config),
                Arc::clone(&self.state),
                Arc::clone(&name.attempt),
            );
            let attempt = move || {
                let _running = running;
                if let Err(error) = attempt::run(&host, &config, &state) {
                    events::error(format_args!("cannot get a certificate for {host}: {error}"));
                    std::thread::sleep(PAUSE);
                }
            };
            // It stays due, so the next tick tries again.
            process::spawn("acme-order".into(), attempt).ok();
        }
    }
}

impl Name {
    fn read(&mut self, host: &str, state: &State) -> Result<(), Error> {
        let stored = state.certificate(host, self.certificate.as_ref())?;
        // One whose file is deleted serves until its successor is there.
        self.certificate =
            stored.or(self.certificate.take().map(|(_, issued)| (Vec::new(), issued)));
        self.schedule = state.record(host)?.unwrap_or_default();
        if self.schedule.challenge.as_ref()
            != self.challenge.as_ref().map(|it| &it.key_authorization)
        {
            self.challenge = self.schedule.challenge.clone().and_then(|key_authorization| {
                Some(Challenge {
                    certificate: for_challenge(host, &key_authorization)?,
                    key_authorization,
                })
            });
        }
        Ok(())
    }

    /// The one that is stored.
    fn issued(&self) -> Option<&Issued> {
        self.certificate.as_ref().filter(|(pem, _)| !pem.is_empty()).map(|(_, issued)| issued)
    }

    fn view(&self, host: &str) -> managed::Name {
        let issued = self.certificate.as_ref().map(|(_, issued)| issued);
        managed::Name {
            certificate: issued.map(|it| Arc::clone(&it.key)),
            challenge: self.challenge.clone(),
            status: CertificateStatus {
                name: host.into(),
                expires: issued.map_or(0, |it| it.not_after),
                failures: self.schedule.failures,
                last_error: self
                    .fault
                    .as_ref()
                    .map(Error::to_string)
                    .or(self.schedule.last_error.clone()),
            },
        }
    }
}
