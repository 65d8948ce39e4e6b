//! The tenant benchmark.

pub fn run(_scale: usize) {}
