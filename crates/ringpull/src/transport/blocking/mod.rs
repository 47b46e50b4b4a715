//! For threads that may wait: the sender of traces, and the command.
//!
//! Callers give bare names of topics and groups, and [`access::Access`] adds the namespace.

pub(crate) mod access;
pub(crate) mod client;
pub(crate) mod endpoint;
pub(crate) mod error;
pub(crate) mod producer;
pub(crate) mod route;
pub(crate) mod sends;
