//! Checks the settings, wires the parts together, and starts and stops the threads.

pub(crate) mod cluster;
pub(crate) mod handles;
pub(crate) mod launch;
pub(crate) mod local;
pub(crate) mod options;
pub(crate) mod producer;
mod traces;
