//! The Apache RocketMQ consumer protocol without `std`, `alloc` or I/O.
//!
//! Services on Linux want the `ringpull` crate, which is built on this one.
//!
//! | Module | Holds |
//! |---|---|
//! | [`bare`] | A whole consumer for firmware, driven from a bare loop |
//! | [`wire`] | The codec: frames, and the records in a pull's reply |
//! | [`allocation`] | The strategies that divide queues among a group's members |
//! | [`process_queue`] | The offset that is safe to commit when messages finish out of order |
//! | [`storage`] | The containers that the codec and the process queue write to |
//!
//! The feature `alloc` lets a `Vec` serve as storage. `defmt` implements `defmt::Format` for what
//! [`bare`] reports.
//!
//! Only what this documentation shows is stable. The one hidden module, `unstable`, serves
//! ringpull's own crates and changes in any release.

// The protocol's rules are in two machines, `group` and `pull`, which `bare` and the Linux client both
// drive. A module imports only from the layers below it: `tests/layers/order.txt` lists them, and
// `docs/architecture.md` says what each one holds.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

#[cfg(any(test, feature = "alloc"))]
extern crate alloc;

pub mod allocation;
mod assignment;
pub mod bare;
mod call;
mod cluster;
mod filter;
mod group;
mod name;
mod options;
pub mod process_queue;
mod pull;
mod settings;
pub mod storage;
mod tables;
mod text;
#[doc(hidden)]
pub mod unstable;
pub mod wire;

pub use options::{Order, Stall, StartFrom, Undeliverable};
