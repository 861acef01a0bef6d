//! System calls in the form that the server needs them. All our `unsafe` is here, for what rustix has no safe form of.

#![allow(unsafe_code, reason = "this module is the one place for it")]

pub mod file;
pub mod limits;
pub mod memfd;
pub mod process;
pub mod socket;
pub mod time;
