//! What our own simulator and benchmarks need. Not part of the stable API.

pub mod handoff_bench;
pub mod simulation;
