//! Requests that wait for their answers, for the command.
//!
//! Callers give bare names of topics and groups, and [`access::Access`] adds the namespace.

pub(crate) mod access;
pub(crate) mod client;
pub(crate) mod endpoint;
pub(crate) mod error;
pub(crate) mod route;
