//! What a consumer shows of itself: statistics, timings, metrics and trace records.

#[cfg(feature = "metrics")]
pub(crate) mod metrics;
pub(crate) mod stats;
pub(crate) mod timing;
pub(crate) mod trace;
