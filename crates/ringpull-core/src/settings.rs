//! What a user can decide about the machines.

use crate::call::Millis;
use crate::options::{Order, StartFrom, Undeliverable};
use crate::wire::HAS_OS;

/// How long the start waits for a name server, and then for brokers to judge the subscriptions.
/// A longer request time-out extends it, unless every name server has failed.
pub(crate) const START_BOUND_MS: Millis = 2800;
/// What is left of a request time-out for the driver to start and to report.
const START_MARGIN_MS: Millis = 200;

/// How members keep out of each other's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    /// They do not.
    None,
    /// An advisory lock that is waited for within a bound.
    Fence,
    /// The broker's queue lock, without which nothing runs.
    Lock,
}

/// The settings that both machines read.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Every member reads every queue, and keeps its offsets itself.
    pub broadcast: bool,
    /// Which messages may run together.
    pub order: Order,
    /// Where a queue with no stored offset starts.
    pub start_from: StartFrom,
    /// Whether concurrent members fence their queues.
    pub fenced_handover: bool,
    /// `None` is dead-letter when clustering, and stop when broadcasting.
    pub undeliverable: Option<Undeliverable>,
    /// `None` is 16 through the retry topic, and no limit in place.
    pub max_retries: Option<u32>,
    /// The pause before a retry in place.
    pub suspend_ms: Millis,
    /// The most messages that one pull asks for.
    pub pull_batch: u32,
    /// A queue with this many unfinished messages is not pulled.
    pub max_buffered: u64,
    /// A queue whose cursor is this far past its oldest unfinished message is not pulled.
    pub max_span: u64,
    /// The least time between two commits of one queue.
    pub commit_interval_ms: Millis,
    /// How long a queue that moves to another member waits for its started messages.
    pub drain_timeout_ms: Millis,
    /// The time between renewals of a lock or fence.
    pub lock_renewal_ms: Millis,
    /// How long a reply may take, beyond the time that a pull is held.
    pub request_timeout_ms: Millis,
}

impl Default for Settings {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Settings {
    const DEFAULT: Self = Self {
        broadcast: false,
        order: Order::Concurrent,
        start_from: StartFrom::Last,
        fenced_handover: true,
        undeliverable: None,
        max_retries: None,
        suspend_ms: 1000,
        pull_batch: 1024,
        max_buffered: 1024,
        max_span: 100_000,
        commit_interval_ms: 100,
        drain_timeout_ms: 10_000,
        lock_renewal_ms: 10_000,
        request_timeout_ms: 3000,
    };

    /// No pull goes out while a message is unfinished, so at most one reply is ever repeated.
    pub(crate) const FIRMWARE: Self = Self {
        max_buffered: 1,
        ..Self::DEFAULT
    };

    /// For the settings that firmware cannot change. There they are constants, which take less code.
    #[inline(always)]
    pub(crate) fn tuning(&self) -> &Self {
        if HAS_OS { self } else { &Self::FIRMWARE }
    }

    /// Whether every member reads every queue. Firmware never does, and links none of that code.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        HAS_OS && self.broadcast
    }

    /// The order of delivery. Firmware has one handler, and links no code for keeping order.
    pub(crate) fn order(&self) -> Order {
        if HAS_OS {
            self.order
        } else {
            Order::Concurrent
        }
    }

    /// How long the start waits for a server that fails.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn start_patience_ms(&self) -> Millis {
        self.request_timeout_ms
            .saturating_sub(START_MARGIN_MS)
            .max(START_BOUND_MS)
    }

    /// Whether order must hold across failures and across members.
    pub fn keeps_order(&self) -> bool {
        matches!(self.order(), Order::Orderly | Order::PerKey)
    }

    /// What a queue takes before it is read.
    pub fn exclusion(&self) -> Exclusion {
        if self.is_broadcast() {
            Exclusion::None
        } else if self.keeps_order() {
            Exclusion::Lock
        } else if self.tuning().fenced_handover {
            Exclusion::Fence
        } else {
            Exclusion::None
        }
    }

    /// Whether a failed message waits where it is, and does not go through the retry topic.
    pub fn retries_in_place(&self) -> bool {
        self.is_broadcast() || self.keeps_order()
    }

    pub(crate) fn retry_limit(&self) -> i32 {
        let default = if self.retries_in_place() {
            i32::MAX
        } else {
            16
        };
        self.max_retries
            .map_or(default, |limit| i32::try_from(limit).unwrap_or(i32::MAX))
    }

    /// The policy in force for records that cannot be delivered.
    pub fn undeliverable(&self) -> Undeliverable {
        let default = if self.is_broadcast() {
            Undeliverable::Stop
        } else {
            Undeliverable::DeadLetter
        };
        self.undeliverable.unwrap_or(default)
    }
}
