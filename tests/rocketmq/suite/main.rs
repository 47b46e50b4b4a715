//! Tests against a real Apache RocketMQ, one module for each area. `tests/rocketmq/run` runs them.
//!
//! Use `Cluster::shared()` with unique names, unless the test stops or configures a server. `run`
//! reads these marks in the name of a test or module, and lists what it excludes:
//!
//! - `only_5x`, `only_4x`: the other version lacks the feature.
//! - `only_full`: too slow for any run but `--full`.

mod access;
mod allocation;
mod broadcast;
mod chaos;
mod command;
mod consume;
mod endings;
mod figures;
mod filters;
mod fleet;
mod group;
mod launcher;
mod log;
mod mistakes;
mod mock;
mod operators;
mod orderly;
mod position;
mod records;
mod replicas;
mod restarts;
mod retry;
mod rig;
mod stream;
mod tail;
mod tools;
