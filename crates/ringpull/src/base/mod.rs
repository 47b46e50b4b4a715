//! What every layer needs: errors, the checked settings, the life cycle, wakers and CPUs.

pub(crate) mod config;
pub(crate) mod cpus;
pub(crate) mod error;
pub(crate) mod life;
pub(crate) mod offset_error;
pub(crate) mod prefetch;
pub(crate) mod queue;
pub(crate) mod seek;
pub(crate) mod sql;
pub(crate) mod subscription;
pub(crate) mod sync;
pub(crate) mod time;
pub(crate) mod wake;

#[cfg(feature = "serde")]
pub(crate) mod start;
