//! The server beside its peers: `cargo bench --bench server -- --help`.
//!
//! Each server runs one event loop on one CPU, and one client thread loads it from another, over
//! loopback. Servers take turns, each run starts a new process, and a figure is the median of the
//! rounds. A client saturates its CPU before a fast server does, so the usual figure is the
//! server's CPU time for a request. A server that gave a wrong answer in any round is not ranked.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "there is no loop here")]

mod app;
mod chart;
mod clients;
#[path = "../../tests/support/faulty_fs.rs"]
mod faulty_fs;
mod fixtures;
mod link;
mod machine;
mod measure;
mod report;
mod servers;
#[path = "../../tests/support/mod.rs"]
mod support;
mod visit;
mod workload;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use machine::Machine;
use measure::{Figures, Prepared};
use servers::{OURS, SERVERS, Server};
use workload::{Case, Group, Workload};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Gives pooled-static and the peers on PATH the same work, and prints Markdown tables
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench server --", after_help = workloads::catalogue())]
struct Options {
    /// Groups, workloads, or single cases such as 304/h2-uncached
    #[arg(default_value = "core")]
    workloads: Vec<String>,
    /// [default: all that are installed, but for features ours and nginx]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(SERVERS.map(|server| server.name)))]
    servers: Vec<String>,
    /// Runs of each server on each case
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a run, without its warm-up
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// Let servers and clients run on any CPU
    #[arg(long)]
    unpinned: bool,
    /// More flags for pooled-static, such as '--workers 8'
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    args: String,
    /// A real site to serve, in place of the Python and Rust documentation
    #[arg(long, value_name = "DIR")]
    site: Option<PathBuf>,
    /// Draw our lead on the core workloads
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    bench: bool,
}

/// How each server did on one case: its medians, or the first thing that went wrong.
struct Outcome<'a> {
    workload: &'a Workload,
    case: &'a Case,
    entries: Vec<(&'static str, Result<Figures>)>,
}

fn main() -> ExitCode {
    // Cargo passes this flag for `cargo bench`, and not for `cargo test --all-targets`.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    run(&Options::parse()).map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<()> {
    let workloads = workloads::select(&options.workloads)?;
    let machine = Machine::new(!options.unpinned)?;
    let servers = servers::installed(&options.servers)?;
    fixtures::make_basics()?;
    report::conditions(options, &machine, &servers);

    let mut ours_failed = false;
    for workloads in workloads.chunk_by(|a, b| a.group == b.group) {
        let group = workloads[0].group;
        let invited = |server: &&Server| match group {
            Group::Core | Group::Visits => true,
            Group::Features => {
                !options.servers.is_empty() || [OURS, "nginx"].contains(&server.name)
            }
            Group::Scaling => server.name == OURS,
        };
        let servers: Vec<Server> = servers.iter().filter(invited).copied().collect();
        let mut outcomes = Vec::new();
        for workload in workloads {
            match compare(workload, &servers, &machine, options) {
                Ok(cases) => outcomes.extend(cases),
                Err(reason) => println!("\n`{}` was left out: {reason}.", workload.name),
            }
        }
        report::group(group, &servers, &outcomes, options);
        ours_failed |= outcomes.iter().any(|outcome| matches!(outcome.of(OURS), Some(Err(_))));
        if let (Group::Core, Some(file)) = (group, &options.chart) {
            fs::write(file, chart::draw(&outcomes)?)
                .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
        }
    }
    if ours_failed { Err("pooled-static had errors; see the notes above".into()) } else { Ok(()) }
}

/// Runs a workload. Its cases take turns as the servers do, so that drift hits them all alike.
fn compare<'a>(
    workload: &'a Workload,
    servers: &[Server],
    machine: &Machine,
    options: &Options,
) -> Result<Vec<Outcome<'a>>> {
    let mut turns = Vec::new();
    for case in &workload.cases {
        let able = servers.iter().filter(|server| (server.offers)(&case.setup));
        let runs: Vec<_> = able.map(|server| (server, Vec::new())).collect();
        turns.push((case, Prepared::new(case, machine, options)?, runs));
    }
    for _ in 0..options.rounds {
        for (case, prepared, runs) in &mut turns {
            for (server, runs) in runs {
                let run = prepared.measure(server);
                report::progress(&workload.name_of(case), server.name, &run);
                runs.push(run);
            }
        }
    }
    let outcomes = turns.into_iter().map(|(case, _, runs)| {
        let entries = runs.into_iter().map(|(server, runs)| {
            let runs: Result<Vec<_>> = runs.into_iter().collect();
            (server.name, runs.map(|runs| Figures::medians(&runs)))
        });
        Outcome { workload, case, entries: entries.collect() }
    });
    Ok(outcomes.collect())
}

impl Outcome<'_> {
    fn of(&self, server: &str) -> Option<&Result<Figures>> {
        self.entries.iter().find(|(name, _)| *name == server).map(|(_, result)| result)
    }

    /// The figure that the case is judged by, if the server ran without errors.
    fn score(&self, server: &str) -> Option<f64> {
        Some(self.of(server)?.as_ref().ok()?.get(self.case.metric()))
    }

    /// The best peer that ran without errors, and how many times better than it we are.
    fn lead(&self) -> Option<(&'static str, f64)> {
        let ours = self.score(OURS)?;
        let peers = self.entries.iter().map(|(name, _)| *name).filter(|name| *name != OURS);
        peers
            .filter_map(|peer| Some((peer, self.case.metric().lead(ours, self.score(peer)?))))
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }
}
