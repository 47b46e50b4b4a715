//! The Apache RocketMQ consumer protocol without `std`, `alloc` or I/O.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod allocation;
pub mod bare;
pub mod filter;
#[doc(hidden)]
pub mod machine;
#[doc(hidden)]
pub mod name;
pub mod process_queue;
pub mod storage;
pub mod wire;
