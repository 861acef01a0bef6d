//! Counts what the loops do, and renders it with the pool's and the cache's state in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::cache::store::Cache;
use crate::http::StatusCode;
use crate::pool::{self, Stats};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The histogram's upper bounds, in microseconds.
const BOUNDS: [u64; 10] =
    [250, 1_000, 5_000, 25_000, 100_000, 250_000, 1_000_000, 5_000_000, 30_000_000, u64::MAX];

/// Written by one thread only, which makes an increment as cheap as a plain one.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// One loop's counts.
#[derive(Default)]
pub struct Counters {
    pub connections: Counter,
    pub tasks: Counter,
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub deltas: Counter,
    pub delta_saved_bytes: Counter,
    pub sent_bytes: Counter,
    total_micros: Counter,
    by_duration: [Counter; BOUNDS.len()],
    by_status: ByStatus,
}

struct ByStatus([Counter; 600]);

impl Default for ByStatus {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }
}

impl Counters {
    /// Grows for as long as the loop has work.
    pub fn work_done(&self) -> u64 {
        self.tasks.get() + self.cache_hits.get()
    }

    pub fn count_response(&self, status: StatusCode, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.by_status.0[usize::from(status.as_u16())].add(1);
        self.total_micros.add(micros);
        self.by_duration[BOUNDS.iter().take_while(|&&bound| micros > bound).count()].add(1);
    }
}

/// What the workers are doing.
pub struct WorkerUsage {
    /// By worker: how long its current call has taken.
    pub busy_for: Vec<Option<Duration>>,
    pub stuck: usize,
    /// Tasks that wait for a permit.
    pub deferred: usize,
    pub root_is_stuck: bool,
}

/// A name that the server keeps certified.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CertificateStatus {
    pub name: String,
    /// In seconds since 1970; zero until there is a certificate.
    pub expires: u64,
    /// In a row.
    pub failures: u32,
    pub last_error: Option<String>,
}

/// The whole server at one instant.
pub struct Readings<'a> {
    pub loops: &'a [Counters],
    pub cache: &'a Cache,
    pub dictionary_bytes: u64,
    pub pool: Stats,
    pub cores: usize,
    pub usage: WorkerUsage,
    pub connections: usize,
    pub dropped_log_lines: u64,
    pub certificates: Vec<CertificateStatus>,
    pub is_draining: bool,
    pub uptime: Duration,
    /// Why a root cannot be served.
    pub root_fault: Option<String>,
}

impl Readings<'_> {
    pub fn render(&self) -> String {
        let mut page = Page(String::new());
        self.requests(&mut page);
        page.single("connections", "Open client connections.", self.connections);
        let accepted = self.loops.iter().map(|counters| counters.connections.get()).enumerate();
        page.labelled(
            "loop_connections_total",
            "Connections that each loop has taken.",
            "loop",
            accepted,
        );
        page.single(
            "cache_hits_total",
            "Requests answered without a worker.",
            self.sum(|it| &it.cache_hits),
        );
        page.single(
            "cache_misses_total",
            "Requests that waited for a worker.",
            self.sum(|it| &it.cache_misses),
        );
        page.single("cache_bytes", "Memory that the cache holds.", self.cache.bytes());
        page.single(
            "cache_capacity_bytes",
            "Memory that the cache may hold.",
            self.cache.capacity(),
        );
        page.single("cache_entries", "Paths in the cache.", self.cache.entries());
        page.single("deltas_total", "Responses that were deltas.", self.sum(|it| &it.deltas));
        page.single(
            "delta_saved_bytes_total",
            "How much shorter they were.",
            self.sum(|it| &it.delta_saved_bytes),
        );
        page.single(
            "dictionary_bytes",
            "Memory that the dictionaries hold.",
            self.dictionary_bytes,
        );
        self.workers(&mut page);
        self.certificates(&mut page);
        page.single(
            "log_lines_dropped_total",
            "Lines that a blocked or failing log lost.",
            self.dropped_log_lines,
        );
        page.single(
            "draining",
            "1 once the server has been told to stop.",
            u8::from(self.is_draining),
        );
        page.single("uptime_seconds", "Time since the server started.", self.uptime.as_secs_f64());
        page.describe(
            "root_failing",
            "gauge",
            "1 while a root is gone or unreadable, with the reason.",
        );
        let (fault, is_failing) = (self.root_fault.as_deref(), self.root_fault.is_some());
        page.sample(
            format_args!("root_failing{{error=\"{}\"}}", label(fault)),
            u8::from(is_failing),
        );
        page.0
    }

    fn requests(&self, page: &mut Page) {
        let by_status = (100..600).map(|status| (status, self.sum(|it| &it.by_status.0[status])));
        let by_status = by_status.filter(|&(status, count)| count > 0 || status == 200);
        page.labelled("requests_total", "Responses by status.", "status", by_status);
        page.single("sent_bytes_total", "Bytes of response bodies.", self.sum(|it| &it.sent_bytes));

        let name = "request_duration_seconds";
        page.describe(name, "histogram", "From a request's head to the queuing of its last byte.");
        let mut count = 0;
        for (bucket, bound) in BOUNDS.into_iter().enumerate() {
            count += self.sum(|it| &it.by_duration[bucket]);
            let bound = if bound == u64::MAX {
                "+Inf".to_owned()
            } else {
                (bound as f64 / 1e6).to_string()
            };
            page.sample(format_args!("{name}_bucket{{le=\"{bound}\"}}"), count);
        }
        page.sample(format_args!("{name}_sum"), self.sum(|it| &it.total_micros) as f64 / 1e6);
        page.sample(format_args!("{name}_count"), count);
    }

    fn workers(&self, page: &mut Page) {
        let Self { pool, usage, .. } = self;
        page.single("queue_depth", "Tasks that wait for a worker.", pool.queued + usage.deferred);
        page.single("tasks_total", "Tasks that the loops have posted.", self.sum(|it| &it.tasks));
        page.single("tasks_sampled_total", "Tasks that were timed.", pool.sampled);
        page.single(
            "task_queued_seconds_total",
            "Time that timed tasks spent queued.",
            pool.time_queued.as_secs_f64(),
        );
        page.single(
            "task_disk_seconds_total",
            "Time that timed tasks ran off the CPU.",
            pool.wait.as_secs_f64(),
        );
        page.single(
            "task_cpu_seconds_total",
            "Time that timed tasks ran on the CPU.",
            pool.compute.as_secs_f64(),
        );
        page.single("workers", "Threads in the pool.", pool.threads);
        page.single(
            "workers_busy",
            "Workers that are running a task.",
            usage.busy_for.iter().flatten().count(),
        );
        page.single(
            "workers_stuck",
            "Workers that storage has not answered for long.",
            usage.stuck,
        );
        if pool.sampled > 0 {
            let suggested = pool::sizing::measured_on(self.cores, pool.wait, pool.compute);
            page.single(
                "workers_suggested",
                "Cores x (wait + compute) / compute, over timed tasks.",
                suggested,
            );
        }
        let ages = usage
            .busy_for
            .iter()
            .map(|age| age.map_or(0.0, |age| age.as_secs_f64().max(1e-6)))
            .enumerate();
        page.labelled(
            "worker_busy_seconds",
            "How long each worker's current call has taken.",
            "worker",
            ages,
        );
    }

    fn certificates(&self, page: &mut Page) {
        let [expiry, failures] = ["certificate_expiry_timestamp_seconds", "certificate_failures"];
        page.describe(expiry, "gauge", "When each name's certificate expires; 0 if it has none.");
        for it in &self.certificates {
            page.sample(format_args!("{expiry}{{name=\"{}\"}}", it.name), it.expires);
        }
        page.describe(
            failures,
            "gauge",
            "Failed attempts in a row to get it, with the last error.",
        );
        for it in &self.certificates {
            let error = label(it.last_error.as_deref());
            page.sample(
                format_args!("{failures}{{name=\"{}\",error=\"{error}\"}}", it.name),
                it.failures,
            );
        }
    }

    fn sum(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        self.loops.iter().map(|counters| counter(counters).get()).sum()
    }
}

struct Page(String);

impl Page {
    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, kind(name), help);
        self.sample(name, value);
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl Iterator<Item = (usize, impl Display)>,
    ) {
        self.describe(name, kind(name), help);
        values
            .for_each(|(id, value)| self.sample(format_args!("{name}{{{label}=\"{id}\"}}"), value));
    }

    fn describe(&mut self, name: &str, kind: &str, help: &str) {
        writeln!(self.0, "# HELP pooled_static_{name} {help}\n# TYPE pooled_static_{name} {kind}")
            .ok();
    }

    fn sample(&mut self, series: impl Display, value: impl Display) {
        writeln!(self.0, "pooled_static_{series} {value}").ok();
    }
}

fn label(text: Option<&str>) -> String {
    text.unwrap_or_default()
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace(char::is_control, " ")
}

fn kind(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}
