//! The results: Markdown on standard output, and each run's figures on standard error.

use crate::machine::{self, Machine};
use crate::measure::Figures;
use crate::servers::{OURS, Server};
use crate::workload::{Feature, Group, Method, Metric, Paths};
use crate::workloads::WAYS;
use crate::{Options, Outcome, Result, fixtures};

pub fn conditions(options: &Options, machine: &Machine, servers: &[Server]) {
    let mut versions: Vec<_> = servers.iter().map(Server::version).collect();
    versions.dedup();
    let clients = ["wrk", "h2load"];
    versions.extend(clients.map(|tool| format!("{tool} {}", machine::version(tool, "--version"))));
    println!("{}. {}.", machine::hardware(), versions.join(", "));
    match machine.cpus {
        Some([server, client]) => print!("Server on CPU {server}, client on CPU {client}. "),
        None => print!("Unpinned. "),
    }
    println!("Medians of {} × {} s.", options.rounds, options.seconds);
    if !options.args.is_empty() {
        println!("pooled-static ran with `{}`.", options.args);
    }
}

pub fn progress(case: &str, server: &str, run: &Result<Figures>) {
    let text = match run {
        Err(error) => format!("error: {error}"),
        Ok(run) => {
            let metrics = [Metric::Cpu, Metric::Rate, Metric::P99, Metric::Elapsed, Metric::Memory];
            let figures = metrics.map(|metric| (run.get(metric), metric.unit())).into_iter();
            let all = figures.chain([(run.reply_kib, "KiB a reply"), (run.slow_rate, "slow/s")]);
            let taken = all.filter(|(value, _)| *value > 0.0);
            taken.map(|(value, unit)| format!("{:>10} {unit}", number(value))).collect()
        }
    };
    eprintln!("{case:32}{server:10}{text}");
}

pub fn group(group: Group, servers: &[Server], outcomes: &[Outcome], options: &Options) {
    if outcomes.is_empty() {
        return;
    }
    println!("\n### {group:?}\n");
    match group {
        Group::Visits => visits(outcomes),
        Group::Core => core(servers, outcomes),
        Group::Features => features(servers, outcomes),
        Group::Scaling => scaling(outcomes),
    }
    let mut notes: Vec<_> = outcomes.iter().filter_map(|each| site_note(each, options)).collect();
    notes.dedup();
    for outcome in outcomes {
        for (server, result) in &outcome.entries {
            if let Err(error) = result {
                let case = outcome.workload.name_of(outcome.case);
                notes.push(format!(
                    "{server} on `{case}`: {}.",
                    error.to_string().replace('\n', " ")
                ));
            }
        }
    }
    if !notes.is_empty() {
        println!("\n- {}", notes.join("\n- "));
    }
}

fn visits(outcomes: &[Outcome]) {
    let columns = ["Ready, ms", "Loaded, ms", "Return, ms", "Return, KiB"];
    header(&["Network", "Protocol", "Server"], columns);
    for Outcome { workload, case, entries } in outcomes {
        for (server, result) in entries {
            let Ok(run) = result else { continue };
            let figures = [run.elapsed_ms, run.load_ms, run.return_ms, run.reply_kib].map(number);
            let start = [format!("`{}`", workload.name), case.label.into(), server.to_string()];
            row(start.into_iter().chain(figures));
        }
    }
}

fn core(servers: &[Server], outcomes: &[Outcome]) {
    println!("The lead is over the best peer that had no errors; below 1× we are behind.\n");
    let names = servers.iter().map(|server| server.name);
    header(&["Workload", "What", "Unit"], names.chain(["Lead"]));
    for outcome @ Outcome { workload, case, .. } in outcomes {
        let cell = |server: &Server| {
            let aside = match outcome.of(server.name) {
                Some(Ok(figures)) if case.setup.feature == Feature::Compression => {
                    format!(" ({} KiB)", number(figures.reply_kib))
                }
                Some(Ok(figures)) if matches!(case.method, Method::SlowStorage { .. }) => {
                    format!(" ({} slow/s)", number(figures.slow_rate))
                }
                _ => String::new(),
            };
            score(outcome, server.name) + &aside
        };
        let lead = outcome.lead().map(|(peer, lead)| format!("**{}** {peer}", times(lead)));
        let start =
            [format!("`{}`", workload.name), workload.about.into(), case.metric().unit().into()];
        row(start.into_iter().chain(servers.iter().map(cell)).chain([lead.unwrap_or_default()]));
    }
}

fn features(servers: &[Server], outcomes: &[Outcome]) {
    let peers: Vec<_> = servers.iter().map(|peer| peer.name).filter(|name| *name != OURS).collect();
    let rival = match peers[..] {
        [] => "no peer".into(),
        [peer] => peer.into(),
        _ => format!("the best of {}", peers.join(", ")),
    };
    println!(
        "Our lead over {rival}, then our figure and theirs: µs of CPU a request, or with /s \
         requests a second.\nUncached is `--cache-size 0` and `open_file_cache off`.\n"
    );
    header(&["Workload", "What"], WAYS.map(|(label, ..)| label));
    for cases in outcomes.chunk_by(|a, b| a.workload.name == b.workload.name) {
        let cells = WAYS.map(|(label, ..)| {
            let outcome = cases.iter().find(|outcome| outcome.case.label == label)?;
            let unit = if outcome.case.metric() == Metric::Rate { "/s" } else { "" };
            let figure = |server| match outcome.score(server) {
                Some(value) => number(value) + unit,
                None => score(outcome, server),
            };
            Some(match outcome.lead() {
                Some((peer, lead)) => {
                    format!("**{}** {}, {}", times(lead), figure(OURS), figure(peer))
                }
                None => outcome
                    .entries
                    .iter()
                    .map(|(name, _)| figure(name))
                    .collect::<Vec<_>>()
                    .join(", "),
            })
        });
        let workload = cases[0].workload;
        let start = [format!("`{}`", workload.name), workload.about.into()];
        row(start.into_iter().chain(cells.map(Option::unwrap_or_default)));
    }
}

fn scaling(outcomes: &[Outcome]) {
    header(&["Workload", "What", "Case", "Unit"], ["Figure", "To the first case", "Peak MiB"]);
    for cases in outcomes.chunk_by(|a, b| a.workload.name == b.workload.name) {
        for (index, outcome @ Outcome { workload, case, .. }) in cases.iter().enumerate() {
            let ratio = outcome.score(OURS).zip(cases[0].score(OURS)).filter(|_| index > 0);
            let figures = outcome.of(OURS).and_then(|result| result.as_ref().ok());
            let once = |text: String| if index == 0 { text } else { String::new() };
            row([
                once(format!("`{}`", workload.name)),
                once(workload.about.into()),
                case.label.parse().map_or(case.label.into(), thousands),
                case.metric().unit().into(),
                score(outcome, OURS),
                ratio.map(|(this, first)| times(this / first)).unwrap_or_default(),
                figures.map(|figures| number(figures.memory_mib)).unwrap_or_default(),
            ]);
        }
    }
}

fn site_note(outcome: &Outcome, options: &Options) -> Option<String> {
    let Paths::Site(site) = outcome.case.paths else { return None };
    let root = fixtures::site_root(site, options.site.as_deref()).ok()?;
    let files = fixtures::files_below(&root).ok()?;
    let bytes: u64 = files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    let name = root.strip_prefix(root.ancestors().nth(3).unwrap_or(&root)).ok()?.display();
    Some(format!(
        "The site is `{name}`: {} files, {} MiB.",
        thousands(files.len() as u64),
        bytes >> 20
    ))
}

fn score(outcome: &Outcome, server: &str) -> String {
    match (outcome.of(server), outcome.case.metric()) {
        (None, _) => String::new(),
        (Some(Err(_)), _) => "errors".into(),
        (Some(Ok(figures)), Metric::P99) if figures.rate == 0.0 => "stalls".into(),
        (Some(Ok(figures)), metric) => number(figures.get(metric)),
    }
}

fn header<'a>(left: &[&'a str], right: impl IntoIterator<Item = &'a str>) {
    let right: Vec<_> = right.into_iter().collect();
    row(left.iter().chain(&right).map(ToString::to_string));
    println!("|{}{}", "---|".repeat(left.len()), "--:|".repeat(right.len()));
}

fn row(cells: impl IntoIterator<Item = String>) {
    println!("| {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}

pub fn times(ratio: f64) -> String {
    number(ratio) + "×"
}

/// Three digits, or all those before the point.
fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => thousands(value.round() as u64),
    }
}

fn thousands(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", thousands(value / 1000), value % 1000),
    }
}
