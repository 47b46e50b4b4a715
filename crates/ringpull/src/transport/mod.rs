//! Connections to servers: bytes in, frames out.

pub(crate) mod address;
#[cfg(feature = "admin")]
pub(crate) mod blocking;
pub(crate) mod codec;
pub(crate) mod connection;
pub(crate) mod credentials;
pub(crate) mod discovery;
pub(crate) mod peers;
pub(crate) mod resolver;
#[cfg(feature = "tls")]
pub(crate) mod tls;
