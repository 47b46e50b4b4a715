//! Tests against a real Apache RocketMQ, one module for each area. `tests/rocketmq/run` runs them.
//!
//! Use `Cluster::shared()` with unique names, unless the test stops or configures a server. `run`
//! reads these marks in the name of a test or module, and lists what it excludes:
//!
//! - `only_5x`, `only_4x`: the other version lacks the feature.
//! - `only_full`: too slow for any run but `--full`.

mod allocation;
mod chaos;
mod command;
mod fleet;
mod launcher;
mod mock;
mod operators;
mod restarts;
mod stream;
mod tools;
