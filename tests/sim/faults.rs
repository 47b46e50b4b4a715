//! What goes wrong. Each fault that lasts is given the time at which it ends.

use ringpull_mock::model::{ServerId, TopicConfig};

use crate::ledger::Queue;
use crate::plan::pick;
use crate::servers::{BROKERS, NAME_SERVERS, address};
use crate::world::{GROUP, HOSTS, Micros, SECOND, TOPIC, World, trace};

impl World {
    /// A member joins, or leaves cleanly.
    pub(crate) fn churn(&mut self) {
        let host = self.rng.usize(..HOSTS);
        match self.running_on(host) {
            Some(process) => self.leave(process),
            None => _ = self.join(host),
        }
    }

    pub(crate) fn inject_fault(&mut self) {
        let longest = pick(&mut self.rng, &[SECOND / 10, 4 * SECOND, 100 * SECOND]);
        let until = self.weather.until.min(self.now + self.rng.u64(..longest));
        let server = pick(&mut self.rng, &self.servers);
        let broker = pick(&mut self.rng, &self.servers[NAME_SERVERS..]);
        match self.rng.u8(..13) {
            0 => self
                .rng
                .choice(self.running())
                .into_iter()
                .for_each(|process| self.kill(process)),
            1..=3 => self.break_connection(until),
            4 => self.restart(server, until, false),
            5 => self.restart(broker, until, false),
            6 => self.restart(broker, until, true),
            7 => {
                trace!(self, "{server:?} is cut off for {} us", until - self.now);
                self.silence_address(self.model.address(server), until);
            }
            8 => {
                trace!(
                    self,
                    "{server:?} is unregistered for {} us",
                    until - self.now
                );
                self.model.set_registered(server, false);
                self.at(until, move |world| world.model.set_registered(server, true));
            }
            9 => self.resize_topic(until),
            10 => self.cut_off_member(until),
            _ if self.plan.is_broadcast => {}
            _ => {
                let queues = self.queues();
                let queue = pick(&mut self.rng, &queues);
                let to = self
                    .rng
                    .u64(..=self.model.end_offsets(TOPIC)[&queue.into()]);
                self.reset(queue, to);
            }
        }
    }

    pub(crate) fn reset(&mut self, queue: Queue, to: u64) {
        trace!(self, "reset {queue} to {to}");
        if self
            .model
            .reset_offset(GROUP, TOPIC, &queue.into(), to, self.now_ms())
            .is_ok()
        {
            self.ledger.reset(queue, to);
        }
    }

    /// A server that moves leaves its old address silent.
    pub(crate) fn restart(&mut self, server: ServerId, until: Micros, moves: bool) {
        trace!(
            self,
            "{server:?} is down for {} us; moves: {moves}",
            until - self.now
        );
        let mut at = self.model.address(server);
        if moves {
            self.silence_address(at, Micros::MAX);
            at = address(self.rng.u16(100..));
        }
        self.stop(server);
        self.at(until, move |world| {
            // Another fault may have moved it meanwhile.
            let at = if moves {
                at
            } else {
                world.model.address(server)
            };
            if at != world.model.address(server) {
                world.stop(server);
            }
            trace!(world, "{server:?} starts at {at}");
            world.model.start(server, at);
        });
    }

    fn stop(&mut self, server: ServerId) {
        for mut queue in self.queues() {
            for is_retry in [false, true] {
                queue.is_retry = is_retry;
                let holder = self.lock_holder(queue);
                if let Some(process) =
                    holder.filter(|_| self.model.master(BROKERS[queue.broker]) == Some(server))
                {
                    self.ledger.forget_lock(process, queue);
                }
            }
        }
        match self.rng.bool() {
            true => self.model.crash(server, self.now_ms()),
            false => self.model.stop(server, self.now_ms()),
        }
    }

    fn break_connection(&mut self, until: Micros) {
        let sockets = self.network.sockets.iter().enumerate();
        let open: Vec<_> = sockets
            .filter(|(_, socket)| !socket.is_closed_by_client)
            .map(|(index, _)| index)
            .collect();
        let Some(index) = self.rng.choice(open) else {
            return;
        };
        let (socket, kind) = (
            &mut self.network.sockets[index],
            pick(&mut self.rng, &["cut", "stalled", "silenced"]),
        );
        match (kind, socket.connection) {
            ("cut", Some(connection)) => self.model.cut(connection, self.now / 1000),
            ("stalled", _) => socket.stalled_until = socket.stalled_until.max(until),
            _ => socket.is_silent = true,
        }
        trace!(self, "#{index} is {kind}");
    }

    /// The member goes on running, but none of its packets arrive meanwhile.
    pub(crate) fn isolate(&mut self, process: usize, until: Micros) {
        trace!(self, "m{process} is cut off for {} us", until - self.now);
        self.processes[process].isolated_until = until;
    }

    fn cut_off_member(&mut self, until: Micros) {
        if let Some(process) = self.rng.choice(self.running()) {
            self.isolate(process, until);
        }
    }

    /// Adds a queue to every broker for good, or makes one broker unreadable for a while.
    fn resize_topic(&mut self, until: Micros) {
        let restore = |world: &mut World| {
            world
                .model
                .create_topic(TOPIC, world.plan.queues_per_broker)
                .unwrap()
        };
        if self.rng.bool() {
            self.plan.queues_per_broker += 1;
            trace!(self, "the topic grows");
            return restore(self);
        }
        let (broker, mut config) = (
            BROKERS[self.rng.usize(..self.plan.brokers)],
            TopicConfig::new(self.plan.queues_per_broker),
        );
        config.perm = 2;
        trace!(self, "{broker} is write-only for {} us", until - self.now);
        self.model.set_topic(broker, TOPIC, config).unwrap();
        self.at(until, restore);
    }
}
