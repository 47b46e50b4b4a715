//! What a user calls: the builder and its settings file, the consumer, its monitor and the stream,
//! and the producer.

pub(crate) mod builder;
mod connection;
pub(crate) mod consumer;
pub(crate) mod fixture;
pub(crate) mod handle;
mod local;
pub(crate) mod monitor;
pub(crate) mod producer;
pub(crate) mod producer_builder;
#[cfg(feature = "serde")]
pub(crate) mod settings;
pub(crate) mod stream;
