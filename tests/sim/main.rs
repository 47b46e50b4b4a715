//! Real consumers and a model of the cluster, on a virtual clock. See `docs/testing.md`.

mod audit;
mod bounds;
mod faults;
mod flow;
mod ledger;
mod network;
mod operator;
mod plan;
mod pop;
mod process;
mod proxy;
mod queue;
mod seeds;
mod servers;
mod steering;
mod world;
