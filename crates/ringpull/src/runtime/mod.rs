//! Starts the threads, and wires the parts together.

pub(crate) mod launch;
pub(crate) mod shared;
