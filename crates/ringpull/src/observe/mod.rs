//! What a consumer shows of itself: health, statistics, timings, metrics and trace records.
//!
//! The layers above hand it plain values, so it knows nothing of replies, workers or engines.

pub(crate) mod health;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
pub(crate) mod registry;
#[cfg(feature = "serde")]
mod serialize;
pub(crate) mod stats;
pub(crate) mod timing;
pub(crate) mod trace;
