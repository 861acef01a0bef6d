//! The open access logs, and which site writes to which.

use std::sync::Arc;

use super::events;
use super::sink::{Destination, Sink};
use crate::config::{Config, LogTarget};
use crate::error::Error;

#[derive(Default)]
pub struct AccessLogs {
    pub all: Vec<(LogTarget, Arc<Sink>)>,
    /// By site, and last for no site: an index into `all`.
    routes: Vec<Option<usize>>,
}

impl AccessLogs {
    /// Those that `earlier` has stay as they are. New ones get their share of `capacity`.
    pub fn open(
        config: &Config,
        capacity: u64,
        earlier: &Self,
        open: impl Fn(&LogTarget) -> Result<Destination, Error>,
    ) -> Result<Self, Error> {
        let targets = config.access_logs();
        let start = |target: &LogTarget| match earlier.all.iter().find(|(it, _)| it == target) {
            Some((_, sink)) => Ok(Arc::clone(sink)),
            None => {
                let share = (capacity as usize / targets.len()).max(2 * super::access::BATCH);
                Sink::start("access-log", share, open(target)?, events::report_log_failure)
                    .map_err(|error| Error::new(format!("cannot start a log's thread: {error}")))
            }
        };
        let all = targets
            .iter()
            .map(|&target| Ok((target.clone(), start(target)?)))
            .collect::<Result<_, Error>>()?;
        let wanted = config.sites.iter().map(|site| &site.access_log).chain([&config.access_log]);
        Ok(Self {
            all,
            routes: wanted
                .map(|it| targets.iter().position(|&target| Some(target) == it.as_ref()))
                .collect(),
        })
    }

    #[inline]
    pub fn for_host(&self, host: &[u8], config: &Config) -> Option<&Arc<Sink>> {
        self.all.first()?;
        Some(&self.all[self.routes[config.site_for(host).unwrap_or(config.sites.len())]?].1)
    }
}
