//! One run: a new server process, a warm-up, and the measurement that the case's method names.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::clients::{Client, Span, Tally};
use crate::link::{self, Link};
use crate::machine::Machine;
use crate::servers::Server;
use crate::workload::{Case, Feature, Method, Metric, Paths};
use crate::{Options, Result, fixtures, visit, workloads};

/// What a run found. A figure that its method does not take is zero.
#[derive(Default)]
pub struct Figures {
    pub cpu_us: f64,
    pub rate: f64,
    pub p99_ms: f64,
    /// Of a visit, until the page works.
    pub elapsed_ms: f64,
    /// Until the first visit's last byte.
    pub load_ms: f64,
    /// Until the page works again after a deploy.
    pub return_ms: f64,
    /// Resident memory: with the connections open if they are idle, and otherwise at its peak.
    pub memory_mib: f64,
    /// Of a visit, all that came on the return.
    pub reply_kib: f64,
    /// Replies a second from slow storage.
    pub slow_rate: f64,
}

impl Figures {
    pub fn get(&self, metric: Metric) -> f64 {
        match metric {
            Metric::Cpu => self.cpu_us,
            Metric::Rate => self.rate,
            Metric::P99 => self.p99_ms,
            Metric::Elapsed => self.elapsed_ms,
            Metric::Memory => self.memory_mib,
        }
    }

    pub fn medians(runs: &[Figures]) -> Figures {
        let median = |figure: fn(&Figures) -> f64| {
            let mut values: Vec<f64> = runs.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
        };
        Figures {
            cpu_us: median(|run| run.cpu_us),
            rate: median(|run| run.rate),
            p99_ms: median(|run| run.p99_ms),
            elapsed_ms: median(|run| run.elapsed_ms),
            load_ms: median(|run| run.load_ms),
            return_ms: median(|run| run.return_ms),
            memory_mib: median(|run| run.memory_mib),
            reply_kib: median(|run| run.reply_kib),
            slow_rate: median(|run| run.slow_rate),
        }
    }

    fn of(tallies: &[Tally]) -> Result<Figures> {
        let sum = |part: fn(&Tally) -> f64| tallies.iter().map(part).sum::<f64>();
        let replies = sum(|tally| tally.replies);
        if replies == 0.0 {
            return Err("it gave no reply in the whole run".into());
        }
        Ok(Figures {
            cpu_us: sum(|tally| tally.server_cpu.as_secs_f64()) * 1e6 / replies,
            rate: replies / sum(|tally| tally.elapsed.as_secs_f64()),
            reply_kib: sum(|tally| tally.bytes) / 1024.0 / replies,
            ..Figures::default()
        })
    }
}

/// A case whose files are in place.
pub struct Prepared<'a> {
    case: Case,
    root: PathBuf,
    first_path: String,
    /// The paths for the warm-up, and the same backwards, so that a run does not just replay it.
    lists: [NamedTempFile; 2],
    machine: &'a Machine,
    options: &'a Options,
}

impl<'a> Prepared<'a> {
    /// Fails if this machine lacks something that the case needs.
    pub fn new(case: &Case, machine: &'a Machine, options: &'a Options) -> Result<Self> {
        let needed = case.load().0 + 500;
        if machine.descriptors < needed {
            return Err(format!("it needs a hard limit (`ulimit -Hn`) of {needed} files").into());
        }
        let (root, mut paths) = fixtures::lay_out(case.paths, options.site.as_deref())?;
        let (first_path, forwards) = (paths[0].clone(), list(&paths)?);
        paths.reverse();
        let lists = [forwards, list(&paths)?];
        Ok(Prepared { case: *case, root, first_path, lists, machine, options })
    }

    pub fn measure(&self, server: &Server) -> Result<Figures> {
        let Prepared { case, machine, .. } = *self;
        // Declared before the server, it is unmounted after the server has ended.
        let _storage = match case.method {
            Method::SlowStorage { slow_lookups } => {
                Some(fixtures::mount_slow_storage(slow_lookups))
            }
            _ => None,
        };
        let link = matches!(case.method, Method::Visit(_)).then(Link::new).transpose()?;
        let address = if link.is_some() { link::NEAR_END } else { Ipv4Addr::LOCALHOST };
        let server = &server.start(case.setup, address, &self.root, machine, &self.options.args)?;
        let headers = case.headers.iter().map(ToString::to_string).collect();
        let mut client = Client { case, headers, server, machine };
        if case.status == 304 {
            let reply = client.ask("GET", &self.first_path, 200)?;
            let etag = reply.header("etag").ok_or("it sent no ETag")?;
            client.headers.push(format!("If-None-Match: {etag}"));
        }
        let figures = match case.method {
            Method::Load if case.paths == Paths::Changing => while_changing(|| self.load(&client)),
            Method::Load => self.load(&client),
            Method::Crowd => self.crowd(&client),
            Method::Handshakes => self.handshakes(&client),
            Method::SlowStorage { .. } => self.beside_slow_storage(&client),
            Method::Idle => return self.idle(&client),
            Method::Visit(network) => {
                link.expect("a visit has one")
                    .carry(network, server.port, || visit::twice(server.port, case.setup.quic))
            }
            Method::StartUp => self.reply(&client, server.started),
            Method::Reply { after } => {
                (0..after).try_for_each(|_| self.reply(&client, Instant::now()).map(drop))?;
                self.reply(&client, Instant::now())
            }
        }?;
        Ok(Figures { memory_mib: server.memory("VmHWM")?, ..figures })
    }

    fn load(&self, client: &Client) -> Result<Figures> {
        let check_status = || client.ask("GET", &self.first_path, self.case.status).map(drop);
        check_status()?;
        // Servers that keep what they compress get the time to do so.
        let warm_up = if self.case.setup.feature == Feature::Compression { 4 } else { 1 };
        client.load(self.lists[0].path(), warm_up)?;
        let tally = client.load(self.lists[1].path(), self.options.seconds)?;
        check_status()?;
        Figures::of(&[tally])
    }

    fn crowd(&self, client: &Client) -> Result<Figures> {
        let opened_a_second = if self.case.setup.tls { 800 } else { 4000 };
        let ramp = self.case.load().0.div_ceil(opened_a_second) as u32;
        let span = Span::Timed { ramp, seconds: self.options.seconds };
        let tally = client.h2load(self.lists[0].path(), span)?;
        if tally.replies < self.case.load().0 as f64 {
            return Err(format!("its connections were not all under way after {ramp} s").into());
        }
        Figures::of(&[tally])
    }

    /// A new h2load has no session to resume.
    fn handshakes(&self, client: &Client) -> Result<Figures> {
        let batch = || client.h2load(self.lists[0].path(), Span::OneRequestEach);
        batch()?;
        let (start, mut tallies) = (Instant::now(), Vec::new());
        while start.elapsed().as_secs() < self.options.seconds.into() {
            tallies.push(batch()?);
        }
        Figures::of(&tallies)
    }

    fn beside_slow_storage(&self, slow: &Client) -> Result<Figures> {
        let seconds = self.options.seconds;
        let hot = Client { case: workloads::SMALL.connections(8, 1), headers: vec![], ..*slow };
        let (hot_list, slow_list) = (list(&["/1k.html".into()])?, self.lists[0].path());
        slow.ask("GET", "/slow/check.bin", 200)?.read_body()?;
        hot.load(hot_list.path(), 1)?;
        let (hot, slow) = thread::scope(|scope| {
            let slow = scope.spawn(|| slow.load(slow_list, seconds + 2));
            thread::sleep(Duration::from_secs(1));
            (hot.load(hot_list.path(), seconds), joined(slow))
        });
        let hot = hot?;
        // With no reply at all, the wait was at least as long as the run.
        let p99 = if hot.replies == 0.0 { hot.elapsed } else { hot.p99 };
        Ok(Figures {
            p99_ms: p99.as_secs_f64() * 1e3,
            rate: hot.replies / hot.elapsed.as_secs_f64(),
            slow_rate: Figures::of(&[slow?])?.rate,
            ..Figures::default()
        })
    }

    fn idle(&self, client: &Client) -> Result<Figures> {
        let replies = (0..self.case.load().0).map(|_| client.ask("HEAD", &self.first_path, 200));
        let connections = replies.collect::<Result<Vec<_>>>()?;
        if client.server.descriptors()? < connections.len() {
            return Err("it closed idle connections".into());
        }
        Ok(Figures { memory_mib: client.server.memory("VmRSS")?, ..Figures::default() })
    }

    fn reply(&self, client: &Client, since: Instant) -> Result<Figures> {
        let bytes = client.ask("GET", &self.first_path, 200)?.read_body()?;
        let elapsed_ms = since.elapsed().as_secs_f64() * 1e3;
        Ok(Figures { elapsed_ms, reply_kib: bytes as f64 / 1024.0, ..Figures::default() })
    }
}

/// Replaces a file every 10 ms for as long as `measure` runs.
fn while_changing(measure: impl FnOnce() -> Result<Figures>) -> Result<Figures> {
    let (running, stopped) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let is_due = |_: &usize| {
                stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)
            };
            (0..).take_while(is_due).try_for_each(fixtures::replace_file)
        });
        let figures = measure();
        drop(running);
        joined(writer).and(figures)
    })
}

fn joined<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn list(paths: &[String]) -> Result<NamedTempFile> {
    let file = NamedTempFile::with_prefix_in("paths-", fixtures::HOME)?;
    fs::write(&file, paths.join("\n") + "\n")?;
    Ok(file)
}
