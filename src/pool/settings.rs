//! What a pool is built with, and the defaults. `Builder` documents each setting.

use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) threads: Option<usize>,
    pub(super) on_demand: bool,
    pub(super) queue_capacity: Option<usize>,
    pub(super) thread_name: String,
    pub(super) stack_size: Option<usize>,
    pub(super) on_start: Option<Arc<dyn Fn() + Send + Sync>>,
    pub(super) sample_every: u32,
    pub(super) linger: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: None,
            on_demand: false,
            queue_capacity: None,
            thread_name: "pool".into(),
            stack_size: None,
            on_start: None,
            sample_every: 0,
            linger: Duration::from_micros(50),
        }
    }
}
