//! A background thread that drives the HTTP/2 and HTTP/3 clients' connections.

use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

use super::PATIENCE;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub fn block_on<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await? })
}
