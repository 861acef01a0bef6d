//! Flags, `POOLED_STATIC_*` variables and a TOML file become one validated, immutable [`Config`].
//!
//! `settings` declares each setting once. `cli` and `document` turn the three sources into tables
//! of raw values, which `table` looks up in order of precedence, and `resolve` builds the result.
//! Only `files` touches the file system. Every error says where the offending value was written.

mod acme;
mod acme_syntax;
mod address;
mod auth;
mod certificate;
mod choices;
mod cli;
mod document;
mod files;
mod header_syntax;
mod headers;
mod headers_file;
mod hidden;
mod hosts;
mod listen;
mod networks;
mod parse;
mod pattern;
mod pattern_index;
mod pointers;
mod realms;
mod redirect;
mod redirects;
mod redirects_file;
mod resolve;
mod rules_files;
mod server;
mod settings;
mod site;
mod table;
#[cfg(test)]
mod tests;

pub use acme::Authority;
pub use address::{Address, Role};
pub use auth::Login;
pub use certificate::Certificate;
pub use choices::{Dotfiles, EtagMode, LogFormat, LogLevel, LogTarget, Symlinks};
pub use cli::{Action, Invocation, invocation};
pub use realms::Realm;
pub use redirect::{Context, Effect, Redirect};
pub use resolve::Sources;
pub use server::{Config, Timeouts};
pub use site::{Cors, MAX_RULES_FILE, Mount, RULES_FILES, Site};
