//! What the system refuses or restricts. Limits are set on a child that runs one test alone.

use std::process::Command;
use std::sync::mpsc;
use std::{env, fs, thread};

use pooled_static::pool::{Pool, Reason, sizing};

use crate::{Observed, eventually, finish, next, park_worker, sends};

const GIB: usize = 1 << 30;
/// Address space for two stacks of 4 GiB, and not for three.
const TWO_STACKS: &str = "ulimit -v 11534336 && exec";

/// In the child this is true. In the parent it runs the child behind `prefix`, which must pass.
fn is_confined(prefix: &str) -> bool {
    if env::var_os("POOL_TEST_CONFINED").is_some() {
        return true;
    }
    let child = Command::new("sh")
        .args(["-c", &format!(r#"{prefix} "$0" --exact "$1""#)])
        .arg(env::current_exe().unwrap())
        .arg(thread::current().name().unwrap())
        .env("POOL_TEST_CONFINED", "1")
        .output()
        .unwrap();
    assert!(
        child.status.success() && String::from_utf8_lossy(&child.stdout).contains("1 passed"),
        "{child:?}"
    );
    false
}

#[test]
fn threads_already_started_are_joined_when_one_cannot_start() {
    if is_confined(TWO_STACKS) {
        let count_threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let (before, (sender, started)) = (count_threads(), mpsc::channel());
        let builder = Pool::builder()
            .threads(8)
            .stack_size(4 * GIB)
            .on_start(move || sender.send(()).unwrap());
        let error = builder.build().unwrap_err();
        assert!(error.to_string().starts_with("cannot start thread 3 of 8: "), "{error}");
        assert_eq!(started.try_iter().count(), 2);
        // Each worker holds the hook, and with it the sender, to its very end.
        assert_eq!(started.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        eventually("the kernel has reaped them", || count_threads() == before);
    }
}

#[test]
fn on_demand_pool_that_cannot_grow_uses_the_threads_it_has() {
    if is_confined(TWO_STACKS) {
        let pool = Pool::builder().threads(8).on_demand(true).stack_size(4 * GIB).build().unwrap();
        let (parked, (sender, ran)) = ([park_worker(&pool), park_worker(&pool)], mpsc::channel());
        pool.post(sends(&sender, ())).unwrap();
        assert_eq!((pool.stats().threads, pool.stats().queued), (2, 1));
        drop(parked);
        next(&ran);
        finish(&pool);
    }
}

#[test]
fn on_demand_pool_without_any_thread_hands_the_task_back() {
    let pool = Pool::builder().on_demand(true).stack_size(1 << 60).build().unwrap();
    assert!(matches!(pool.post(|| ()).unwrap_err().reason, Reason::NoThread(_)));
    assert_eq!(pool.stats().queued, 0);
}

#[test]
fn sizing_respects_affinity() {
    let allowed = Observed::this_thread().status("Cpus_allowed_list:");
    if is_confined(&format!("taskset -c {}", allowed.split([',', '-']).next().unwrap())) {
        assert_eq!([sizing::cores(), sizing::cpu_bound(), sizing::io_bound()], [1, 1, 2]);
    }
}
