//! Whether each site's root is still there, for `/readyz` and the status page.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::Access;

use super::storage::Storage;
use crate::cache::site::Site;
use crate::clock::Moment;
use crate::disk::error::{Stop, classify, lacks_descriptor};
use crate::disk::resolve::Resolver;
use crate::disk::sched::{Deferred, IoPermit};
use crate::observe::events::{self, Escaped};
use crate::sys;

const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Roots(Mutex<State>);

#[derive(Default)]
struct State {
    sites: Vec<Arc<Site>>,
    /// Never while a check is under way.
    due: Moment,
    fault: Option<String>,
}

impl Roots {
    pub fn set_sites(&self, sites: Vec<Arc<Site>>) {
        self.lock().sites = sites;
    }

    /// What is wrong with the first root that cannot be served.
    pub fn fault(&self) -> Option<String> {
        self.lock().fault.clone()
    }

    /// True if the caller is to have a worker [check](Self::check).
    pub fn claim_check(&self, now: Moment) -> bool {
        let mut state = self.lock();
        let is_due = now >= state.due;
        if is_due {
            state.due = Moment::NEVER;
        }
        is_due
    }

    pub fn check(&self, storage: &Storage, permit: &IoPermit<'_>) -> Result<(), Deferred> {
        let (sites, now, mut fault) = (self.lock().sites.clone(), Moment::now(), None);
        for site in &sites {
            let shared = (&storage.watcher, &storage.directories);
            let root =
                Resolver::new(shared, permit, (site, b"/"), now, Duration::ZERO).directory(b"/");
            let entered = root.and_then(|it| {
                sys::file::check_access(&it.real, Access::EXEC_OK).map_err(classify)
            });
            let cause = match entered {
                Ok(()) => continue,
                Err(Stop::Deferred(deferred)) => return Err(deferred),
                Err(Stop::Absent(absence)) => absence.reason().to_owned(),
                // A shortage of descriptors passes, and is no fault of the root.
                Err(Stop::Failed(error)) if lacks_descriptor(&error) => continue,
                Err(Stop::Failed(error)) => error.to_string(),
            };
            fault = Some(format!(
                "cannot serve the root {}: {cause}",
                Escaped::path(site.config.root())
            ));
            break;
        }
        let mut state = self.lock();
        if let Some(fault) = fault.as_ref().filter(|_| state.fault != fault) {
            events::warn(format_args!("{fault}"));
        }
        (state.fault, state.due) = (fault, Moment::now() + CHECK_EVERY);
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
