//! Tests against a real Apache RocketMQ, one module for each area. `tests/rocketmq/run` runs them.
//!
//! Use `Cluster::shared()` with unique names, unless the test stops or configures a server. `run`
//! reads these marks in the name of a test or module, and lists what it excludes:
//!
//! - `only_5x`, `only_4x`: the other version lacks the feature.
//! - `only_full`: too slow for any run but `--full`.

mod access;
mod allocation;
mod bans;
mod batch_queues;
mod broadcast;
mod chaos;
mod clock;
mod command;
mod compaction;
mod consume;
mod endings;
mod failing;
mod failover_only_5x;
mod figures;
mod filters;
mod fleet;
mod frozen;
mod ghosts;
mod group;
mod launcher;
mod mistakes;
mod mock;
mod on_call;
mod operators;
mod orderly;
mod pop_only_5x;
mod position;
mod producer;
mod proxy_only_5x;
mod rebuilt;
mod recorder;
mod records;
mod replicas;
mod requests;
mod resets;
mod restarts;
mod retry;
mod retry_queues;
mod rig;
mod services;
mod shutdown;
mod sql_syntax_only_5x;
mod start;
mod static_topics_only_5x;
mod stats;
mod steering;
mod stream;
mod tail;
mod thin_link;
mod tools;
mod unstorable;

use ringpull_tests::log;
