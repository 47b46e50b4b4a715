//! Connections to servers: bytes in, frames out.

pub(crate) mod address;
pub(crate) mod connection;
pub(crate) mod credentials;
pub(crate) mod resolver;
#[cfg(feature = "tls")]
pub(crate) mod tls;
