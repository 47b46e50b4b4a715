//! A thread-per-core push consumer for Apache RocketMQ.

#[allow(dead_code)]
mod address;
#[allow(dead_code)]
mod credentials;
#[allow(dead_code)]
mod expand;
#[allow(dead_code)]
mod offset_file;
#[cfg(feature = "tls")]
#[allow(dead_code)]
mod tls;
#[doc(hidden)]
pub mod tools;

#[cfg(feature = "tls")]
pub use tls::{Tls, TlsError};
pub use {credentials::Credentials, offset_file::OffsetFileError};
