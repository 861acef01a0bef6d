//! The pool beside its peers: `cargo bench --bench pool [-- post|trip]`.
//!
//! Contestants take turns, so that a noisy moment hits them alike, and each figure is the median of
//! the rounds. Under `cargo test` it runs a thousandth of the work, to show that it still runs.

mod post;
mod textbook;
mod trip;

use std::env;

const ROUNDS: usize = 5;

fn main() {
    let given = |word: &str| env::args().any(|argument| argument == word);
    let divisor = if given("--bench") { 1 } else { 1000 };
    println!("{} cores, median of {ROUNDS} rounds", pooled_static::pool::sizing::cores());
    if !given("trip") {
        post::compare(4, 1_000_000 / divisor, 4);
        post::compare(1, 1_000_000 / divisor, 8);
    }
    if !given("post") {
        for (batch, trips) in [(1, 10_000), (16, 3_000), (64, 2_000), (256, 1_000)] {
            trip::compare(batch, trips / divisor);
        }
    }
}

/// The value that `percent` of `values` lie below.
fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}
