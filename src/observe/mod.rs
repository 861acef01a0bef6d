//! What an operator sees: the logs, the metrics and the status page.

pub mod access;
pub mod events;
pub mod logs;
pub mod metrics;
pub mod sink;

pub const STATUS_PAGE: &str = include_str!("status.html");
