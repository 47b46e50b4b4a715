//! What goes wrong. Each fault that lasts is given the time at which it ends.

use ringpull_mock::model::ServerId;

use crate::plan::{MAX_RETRY_QUEUES, pick};
use crate::queue::Queue;
use crate::servers::{BROKERS, NAME_SERVERS, address};
use crate::world::{HOSTS, MS, Micros, SECOND, TOPIC, World, trace};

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
        match self.rng.u8(..16) {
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
                self.hide(server, until);
                self.silence_address(self.model.address(server), until);
            }
            8 => {
                trace!(
                    self,
                    "{server:?} is unregistered for {} us",
                    until - self.now
                );
                self.hide(server, until);
                self.model.set_registered(server, false);
                self.at(until, move |world| world.model.set_registered(server, true));
            }
            9 => self.make_write_only(until),
            10 => self.cut_off_member(until),
            11 => self.fill_disks(until),
            12 => self.crash_with_loss(until),
            _ => self.freeze_member(),
        }
    }

    /// Notes that a member which starts before `until` may not see what `server` has.
    fn hide(&mut self, server: ServerId, until: Micros) {
        if let Some(broker) = self.broker_led_by(server) {
            self.hidden_until[broker] = self.hidden_until[broker].max(until);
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
        self.hide(server, until);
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
        // A retry queue or a deleted topic's queue can be locked too.
        let ids = 0..self.plan.queues_per_broker.max(MAX_RETRY_QUEUES);
        if let Some(broker) = self.broker_led_by(server) {
            for (id, is_retry) in ids.flat_map(|id| [(id, false), (id, true)]) {
                let queue = Queue {
                    is_retry,
                    broker,
                    id,
                };
                if let Some(process) = self.lock_holder(queue) {
                    self.ledger.forget_lock(process, queue);
                }
            }
        }
        self.ledger.forget_floors();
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

    /// A master goes down, and comes back without the newest messages of its queues. Producers may
    /// reach it before the members do.
    fn crash_with_loss(&mut self, until: Micros) {
        let broker = self.rng.usize(..self.plan.brokers);
        let master = self.model.master(BROKERS[broker]).unwrap();
        // The model's slave shares its master's store. While the master is down, members read from the
        // slave, whose queues would shrink under open connections.
        if self.plan.has_slave && self.now <= self.hidden_until[broker] {
            return;
        }
        self.restart(master, until, false);
        // A member that pops has no say in the position, and so could not save the next messages.
        if self.plan.may_pop {
            return;
        }
        for queue in self
            .queues()
            .into_iter()
            .filter(|queue| queue.broker == broker)
        {
            let end = self.end_of(queue).saturating_sub(self.rng.u64(..8));
            trace!(self, "{queue} is cut short to {end}");
            self.truncate(queue, end);
        }
        self.trouble_at(until + 2 * MS, Self::publish_everywhere);
    }

    /// Freezes a member, perhaps until the brokers drop it, while messages and members arrive.
    fn freeze_member(&mut self) {
        let Some(process) = self.rng.choice(self.running()) else {
            return;
        };
        let span = pick(
            &mut self.rng,
            &[100 * MS, 4 * SECOND, 20 * SECOND, 70 * SECOND, 200 * SECOND],
        );
        self.freeze(process, self.now + span);
        for act in [Self::churn, Self::publish_burst, Self::publish_burst] {
            let at = self.now + self.rng.u64(..span);
            self.trouble_at(at, act);
        }
    }

    fn fill_disks(&mut self, until: Micros) {
        let refuses_commits = self.rng.bool();
        trace!(
            self,
            "disks are full for {} us; commits too: {refuses_commits}",
            until - self.now
        );
        let settings = &mut self.model.settings;
        (settings.refuse_stores, settings.refuse_commits) = (true, refuses_commits);
        self.at(until, |world| {
            let settings = &mut world.model.settings;
            (settings.refuse_stores, settings.refuse_commits) = (false, false);
        });
    }

    fn make_write_only(&mut self, until: Micros) {
        let broker = BROKERS[self.rng.usize(..self.plan.brokers)];
        let mut config = self.plan.topic_config();
        config.perm = 2;
        trace!(self, "{broker} is write-only for {} us", until - self.now);
        self.model.set_topic(broker, TOPIC, config).unwrap();
        self.hide(self.model.master(broker).unwrap(), until);
        self.at(until, Self::make_topic);
    }
}
