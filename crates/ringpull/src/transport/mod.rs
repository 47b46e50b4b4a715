//! Connections to servers: bytes in, frames out.

pub(crate) mod address;
pub(crate) mod credentials;
#[cfg(feature = "tls")]
pub(crate) mod tls;
