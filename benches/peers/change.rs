//! The change benchmark.

pub fn run(_scale: usize) {}
