//! The real binary under faults and in operation: slow or broken storage, bad clients, TLS, HTTP/2,
//! logs, reloads and supervisors. A test that needs more than cargo is ignored and says what.

// Tests may touch the file system.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[path = "../support/faulty_fs.rs"]
mod faulty_fs;
mod kit;
#[path = "../support/mod.rs"]
mod support;

mod access_log;
mod acme;
mod acme_state;
mod address_rules;
mod admin;
mod bad_clients;
mod certificates;
mod conformance;
mod connection_limits;
mod deadlines;
mod fairness;
mod fault_injection;
mod folded_names;
mod http2;
mod http2_bad_clients;
mod http2_endings;
mod http2_floods;
mod http2_heads;
mod http2_priorities;
mod http2_tls;
mod http3;
mod http3_bad_clients;
mod http3_network;
mod isolation;
mod kernel;
mod loop_trace;
mod loops;
mod manuals;
mod memory;
mod packages;
mod pool_flow;
mod proxies;
mod real_clients;
mod reload;
mod replicas;
mod shares;
mod soak;
mod storage_errors;
mod stress;
mod supervision;
mod tls;
mod unreported_changes;
