//! Black-box tests: the real binary, over real sockets. `ways` runs each case down every path.
//!
//! Tests that need other programs are ignored, with the reason. `--ignored` runs them.

// Tests prepare and inspect the file system directly.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[path = "../support/mod.rs"]
mod support;
mod ways;

mod archives;
mod auth;
mod browser;
mod cache;
mod check;
mod clients;
mod command_line;
mod compression;
mod connections;
mod cors;
mod deltas;
mod downloads;
mod errors;
mod explain;
mod fallbacks;
mod first_command;
mod freshness;
mod generators;
mod hiding;
mod links;
mod listings;
mod media_types;
mod netlify;
mod paths;
mod ranges;
mod rules;
mod rules_files;
mod secrets;
mod shutdown;
mod siblings;
mod sites;
mod validators;
