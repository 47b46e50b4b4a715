//! What the simulator and the benches need.

pub mod handoff_bench;
#[cfg(feature = "simulation")]
pub mod simulation;
