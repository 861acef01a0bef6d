//! The server's certificates: from files, or self-signed.

pub mod acme;
mod files;
mod managed;
mod self_signed;
mod store;

pub use store::{CHALLENGE_PROTOCOL, Certificates, is_challenge};
