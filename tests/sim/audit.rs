//! Shows the ledger what members ask of the brokers, and what comes of it.

use ringpull::StartFrom;
use ringpull_core::wire::Records;
use ringpull_mock::QueueId;
use ringpull_mock::model::{Frame, code};

use crate::ledger::{Destination, id_of};
use crate::queue::Queue;
use crate::servers::BROKERS;
use crate::world::{DEAD_LETTERS, GROUP, Micros, RETRY_TOPIC, TOPIC, Trouble, World};

/// The flag of a pull that carries its filter. The others only ask whether the group may read, as
/// does one for queue -1.
const OWN_FILTER: u32 = 4;

/// Who sent a request, and to whom.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub(crate) process: usize,
    pub(crate) broker: usize,
    pub(crate) is_to_master: bool,
    pub(crate) sent_at: Micros,
    /// The member has closed the connection since.
    pub(crate) is_abandoned: bool,
}

impl Envelope {
    fn queue(&self, request: &Frame) -> Queue {
        let id = QueueId::new(BROKERS[self.broker], request.number("queueId").unwrap());
        Queue::new(request.text("topic").unwrap(), &id)
    }
}

impl World {
    /// Lets `handle` serve a request to a broker, between the ledger's looks at the cluster.
    pub(crate) fn audit(&mut self, from: Envelope, request: &Frame, handle: impl Fn(&mut Self)) {
        match request.code {
            code if self.plan.may_pop => *self.network.served.entry(code).or_default() += 1,
            code::SEND | code::SEND_BACK => return self.audit_copy(from, request, handle),
            code::LOCK | code::UNLOCK => return self.audit_lock(from, request, handle),
            code::COMMIT => return self.audit_commit(from, request, handle),
            code::PULL => self.audit_pull(from, request),
            code::MAX_OFFSET => self.audit_end(from, from.queue(request)),
            _ => {}
        }
        handle(self);
    }

    /// Notes which records have reached a member.
    pub(crate) fn audit_reply(&mut self, process: usize, reply: &Frame) {
        if reply.remark == "FOUND" {
            self.network.fetched_bytes += reply.body.len();
            let records = Records::new(&reply.body).map(Result::unwrap);
            for record in records.filter(|record| record.topic_str() == Some(TOPIC)) {
                self.ledger.see(process, id_of(record.body()));
            }
        }
    }

    fn audit_pull(&mut self, from: Envelope, request: &Frame) {
        if request.number::<u32>("sysFlag").unwrap() & OWN_FILTER == 0
            || request.field("queueId") == Some("-1")
        {
            return;
        }
        let (queue, offset) = (from.queue(request), request.number("queueOffset").unwrap());
        self.ledger.pull(from.process, queue);
        // A pull from past the end is refused, which anyone can understand.
        if offset <= self.end_of(queue) {
            self.ledger.pass(from.process, queue, offset, self.trouble);
        }
    }

    fn audit_commit(&mut self, from: Envelope, request: &Frame, handle: impl Fn(&mut Self)) {
        let (queue, offset) = (from.queue(request), request.number("commitOffset").unwrap());
        self.ledger.pass(from.process, queue, offset, self.trouble);
        self.ledger.check_commit(0, queue, offset);
        let before = self.stored(queue);
        handle(self);
        if let Some(before) = before.filter(|&before| offset < before && from.is_to_master) {
            assert!(
                self.trouble != Trouble::None || self.ledger.was_moved(queue),
                "m{} takes {queue} back from {before} to {offset}",
                from.process
            );
            self.ledger
                .check_step_back(from.process, queue, offset, from.sent_at);
        }
    }

    /// A member that is joining asks for a queue's end. If it starts from "last", and there is no
    /// sign that the group has read the topic, all that the queue holds is history.
    fn audit_end(&mut self, from: Envelope, queue: Queue) {
        let mut seeks = self.seeking.iter().filter(|it| it.process == from.process);
        if seeks.any(|it| it.queue == queue && it.to == StartFrom::Last) {
            self.ledger.skip(from.process, queue, self.end_of(queue));
        }
        let process = &self.processes[from.process];
        if !self.plan.starts_at_end || process.has_joined() || queue.is_retry {
            return;
        }
        let is_in_sight = |queue: &Queue| self.hidden_until[queue.broker] < process.started_at;
        let has_offsets = match self.plan.is_broadcast {
            true => !self.disks[process.host].is_empty(),
            false => {
                let mut queues = self.queues().into_iter().filter(is_in_sight);
                queues.any(|queue| self.stored(queue).is_some())
            }
        };
        // Offsets that a member has stored go missing only if something happens to them.
        let has_begun = self.ledger.has_begun(from.process);
        if !has_offsets && (!has_begun || self.trouble != Trouble::None) {
            self.ledger.make_history(from.process, queue);
        }
    }

    /// A copy counts only if it is of the message that was meant, and lies where the group reads.
    fn audit_copy(&mut self, from: Envelope, request: &Frame, handle: impl Fn(&mut Self)) {
        let broker = BROKERS[from.broker];
        let places = [RETRY_TOPIC, DEAD_LETTERS].into_iter().flat_map(|topic| {
            let ends = self.model.end_offsets(topic).into_iter();
            ends.map(move |(id, end)| (topic, id, end))
        });
        let mut places: Vec<_> = places.filter(|(_, id, _)| id.broker() == broker).collect();
        // The first copy for either topic may create it.
        for topic in [RETRY_TOPIC, DEAD_LETTERS] {
            if self.model.topic_config(broker, topic).is_none() {
                places.push((topic, QueueId::new(broker, 0), 0));
            }
        }
        let delayed = self.model.delayed_messages();
        handle(self);

        let stored = if self.model.delayed_messages() > delayed {
            let (topic, id, message) = self.model.newest_delayed(broker).unwrap();
            let is_read = self.model.end_offsets(topic).contains_key(&id);
            is_read.then(|| (topic, id_of(message.body())))
        } else {
            places.iter().find_map(|(topic, id, end)| {
                let record = Records::new(self.model.record(topic, id, *end)?).next()?;
                Some((*topic, id_of(record.unwrap().body())))
            })
        };
        let Some((topic, id)) = stored else {
            return;
        };
        let destination = match topic {
            RETRY_TOPIC => Destination::Retries,
            _ => Destination::DeadLetters,
        };
        let log_offset = request.number("offset").ok();
        self.ledger.copy(from.process, id, log_offset, destination);
        if topic == RETRY_TOPIC && self.ledger.has_steered(from.process) {
            let copies = self.copies_of(id, from.broker);
            self.ledger.postpone(id, from.broker, copies);
        }
    }

    /// Where a broker's retry queues hold a message.
    fn copies_of(&self, id: usize, broker: usize) -> Vec<(Queue, u64)> {
        let queues = self.all_queues().into_iter();
        let queues = queues.filter(|queue| queue.is_retry && queue.broker == broker);
        let places = queues.flat_map(|queue| (0..self.end_of(queue)).map(move |at| (queue, at)));
        let holds_it = |&(queue, offset): &(Queue, u64)| {
            let bytes = self.model.record(RETRY_TOPIC, &queue.into(), offset);
            let record = bytes.and_then(|bytes| Records::new(bytes).next());
            record.is_some_and(|record| id_of(record.unwrap().body()) == id)
        };
        places.filter(holds_it).collect()
    }

    fn audit_lock(&mut self, from: Envelope, request: &Frame, handle: impl Fn(&mut Self)) {
        let body: serde_json::Value = request.json().unwrap();
        let queue_of = |queue: &serde_json::Value| {
            let id = queue["queueId"].as_u64().unwrap() as u32;
            let id = QueueId::new(BROKERS[from.broker], id);
            Queue::new(queue["topic"].as_str().unwrap(), &id)
        };
        let queues = body["mqSet"].as_array().unwrap().iter().map(queue_of);
        let queues =
            Vec::from_iter(queues.map(|it| (it, self.lock_holder(it) == Some(from.process))));
        handle(self);
        for (queue, was_holder) in queues {
            let owner = (self.processes.iter()).position(|it| body["clientId"] == *it.client_id);
            if let Some(owner) = owner.filter(|_| request.code == code::UNLOCK) {
                self.ledger.let_go(owner, queue, owner != from.process);
            }
            // Locks under another name are fences.
            if body["consumerGroup"] == GROUP {
                self.audit_holder(from, queue, was_holder);
            }
        }
    }

    fn audit_holder(&mut self, from: Envelope, queue: Queue, was_holder: bool) {
        if self.lock_holder(queue) == Some(from.process) && !from.is_abandoned {
            self.ledger.grant(from.process, queue);
        } else if was_holder && from.is_abandoned {
            // The member gave up on this request long ago, and may have locked the queue again.
            self.ledger.forget_lock(from.process, queue);
        } else if was_holder {
            self.ledger.check_unlock(from.process, queue);
        }
    }
}
