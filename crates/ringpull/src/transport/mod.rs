//! Connections to servers: bytes in, frames out.

pub(crate) mod address;
// Without the command, only the sender of traces uses it, and needs just a part.
#[cfg_attr(not(feature = "admin"), allow(dead_code, unreachable_pub))]
pub(crate) mod blocking;
pub(crate) mod codec;
pub(crate) mod connection;
pub(crate) mod credentials;
pub(crate) mod discovery;
pub(crate) mod resolver;
#[cfg(feature = "tls")]
pub(crate) mod tls;
