//! The atomics of the files that the loom tests compile against loom's own: `doorbell`, `gate`,
//! `pulse`, `roster`, `signal` and `state`. Those files import nothing from outside that list.

pub(super) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering, fence};
