//! The Apache RocketMQ consumer protocol without `std`, `alloc` or I/O.
//!
//! Services on Linux want the `ringpull` crate, which is built on this one.
//!
//! | Module | Holds |
//! |---|---|
//! | [`bare`] | A whole consumer and a producer for firmware, on smoltcp, embassy-net or any byte stream |
//! | [`wire`] | The codec: frames, and the records in a pull's reply |
//! | [`allocation`] | The strategies that divide queues among a group's members |
//! | [`process_queue`] | The offset that is safe to commit when messages finish out of order |
//! | [`storage`] | The containers that the codec and the process queue write to |
//!
//! | Feature | Adds |
//! |---|---|
//! | `smoltcp`, `smoltcp-dns` | `bare::smoltcp`, a network on smoltcp's sockets, and host names for it |
//! | `nal` | `bare::nal`, an async runner for embassy-net and other stacks with `embedded-nal-async` |
//! | `zlib`, `lz4` | `bare::Consumer::expand_into`, with that codec |
//! | `defmt` | `defmt::Format` for what [`bare`] reports |
//! | `alloc` | `Vec` as storage |
//!
//! Only what this documentation shows is stable. The one hidden module, `unstable`, serves
//! ringpull's own crates and changes in any release.

// The protocol's rules are in machines: `group` and `pull`, which `bare` and the Linux client both drive,
// `pop` and `send`. A module imports only from the layers below it: `tests/layers/order.txt` lists them, and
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
mod disposition;
mod filter;
mod group;
mod name;
mod options;
mod pop;
pub mod process_queue;
mod pull;
mod send;
mod settings;
pub mod storage;
mod tables;
mod text;
#[doc(hidden)]
pub mod unstable;
pub mod wire;

pub use options::{Mode, Order, Stall, StartFrom, Undeliverable};
