//! Real consumers and a model of the cluster, on a virtual clock. See `docs/testing.md`.

mod bounds;
mod faults;
mod ledger;
mod network;
mod plan;
mod process;
mod seeds;
mod servers;
mod world;
