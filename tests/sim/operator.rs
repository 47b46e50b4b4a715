//! What operators do to topics and groups, on a cluster that otherwise works.

use ringpull_mock::model::GroupConfig;

use crate::plan::{MAX_RETRY_QUEUES, pick};
use crate::queue::Queue;
use crate::servers::BROKERS;
use crate::world::{GROUP, HOSTS, MS, Micros, SECOND, TOPIC, World, trace};

impl World {
    pub(crate) fn operate(&mut self) {
        if self.rng.u8(..5) > 0 {
            return self.change_cluster();
        }
        trace!(self, "every member is stopped for a change");
        self.running()
            .into_iter()
            .for_each(|process| self.leave(process));
        self.trouble_at(self.now + SECOND, Self::change_cluster);
        self.trouble_at(self.now + 2 * SECOND, |world| {
            let host = world.rng.usize(..HOSTS);
            if world.running_on(host).is_none() {
                world.join(host);
            }
        });
    }

    fn change_cluster(&mut self) {
        let Some(queue) = self.rng.choice(self.queues()) else {
            return;
        };
        let offset = self.rng.u64(..=self.end_of(queue));
        match self.rng.u8(..12) {
            0 => self.add_queue(),
            1 => self.add_broker(),
            2 | 3 => {
                let absence = pick(&mut self.rng, &[0, 100 * MS, 3 * SECOND, 40 * SECOND]);
                self.remake_topic(absence);
            }
            4 => self.empty_queue(queue),
            5 | 6 => self.cut_short(queue, offset),
            7 => self.drop_old_messages(queue, offset),
            _ if self.plan.is_broadcast => {}
            8 => self.delete_group(),
            9 => {
                let count = pick(&mut self.rng, &[0, MAX_RETRY_QUEUES]);
                self.set_retry_queues(count);
            }
            _ => self.reset(queue, offset),
        }
        // Whether a member can miss a change depends on how soon messages follow it.
        let delay = pick(&mut self.rng, &[2 * MS, 50 * MS, 800 * MS]);
        self.trouble_at(self.now + delay, Self::publish_everywhere);
    }

    pub(crate) fn add_queue(&mut self) {
        trace!(self, "the topic grows");
        self.plan.queues_per_broker += 1;
        self.make_topic();
    }

    pub(crate) fn add_broker(&mut self) {
        if let Some(name) = BROKERS.get(self.plan.brokers) {
            trace!(self, "{name} is added");
            self.start_master(self.plan.brokers);
            self.plan.brokers += 1;
            self.make_topic();
        }
    }

    /// Deletes the topic, and makes it again after `absence`.
    pub(crate) fn remake_topic(&mut self, absence: Micros) {
        trace!(self, "the topic is deleted for {absence} us");
        for queue in self.queues() {
            self.note_rebuild(queue, 0);
        }
        self.model.delete_topic(TOPIC);
        self.ledger.forget_floors();
        self.trouble_at(self.now + absence, Self::make_topic);
        self.trouble_at(self.now + absence + 2 * MS, Self::publish_everywhere);
    }

    fn empty_queue(&mut self, queue: Queue) {
        trace!(self, "{queue} is emptied");
        self.truncate(queue, 0);
    }

    /// A broker loses its newest messages only by crashing, or by giving way to a slave that lags.
    /// Either closes its connections, and a proxy then fails the pulls that were held there.
    fn cut_short(&mut self, queue: Queue, end: u64) {
        trace!(self, "{queue} is cut short to {end}");
        self.truncate(queue, end);
        let master = self.model.master(BROKERS[queue.broker]).unwrap();
        self.model.fail_held_pulls(master, self.now_ms());
        for connection in self.model.connections(master) {
            self.model.cut(connection, self.now_ms());
        }
    }

    pub(crate) fn truncate(&mut self, queue: Queue, end: u64) {
        self.note_rebuild(queue, end);
        self.model.truncate_queue(TOPIC, &queue.into(), end);
    }

    fn note_rebuild(&mut self, queue: Queue, new_end: u64) {
        let mut owners = self.running();
        owners.retain(|&process| self.stats_of(process, queue).is_some());
        self.ledger
            .rebuild(queue, new_end..self.end_of(queue), &owners);
    }

    /// Compacts the topic, or lets a queue's messages below `offset` expire or lose their index.
    fn drop_old_messages(&mut self, queue: Queue, offset: u64) {
        if self.plan.is_compacted {
            trace!(self, "the topic is compacted");
            self.model.compact(TOPIC);
        } else if offset < self.end_of(queue) && self.rng.bool() {
            trace!(self, "{queue} loses the index of {:?}", offset / 2..offset);
            self.model
                .lose_index(TOPIC, &queue.into(), offset / 2..offset);
        } else {
            trace!(self, "{queue} expires below {offset}");
            self.model.set_min_offset(TOPIC, &queue.into(), offset);
        }
        let model = &self.model;
        self.ledger
            .expire(|queue, offset| model.record(TOPIC, &queue.into(), offset).is_none());
    }

    pub(crate) fn delete_group(&mut self) {
        trace!(self, "the group is deleted");
        self.model.delete_group(GROUP);
        self.ledger.forget_floors();
    }

    /// A retry topic that exists keeps the queues that it has.
    pub(crate) fn set_retry_queues(&mut self, retry_queue_nums: u32) {
        trace!(self, "the group has {retry_queue_nums} retry queues");
        let config = GroupConfig {
            retry_queue_nums,
            ..GroupConfig::default()
        };
        self.model.configure_group(GROUP, config).unwrap();
    }

    pub(crate) fn reset(&mut self, queue: Queue, to: u64) {
        trace!(self, "reset {queue} to {to}");
        let now_ms = self.now_ms();
        let done = self
            .model
            .reset_offset(GROUP, TOPIC, &queue.into(), to, now_ms);
        if done.is_ok() {
            self.ledger.reset(queue, to);
        }
    }
}
