//! What handlers are given.

use ringpull::{Message, Outcome};

use crate::queue::Queue;
use crate::world::Micros;

/// A message's body begins with its number.
pub(crate) fn id_of(body: &[u8]) -> usize {
    u64::from_be_bytes(*body.first_chunk().unwrap()) as usize
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    pub(crate) id: usize,
    pub(crate) queue: Queue,
    pub(crate) offset: u64,
    pub(super) log_offset: u64,
    pub(crate) reconsume_times: u32,
}

impl Delivery {
    pub(crate) fn of(message: &Message<'_>) -> Self {
        let offset_id = message.offset_id();
        Self {
            id: id_of(message.body()),
            queue: Queue::of(message.queue()),
            offset: message.queue_offset(),
            reconsume_times: message.reconsume_times(),
            log_offset: u64::from_str_radix(&offset_id[offset_id.len() - 16..], 16).unwrap(),
        }
    }
}

/// One call of a handler.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) process: usize,
    pub(crate) deliveries: Vec<Delivery>,
    pub(super) has_tickets: bool,
    /// A seek has gone to this offset since the call started, so answers from there on count for nothing.
    pub(super) void_from: u64,
    pub(crate) started_at: Micros,
    pub(crate) ended_at: Option<Micros>,
    pub(crate) outcome: Option<Outcome>,
}
