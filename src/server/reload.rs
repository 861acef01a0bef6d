//! The thread that rereads the configuration, reopens the log and renews certificates, so that no loop has to.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sd_notify::NotifyState;

use super::certificates::Certificates;
use super::prepare::open_access_log;
use super::shared::{Settings, Shared};
use crate::config::Sources;
use crate::error::Error;
use crate::observe::events;

const CHECK_CERTIFICATES_EVERY: Duration = Duration::from_millis(500);

pub enum Command {
    Reload,
    ReopenLog,
}

pub fn spawn(
    sources: Sources,
    certificates: Arc<Certificates>,
    shared: Arc<Shared>,
) -> io::Result<mpsc::SyncSender<Command>> {
    let (sender, commands) = mpsc::sync_channel(16);
    let run = move || {
        loop {
            match commands.recv_timeout(CHECK_CERTIFICATES_EVERY) {
                Ok(Command::Reload) => {
                    if let Ok(now) = NotifyState::monotonic_usec_now() {
                        sd_notify::notify(&[NotifyState::Reloading, now]).ok();
                    }
                    match reload(&sources, &certificates, &shared) {
                        Ok(()) => events::info(format_args!("reloaded the configuration")),
                        Err(error) => events::error(format_args!(
                            "reload failed, so the old configuration stays: {error}"
                        )),
                    }
                    sd_notify::notify(&[NotifyState::Ready]).ok();
                }
                Ok(Command::ReopenLog) => match open_access_log(&shared.settings().config) {
                    Ok(destination) => {
                        shared.access_log.redirect(destination);
                        events::info(format_args!("reopened the access log"));
                    }
                    Err(error) => events::error(format_args!("{error}")),
                },
                Err(RecvTimeoutError::Timeout) => certificates.renew(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    };
    std::thread::Builder::new().name("reload".into()).spawn(run)?;
    Ok(sender)
}

/// Changes nothing unless all of it can be done.
fn reload(sources: &Sources, certificates: &Certificates, shared: &Shared) -> Result<(), Error> {
    let (mut config, old) = (sources.load()?, shared.settings());
    let old = &old.config;
    let access_log =
        (config.access_log != old.access_log).then(|| open_access_log(&config)).transpose()?;

    fn keep<T: Clone + PartialEq>(name: &str, new: &mut T, old: &T) {
        if std::mem::replace(new, old.clone()) != *old {
            events::warn(format_args!("the change to {name} needs a restart"));
        }
    }
    keep("listen, admin or redirect-http", &mut config.listeners, &old.listeners);
    keep("workers", &mut config.workers, &old.workers);
    keep("queue", &mut config.queue, &old.queue);
    keep("loops", &mut config.loops, &old.loops);
    keep("user", &mut config.user, &old.user);

    let config = Arc::new(config);
    certificates.load(&config)?;
    if let Some(destination) = access_log {
        shared.access_log.redirect(destination);
    }
    events::set_level(config.log_level);
    shared.replace_settings(Settings::new(config));
    Ok(())
}
