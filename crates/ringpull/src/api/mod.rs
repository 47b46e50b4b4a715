//! What a user calls: the builder and its settings file, the consumer, its monitor and the stream.

pub(crate) mod builder;
pub(crate) mod consumer;
pub(crate) mod fixture;
pub(crate) mod handle;
mod local;
pub(crate) mod monitor;
#[cfg(feature = "serde")]
pub(crate) mod settings;
pub(crate) mod stream;
