//! The lease benchmark.

pub fn run(_scale: usize) {}
