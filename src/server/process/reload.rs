//! The thread that rereads the configuration, reopens the log and renews certificates, so that no loop has to.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sd_notify::NotifyState;

use super::notify::notify;
use super::prepare::{self, open_access_log, secrets};
use crate::certs::Certificates;
use crate::config::Sources;
use crate::error::Error;
use crate::observe::events;
use crate::server::reactor::{Message, Reactors};
use crate::server::request::Settings;
use crate::sys::{self, limits::MemoryLimit};

const CHECK_FILES_EVERY: Duration = Duration::from_millis(500);

pub enum Command {
    Reload,
    ReopenLog,
}

pub struct Reloader {
    pub sources: Sources,
    pub certificates: Arc<Certificates>,
    pub reactors: Arc<Reactors>,
    pub memory_limit: MemoryLimit,
}

impl Reloader {
    pub fn spawn(self) -> io::Result<mpsc::SyncSender<Command>> {
        let (sender, commands) = mpsc::sync_channel(16);
        let run = move || {
            let shared = &self.reactors.shared;
            let track_secrets = || shared.workers.track_secrets(secrets(&shared.settings().config));
            loop {
                match commands.recv_timeout(CHECK_FILES_EVERY) {
                    Ok(Command::Reload) => {
                        if let Ok(now) = NotifyState::monotonic_usec_now() {
                            notify(&[NotifyState::Reloading, now]);
                        }
                        match self.reload() {
                            Ok(()) => events::info(format_args!("reloaded the configuration")),
                            Err(error) => events::error(format_args!(
                                "reload failed, so the old configuration stays: {error}"
                            )),
                        }
                        notify(&[NotifyState::Ready]);
                    }
                    Ok(Command::ReopenLog) => {
                        for (target, log) in &shared.settings().access_logs.all {
                            match open_access_log(target) {
                                Ok(destination) => {
                                    track_secrets();
                                    log.redirect(destination);
                                    events::info(format_args!("reopened the access log"));
                                }
                                Err(error) => events::error(format_args!("{error}")),
                            }
                        }
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        // First, so that no key is in use before it is hidden.
                        track_secrets();
                        self.certificates.renew();
                    }
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        };
        sys::process::spawn("reload".into(), run)?;
        Ok(sender)
    }

    /// Changes nothing unless all of it can be done.
    fn reload(&self) -> Result<(), Error> {
        let (mut config, shared) = (self.sources.load()?, &self.reactors.shared);
        let Settings { config: old, access_logs, .. } = &*shared.settings();
        let budget = prepare::budget(&config, self.memory_limit)?;

        fn keep<T: Clone + PartialEq>(name: &str, new: &mut T, old: &T) {
            if std::mem::replace(new, old.clone()) != *old {
                events::warn(format_args!("the change to {name} needs a restart"));
            }
        }
        keep("listen, admin or redirect-http", &mut config.listeners, &old.listeners);
        keep("http3", &mut config.http3, &old.http3);
        keep("workers", &mut config.workers, &old.workers);
        keep("queue", &mut config.queue, &old.queue);
        keep("loops", &mut config.loops, &old.loops);
        keep("user", &mut config.user, &old.user);

        keep("proxy-protocol", &mut config.proxy_protocol, &old.proxy_protocol);
        keep("socket-mode", &mut config.socket_mode, &old.socket_mode);
        keep("the ACME account", &mut config.authority, &old.authority);
        if old.acme_names.is_empty() {
            keep("acme", &mut config.acme_names, &old.acme_names);
        }
        keep("state-dir", &mut config.state_dir, &old.state_dir);

        let settings = prepare::settings(Arc::new(config), budget, access_logs)?;
        shared.workers.track_secrets([secrets(old), secrets(&settings.config)].concat());
        self.certificates.load(&settings.config)?;
        events::set_level(settings.config.log_level);
        budget.enforce();
        shared.replace_settings(settings);
        self.reactors.tell_all(|| Message::Reload);
        Ok(())
    }
}
