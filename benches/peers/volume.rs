//! The volume benchmark.

pub fn run(_scale: usize) {}
