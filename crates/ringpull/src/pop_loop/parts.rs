//! What the POP machines of one loop act on.

use std::collections::VecDeque;
use std::sync::Arc;

use ringpull_core::unstable::Millis;

use super::links::Links;
use crate::base::config::Config;
use crate::handoff::job::Job;
use crate::handoff::reply::{SharedReply, Tenure};
use crate::mail::{ControlCommand, Mailbox, QueueSpec};
use crate::memory::buffers::Buffers;
use crate::memory::decompress::Decompressor;
use crate::observe::timing::Stopwatch;

/// Begins a tenure of a queue on this loop.
pub(crate) type OpenTenure = Box<dyn Fn(&QueueSpec) -> Arc<Tenure>>;

/// What the loop lends for one call, so that popped and pulled messages share it.
pub(crate) struct Lent<'a> {
    pub(crate) now: Millis,
    pub(crate) buffers: &'a mut Buffers<SharedReply>,
    pub(crate) decompressor: &'a mut Decompressor,
    pub(crate) stopwatch: &'a mut Stopwatch,
    /// Jobs that have not been dispatched yet.
    pub(crate) jobs: &'a mut VecDeque<Job>,
    /// How many messages the present turn has brought.
    pub(crate) new_messages: &'a mut usize,
}

/// What they share among themselves.
pub(super) struct Parts {
    pub(super) config: Arc<Config>,
    pub(super) links: Links,
    pub(super) control: Arc<Mailbox<ControlCommand>>,
    pub(super) open_tenure: OpenTenure,
    /// See [`LoopCommand::RetryQueues`](crate::mail::LoopCommand::RetryQueues).
    pub(super) retry_queues: Vec<(u16, u32)>,
    /// What the peer or the parser said of the present reply, for the report that may follow.
    pub(super) detail: String,
}
