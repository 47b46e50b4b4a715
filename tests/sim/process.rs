//! Members. A thread gets a turn only when it has asked for one, so a lost wake-up is a stall.

use std::time::Duration;

use ringpull::testing::simulation::{Member, Next};
use ringpull::{Error, Outcome, QueueStats, Ticket};

use crate::ledger::Delivery;
use crate::network::Endpoint;
use crate::plan::pick;
use crate::queue::Queue;
use crate::world::{Event, MS, Micros, SECOND, World, trace};

pub(crate) const SHUTDOWN_TIMEOUT: Micros = 10 * SECOND;
/// What `Consumer::shutdown` allows on top of its time-out.
const SHUTDOWN_GRACE: Micros = 12 * SECOND;
/// A member that was frozen for this long must not trust what it knew of the stored offsets.
const LONG_FREEZE: Micros = 10 * SECOND;
/// By this long after a thaw, every thread has had a turn.
const THAW: Micros = 10 * MS;

#[derive(Clone, Copy)]
struct Thread {
    turn_at: Micros,
    is_asleep: bool,
}

/// How a handler call in progress will be answered.
enum Pending {
    Return(u16),
    Tickets(Vec<Ticket>),
}

pub(crate) struct Process {
    pub(crate) host: usize,
    pub(crate) client_id: String,
    /// `None` once it has ended.
    pub(crate) member: Option<Member>,
    pub(crate) is_leaving: bool,
    pub(crate) may_fail: bool,
    pub(crate) outcome: Option<Result<(), Error>>,
    pub(crate) isolated_until: Micros,
    pub(crate) started_at: Micros,
    /// None of its threads runs before this. Its kernel goes on receiving.
    frozen_until: Micros,
    threads: Vec<Thread>,
    /// By the ledger's number of the call.
    pending: Vec<(usize, Pending, Outcome)>,
}

impl Process {
    pub(crate) fn has_joined(&self) -> bool {
        self.member.as_ref().is_some_and(Member::has_joined)
    }
}

impl World {
    pub(crate) fn running(&self) -> Vec<usize> {
        (0..self.processes.len())
            .filter(|&process| self.processes[process].member.is_some())
            .collect()
    }

    pub(crate) fn running_on(&self, host: usize) -> Option<usize> {
        self.running()
            .into_iter()
            .find(|&process| self.processes[process].host == host)
    }

    pub(crate) fn join(&mut self, host: usize) -> usize {
        let process = self.processes.len();
        // The letter decides the member's place in the allocation.
        let marker = if self.plan.is_marked { "ringpull-" } else { "" };
        let client_id = format!("{}@{marker}m{process}", self.rng.lowercase());
        let most_ms = (self.plan.max_skew / MS) as i64;
        let skew_ms = self.rng.i64(-most_ms..=most_ms);
        trace!(
            self,
            "m{process} starts as {client_id} on host {host}, {skew_ms} ms ahead"
        );
        self.ledger.launch(host);
        let member = Member::new(
            self.plan.builder(),
            &client_id,
            self.plan.loops,
            self.now_ms() as i64 + skew_ms,
        );
        let thread = Thread {
            turn_at: Micros::MAX,
            is_asleep: true,
        };
        self.processes.push(Process {
            host,
            client_id,
            member: Some(member.unwrap()),
            is_leaving: false,
            may_fail: false,
            outcome: None,
            isolated_until: 0,
            started_at: self.now,
            frozen_until: 0,
            threads: vec![thread; self.plan.loops + 1],
            pending: Vec::new(),
        });
        (0..=self.plan.loops).for_each(|engine| self.wake_engine(process, engine));
        process
    }

    pub(crate) fn leave(&mut self, process: usize) {
        let Process {
            member: Some(member),
            is_leaving: is_leaving @ false,
            ..
        } = &mut self.processes[process]
        else {
            return;
        };
        *is_leaving = true;
        member.shut_down(Duration::from_micros(SHUTDOWN_TIMEOUT));
        trace!(self, "m{process} shuts down");
        self.rouse(process);
        self.expect_end(process, self.now);
    }

    /// Time that the process spends frozen does not count against its shutdown.
    fn expect_end(&mut self, process: usize, since: Micros) {
        self.at(since + SHUTDOWN_TIMEOUT + SHUTDOWN_GRACE, move |world| {
            let state = &world.processes[process];
            if state.frozen_until > since {
                return world.expect_end(process, state.frozen_until);
            }
            assert!(
                state.member.is_none(),
                "m{process} does not finish its shutdown"
            );
        });
    }

    /// Stops every thread of a process, handlers included, as SIGSTOP does.
    pub(crate) fn freeze(&mut self, process: usize, until: Micros) {
        if self.now < self.processes[process].frozen_until {
            return;
        }
        trace!(self, "m{process} is frozen for {} us", until - self.now);
        self.processes[process].frozen_until = until;
        let is_long = until - self.now >= LONG_FREEZE;
        self.trouble_at(until, move |world| {
            trace!(world, "m{process} thaws");
            for queue in world.all_queues() {
                if let Some(offset) = world.stored(queue).filter(|_| is_long) {
                    world.ledger.thaw(process, queue, offset, until);
                }
            }
        });
    }

    /// What a process reports of a queue, if it holds it.
    pub(crate) fn stats_of(&self, process: usize, queue: Queue) -> Option<QueueStats> {
        let member = self.processes[process].member.as_ref()?;
        let mut held = member.stats().queues.into_iter();
        held.find(|stats| Queue::of(&stats.queue) == queue)
    }

    /// When a thread that wants to run now will, if its process is frozen.
    fn thaw_time(&mut self, process: usize) -> Option<Micros> {
        let until = self.processes[process].frozen_until;
        (self.now < until).then(|| until + self.scheduling_delay())
    }

    /// Ends a process at once. Its host's kernel closes its sockets.
    pub(crate) fn kill(&mut self, process: usize) {
        trace!(
            self,
            "m{process} ends: {:?}", self.processes[process].outcome
        );
        self.processes[process].member = None;
        self.end_seeks(process);
        for (call, ..) in std::mem::take(&mut self.processes[process].pending) {
            self.ledger.end(call, None, self.now);
        }
        for socket in 0..self.network.sockets.len() {
            if self.network.sockets[socket].process == process {
                self.close_socket(socket);
            }
        }
    }

    pub(crate) fn wake_engine(&mut self, process: usize, engine: usize) {
        let Thread { turn_at, is_asleep } = self.processes[process].threads[engine];
        if is_asleep {
            let at = turn_at.min(self.now + self.scheduling_delay());
            self.plan_turn(process, engine, at, false);
        }
    }

    pub(crate) fn turn(&mut self, process: usize, engine: usize) {
        if self.processes[process].threads[engine].turn_at == self.now
            && let Some(at) = self.thaw_time(process)
        {
            return self.plan_turn(process, engine, at, false);
        }
        let state = &mut self.processes[process];
        let (is_due, started_at) = (state.threads[engine].turn_at == self.now, state.started_at);
        let Some(mut member) = state.member.take_if(|_| is_due) else {
            return;
        };
        state.threads[engine] = Thread {
            turn_at: Micros::MAX,
            is_asleep: false,
        };
        let now = Duration::from_micros(self.now - started_at);
        match member.turn(
            engine,
            &mut Endpoint {
                world: self,
                process,
                engine,
            },
            now,
        ) {
            Next::After(pause) => self.plan_turn(
                process,
                engine,
                self.now + pause.as_micros() as Micros + 10,
                false,
            ),
            Next::Until(time) => {
                let at = (started_at + time.as_micros() as Micros).max(self.now + 10);
                self.plan_turn(process, engine, at, true);
            }
            Next::Done => {}
        }
        let state = &mut self.processes[process];
        if self.plan.is_broadcast {
            member.serve_offsets(&mut self.disks[state.host]);
            for (queue, &offset) in &self.disks[state.host] {
                self.ledger
                    .check_commit(state.host, Queue::of(queue), offset);
            }
        }
        if member.has_joined() {
            self.ledger.join(process);
        }
        state.outcome = member.outcome();
        state.member = Some(member);
        if let Some(outcome) = &state.outcome {
            let (host, is_expected) = (state.host, state.is_leaving || state.may_fail);
            // It started while the topic could not be read.
            let is_refused =
                self.weather.until > 0 && matches!(outcome, Err(Error::TopicRefused { .. }));
            assert!(
                is_expected || is_refused,
                "m{process} stopped by itself: {outcome:?}"
            );
            self.kill(process);
            if !is_expected {
                self.at(self.now + SECOND, move |world| {
                    if world.running_on(host).is_none() {
                        world.join(host);
                    }
                });
            }
        }
        self.end_seeks(process);
        self.rouse(process);
    }

    /// A worker looks for messages, and calls its handler.
    pub(crate) fn claim(&mut self, process: usize, seat: u16) {
        if let Some(at) = self.thaw_time(process) {
            return self.agenda.add(at, Event::Claim { process, seat });
        }
        let (duration, mut outcome) = self.handler_behaviour();
        let takes_tickets = self.happens(self.plan.ticket_rate);
        let state = &mut self.processes[process];
        let Some(batch) = state
            .member
            .as_mut()
            .and_then(|member| member.claim(seat, self.plan.batch_size))
        else {
            return self.rouse(process);
        };
        let deliveries: Vec<_> = batch.iter().map(|message| Delivery::of(&message)).collect();
        let pending = match takes_tickets {
            true => Pending::Tickets(
                (0..batch.len())
                    .filter_map(|index| batch.ticket(index))
                    .collect(),
            ),
            false => Pending::Return(seat),
        };
        let queue = deliveries[0].queue;
        if self.plan.first_broker_fails && queue.broker == 0 {
            outcome = Outcome::Retry;
        }
        // Workers may run before their loop has looked at the clock, and seen the lock lapse.
        let is_thawing = self.now < state.frozen_until + THAW;
        trace!(
            self,
            "m{process} w{seat} starts {queue} {:?}: {outcome:?} in {duration} us, tickets {takes_tickets}",
            Vec::from_iter(deliveries.iter().map(|delivery| delivery.offset))
        );
        if self.plan.takes_locks() && !is_thawing {
            self.ledger
                .check_owner(process, queue, self.lock_holder(queue));
        }
        let call = self
            .ledger
            .start(process, deliveries, takes_tickets, self.now);
        self.processes[process]
            .pending
            .push((call, pending, outcome));
        self.agenda.add(self.now + duration, Event::Answer { call });
        if takes_tickets {
            self.agenda
                .add(self.now + 1, Event::Claim { process, seat });
        }
        self.rouse(process);
    }

    pub(crate) fn answer(&mut self, call: usize) {
        let (process, started_at) = (
            self.ledger.calls[call].process,
            self.ledger.calls[call].started_at,
        );
        if let Some(at) = self.thaw_time(process) {
            return self.agenda.add(at, Event::Answer { call });
        }
        let Process {
            member: Some(member),
            pending,
            ..
        } = &mut self.processes[process]
        else {
            return;
        };
        let (_, pending, outcome) =
            pending.swap_remove(pending.iter().position(|known| known.0 == call).unwrap());
        match pending {
            Pending::Return(seat) => {
                member.settle(seat, outcome, self.now - started_at > 20);
                // The gap lets a loop close the gate between two claims.
                self.agenda.add(
                    self.now + self.rng.u64(1..30),
                    Event::Claim { process, seat },
                );
            }
            Pending::Tickets(tickets) => tickets
                .into_iter()
                .for_each(|ticket| ticket.settle(outcome)),
        }
        self.ledger.end(call, Some(outcome), self.now);
        self.rouse(process);
    }

    fn handler_behaviour(&mut self) -> (Micros, Outcome) {
        let duration = self.rng.u64(self.plan.handling.clone());
        let outcome = if self.happens(self.plan.failure_rate) {
            Outcome::Retry
        } else {
            Outcome::Ack
        };
        match self.strikes(self.weather.odd_handlers) {
            true if self.rng.bool() => (self.rng.u64(1..=self.weather.until - self.now), outcome),
            true => (
                duration,
                pick(
                    &mut self.rng,
                    &[
                        Outcome::Release,
                        Outcome::DeadLetter,
                        Outcome::RetryAtLevel(1),
                    ],
                ),
            ),
            false => (duration, outcome),
        }
    }

    /// Wakes the threads that another thread of the process has just rung for.
    pub(crate) fn rouse(&mut self, process: usize) {
        for engine in 0..=self.plan.loops {
            if self.processes[process]
                .member
                .as_ref()
                .is_some_and(|member| member.has_rung(engine))
            {
                self.wake_engine(process, engine);
            }
        }
        while let Some(seat) = self.processes[process]
            .member
            .as_mut()
            .and_then(Member::take_woken_worker)
        {
            let at = self.now + self.scheduling_delay();
            self.agenda.add(at, Event::Claim { process, seat });
        }
    }

    fn plan_turn(&mut self, process: usize, engine: usize, turn_at: Micros, is_asleep: bool) {
        self.processes[process].threads[engine] = Thread { turn_at, is_asleep };
        self.agenda.add(turn_at, Event::Turn { process, engine });
    }

    fn scheduling_delay(&mut self) -> Micros {
        let most = if self.happens(50) { 5 * MS } else { 100 };
        self.rng.u64(5..most)
    }
}
