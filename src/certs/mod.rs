//! The server's certificates: from files, or self-signed.

mod files;
mod self_signed;
mod store;

pub use store::Certificates;
