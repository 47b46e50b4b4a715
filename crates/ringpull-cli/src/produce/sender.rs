//! Gives lines to the queues in turn. Each is bound to its queue, which then keeps their order.

use std::hash::{DefaultHasher, Hash, Hasher};

use ringpull::admin::{Access, Admin, ErrorKind};
use ringpull::{MessageQueue, NewMessage, Producer, SendError};

use crate::exit::Usage;
use crate::values::QueueName;
use crate::{connect, log};

pub(super) struct Sender {
    pub(super) producer: Producer,
    queues: Vec<MessageQueue>,
    turn: usize,
}

impl Sender {
    /// With `only`, every message goes to that queue.
    pub(super) fn start(
        access: &Access,
        topic: &str,
        only: Option<&QueueName>,
    ) -> anyhow::Result<Self> {
        let is_missing = match Admin::new(access).route(topic) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            route => route.is_err(),
        };
        let producer = connect::producer(access).start()?;
        let mut queues = producer.queues_blocking(topic)?;
        if is_missing {
            let count = queues.len();
            log::note(format_args!(
                "the topic {topic:?} does not exist, so sending creates it, with up to {count} queues"
            ));
        }
        if let Some(name) = only {
            let index = match &name.broker {
                Some(broker) => position(&queues, broker, name.id),
                None => Some(name.id as usize).filter(|&index| index < queues.len()),
            };
            let last = queues.len() - 1;
            let missing = || format!("{topic:?} has no writable queue {name}; it has 0 to {last}");
            queues = vec![queues.swap_remove(index.ok_or_else(|| Usage(missing()))?)];
        }
        Ok(Self {
            producer,
            // So that many short runs do not all fill the first queue.
            turn: fastrand::usize(..queues.len()),
            queues,
        })
    }

    /// Has the next message go to the queue with this name, or else always to the same other one.
    pub(super) fn turn_to(&mut self, broker: &str, id: u32) {
        self.turn = position(&self.queues, broker, id).unwrap_or_else(|| {
            let mut hasher = DefaultHasher::new();
            broker.hash(&mut hasher);
            (hasher.finish() as usize).wrapping_add(id as usize) % self.queues.len()
        });
    }

    /// Blocks only for room. A failure after that shows at the next flush.
    pub(super) fn send(&mut self, message: NewMessage<'_>) -> Result<(), SendError> {
        let queue = &self.queues[self.turn];
        self.turn = (self.turn + 1) % self.queues.len();
        self.producer
            .enqueue_blocking(message.queue(queue))
            .map(drop)
    }
}

fn position(queues: &[MessageQueue], broker: &str, id: u32) -> Option<usize> {
    (queues.iter()).position(|queue| queue.id() == id && queue.broker() == broker)
}
