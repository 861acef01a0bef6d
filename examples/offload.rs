//! Counts the lines of files on a pool, while its own mio loop stays free to do other things.
//!
//! `cargo run --example offload -- Cargo.toml Cargo.lock`

use std::error::Error;
use std::time::Duration;
use std::{env, fs, io};

use mio::{Events, Interest, Poll, Token};
use pooled_static::pool::{Completion, Completions, Outcome, Pool, sizing};

const FINISHED: Token = Token(0);

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<String> = env::args().skip(1).collect();
    let pool = Pool::new(sizing::io_bound())?;
    let mut poll = Poll::new()?;
    let mut completions = Completions::new()?;
    poll.registry().register(&mut completions, FINISHED, Interest::READABLE)?;

    // A task's tag is the position of its path.
    completions.submit_batch(
        &pool,
        (0..).zip(paths.iter().cloned().map(|path| move || count_lines(&path))),
    )?;

    let (mut events, mut finished) = (Events::with_capacity(8), Vec::new());
    let mut outstanding = paths.len();
    while outstanding > 0 {
        match poll.poll(&mut events, Some(Duration::from_secs(1))) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        if events.is_empty() {
            eprintln!("still waiting for {outstanding}");
        }
        if events.iter().any(|event| event.token() == FINISHED) {
            completions.drain(&mut finished);
        }
        for Completion { tag, outcome } in finished.drain(..) {
            outstanding -= 1;
            let path = &paths[tag as usize];
            match outcome {
                Outcome::Done(Ok(lines)) => println!("{lines:8} {path}"),
                Outcome::Done(Err(error)) => eprintln!("{path}: {error}"),
                Outcome::Cancelled | Outcome::Panicked => eprintln!("{path}: not counted"),
            }
        }
    }
    Ok(())
}

#[allow(clippy::disallowed_methods, reason = "this runs on a worker")]
fn count_lines(path: &str) -> io::Result<usize> {
    Ok(fs::read(path)?.iter().filter(|&&byte| byte == b'\n').count())
}
