//! The `pooled-static` command.
fn main() {}
