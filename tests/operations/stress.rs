//! Writers of every kind against readers of every kind. A body that completes is one version that
//! its file had between the request and the head, or that version's range.
//!
//! `STRESS_SECONDS` sets the length, and `STRESS_SEED` each thread's choices. A run of 90 s or more
//! adds files that stay still for a long time between changes.

mod readers;
mod versions;
mod writers;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::readers::{FORMS, Outcome, Pace, Violation};
use self::writers::{Size, Subject, Writer};
use crate::kit::during;
use crate::support::{PATIENCE, Protocol, Server, Setup};

const CACHE_SIZES: [&str; 2] = ["32MiB", "0"];
/// A file that has been still for this long is sent in another way.
const SETTLING: Duration = Duration::from_secs(41);

#[derive(Default)]
struct Tally {
    /// Right bodies, by each kind of writer and of reader.
    complete: BTreeMap<String, u64>,
    cut: u64,
    refused: u64,
    /// By rule and writer: how many, and the first.
    violations: BTreeMap<String, (u64, String)>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn kind(subject: &Subject) -> String {
    format!("{:?} {:?}", subject.writer, subject.size)
}

fn write(subject: &Subject, random: &mut Rng, running: &dyn Fn() -> bool) {
    let wait_until = |done: &dyn Fn() -> bool| {
        while running() && !done() {
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    while running() {
        let (start, rest) = match subject.size {
            Size::Settled => (Instant::now(), SETTLING),
            _ => (Instant::now(), Duration::from_millis(random.u64(..300))),
        };
        wait_until(&|| start.elapsed() >= rest);
        // A change tests the most while a body is on its way.
        if subject.size == Size::Settled || random.bool() {
            let before = subject.downloads.load(Ordering::Relaxed);
            wait_until(&|| subject.downloads.load(Ordering::Relaxed) > before);
        }
        subject.change(random);
    }
}

fn read(
    (server, protocol, name): (&Server, Protocol, &str),
    subjects: &[Subject],
    tally: &Mutex<Tally>,
    random: &mut Rng,
    running: &dyn Fn() -> bool,
) {
    let mut client = server.client(protocol);
    while running() {
        let subject = random.choice(subjects).unwrap();
        if subject.size == Size::Settled && random.u8(..20) > 0 {
            continue;
        }
        let pace = if random.u8(..4) == 0 { Pace::Slow } else { Pace::Fast };
        let outcome = readers::fetch(&mut client, subject, pace, random);
        if !matches!(outcome, Ok(Outcome::Complete(_))) {
            client = server.client(protocol);
        }
        let mut tally = tally.lock().unwrap();
        match outcome {
            Ok(Outcome::Complete(form)) => {
                for key in [kind(subject), name.to_owned(), form.to_owned(), format!("{pace:?}")] {
                    *tally.complete.get_mut(&key).unwrap() += 1;
                }
            }
            Ok(Outcome::Cut) => tally.cut += 1,
            Ok(Outcome::Refused) => tally.refused += 1,
            Err(Violation { rule, details }) => {
                let first = (0, format!("{name}, {pace:?}: {details}"));
                tally.violations.entry(format!("{rule}: {}", kind(subject))).or_insert(first).0 +=
                    1;
            }
        }
    }
}

fn stress(writers: impl Iterator<Item = Writer>) {
    let (seconds, seed) = (setting("STRESS_SECONDS", 4), setting("STRESS_SEED", 1));
    println!("STRESS_SECONDS={seconds} STRESS_SEED={seed}");
    let (setup, random) = (Setup::new().tls(), &mut Rng::with_seed(seed));
    let mut subjects = vec![];
    for writer in writers {
        let settled = (seconds >= 90 && writer != Writer::Siblings).then_some(Size::Settled);
        for size in [Size::Small, Size::Large].into_iter().chain(settled) {
            subjects.push(Subject::new(&setup.root, writer, size, random));
        }
    }
    let servers = CACHE_SIZES.map(|size| setup.clone().args(["--cache-size", size]).start());
    let readers: Vec<_> = (servers.iter().zip(CACHE_SIZES))
        .flat_map(|(server, size)| {
            Protocol::ALL.map(|it| (server, it, format!("{it:?} with a cache of {size}")))
        })
        .collect();
    let kinds = (subjects.iter().map(kind))
        .chain(readers.iter().map(|(.., name)| name.clone()))
        .chain(FORMS.into_iter().chain(["Fast", "Slow"]).map(str::to_owned));
    let tally =
        Mutex::new(Tally { complete: kinds.map(|kind| (kind, 0)).collect(), ..Tally::default() });

    let seeds: Vec<_> = (0..readers.len() + subjects.len()).map(|_| random.u64(..)).collect();
    let act = |role: usize, running: &dyn Fn() -> bool| {
        let random = &mut Rng::with_seed(seeds[role]);
        match readers.get(role) {
            Some((server, protocol, name)) => {
                read((server, *protocol, name), &subjects, &tally, random, running)
            }
            None => write(&subjects[role - readers.len()], random, running),
        }
    };
    let least = (seconds / 30).max(5);
    let is_healthy = || tally.lock().unwrap().complete.values().all(|&count| count >= least);
    during(seeds.len(), act, || {
        std::thread::sleep(Duration::from_secs(seconds));
        // A busy machine gets longer.
        let start = Instant::now();
        while !is_healthy() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(100));
        }
    });

    let is_healthy = is_healthy();
    let Tally { complete, cut, refused, violations } = tally.into_inner().unwrap();
    println!("{cut} cut, {refused} refused, and complete: {complete:#?}");
    for (rule, (_, first)) in &violations {
        println!("\n{rule}, first over {first}");
    }
    let counts: BTreeMap<_, _> =
        violations.iter().map(|(rule, (count, _))| (rule, count)).collect();
    assert!(counts.is_empty(), "{counts:#?}");
    assert!(is_healthy, "of some kind, fewer than {least} bodies completed");
}

#[test]
fn every_complete_body_is_one_current_version() {
    stress(Writer::ALL.into_iter().filter(|&writer| writer != Writer::Rsync));
}

#[test]
#[ignore = "needs rsync"]
fn every_complete_body_is_one_current_version_with_rsync_among_the_writers() {
    stress(Writer::ALL.into_iter());
}
