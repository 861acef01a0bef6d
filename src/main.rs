//! The `pooled-static` command: arguments in, exit code out.

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    pooled_static::command::run().unwrap_or_else(|error| {
        writeln!(std::io::stderr(), "error: {error}").ok();
        ExitCode::FAILURE
    })
}
