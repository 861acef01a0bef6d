//! The subcommands.

mod explain;
mod healthcheck;

use std::io::{self, Write};
use std::process::ExitCode;

use crate::config::{self, Action};
use crate::error::Error;
use crate::server;

/// Does what the command line asks.
pub fn run() -> Result<ExitCode, Error> {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    crate::sys::process::confine_name_services();
    let config::Invocation { action, sources } = config::invocation();
    let text = match action {
        Action::Serve => return server::run(sources),
        Action::Check => {
            server::check(sources.load()?)?;
            b"the configuration is ok\n".to_vec()
        }
        Action::Explain { url, headers } => {
            explain::explain(&sources.load()?, &url, &headers)?.into_bytes()
        }
        Action::Healthcheck => healthcheck::check(&sources.load()?)?,
        Action::Print(text) => text,
    };
    match io::stdout().write_all(&text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot print: {error}")))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
