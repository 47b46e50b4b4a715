//! One queue on a loop: its machine, its deliveries, and the effects between the two.

use std::sync::Arc;

use ringpull_core::unstable::pull::{Body, Context, Effects, Ending, Event, Uncopied};
use ringpull_core::unstable::wire::{
    Content, Extent, RecordHead, Reply, Request, RetryCopy, Subscription, TopicKind,
};
use ringpull_core::unstable::{MASTER, Millis, NEVER, Queue, QueueKey, Unsent};

use super::Hub;
use super::buffers::Unshared;
use super::deliveries::{Deliveries, Outcomes};
use super::intake::Intake;
use super::prefetch::prefetch;
use crate::control::ControlCommand;
use crate::handoff::Tenure;
use crate::handoff::message::{Message, MessageQueue};
use crate::observe::stats::QueueMetrics;
use crate::offset_file::store::Asker;
use crate::runtime::shared::Shared;
use ringpull_core::unstable::Host;

/// A broker closes the connection on a frame of over 16 MiB. This leaves room for the header.
const MAX_COPY_BYTES: usize = 15 << 20;

/// Which queue a queue serves, and under which filter.
pub(crate) struct QueueSpec {
    pub(crate) key: QueueKey,
    pub(crate) slot: u16,
    pub(crate) queue: MessageQueue,
    pub(crate) expression: String,
    pub(crate) is_sql: bool,
    pub(crate) version: i64,
    pub(crate) kind: TopicKind,
    pub(crate) metrics: Arc<QueueMetrics>,
}

/// The records of a reply, as far as they were kept.
#[derive(Default)]
pub(super) struct Payload {
    pub(super) reply: Option<Unshared>,
    pub(super) is_cut: bool,
}

pub(super) struct OwnedQueue {
    pub(super) machine: Queue<Host>,
    pub(super) spec: QueueSpec,
    pub(super) deliveries: Deliveries,
    /// Replies that came before their turn, by `opaque`.
    held: Vec<(i32, Payload)>,
    /// The size of the last reply, which the next is likely to have too.
    pub(super) reply_bytes: usize,
    /// The average size of that reply's records.
    pub(super) record_bytes: usize,
    /// The earliest of its entries among the loop's timers.
    pub(super) wake_at: Millis,
    pub(super) schedule: ScheduleState,
    /// The lowest unfinished offset, and since when it is that.
    pub(super) oldest: Option<(u64, Millis)>,
}

/// Which of the loop's lists and counts include a queue.
#[derive(Default)]
pub(super) struct ScheduleState {
    pub(super) is_dirty: bool,
    pub(super) is_busy: bool,
    pub(super) is_starved: bool,
    /// Its turn for memory has come.
    pub(super) is_fed: bool,
    pub(super) has_backlog: bool,
    pub(super) pulls_in_flight: usize,
    pub(super) awaits_handlers: bool,
}

pub(super) struct QueueEffects<'a> {
    pub(super) spec: &'a QueueSpec,
    pub(super) deliveries: &'a mut Deliveries,
    pub(super) hub: &'a mut Hub,
    pub(super) shared: &'a Shared,
    /// A pull below this offset does not wait for a message.
    known_end: Option<u64>,
}

impl OwnedQueue {
    pub(super) fn new(spec: QueueSpec) -> Self {
        Self {
            machine: Queue::new(spec.slot),
            spec,
            deliveries: Deliveries::default(),
            held: Vec::new(),
            reply_bytes: 0,
            record_bytes: 0,
            wake_at: NEVER,
            schedule: ScheduleState::default(),
            oldest: None,
        }
    }

    /// Lends the machine with all that it acts through.
    pub(super) fn drive<T>(
        &mut self,
        hub: &mut Hub,
        shared: &Shared,
        act: impl FnOnce(&mut Queue<Host>, &Context<'_>, &mut QueueEffects<'_>) -> T,
    ) -> T {
        let (spec, identity) = (&self.spec, &shared.identity);
        let context = Context {
            now: hub.now,
            settings: &shared.config.machine,
            client_id: &identity.client_id,
            group: &identity.group,
            retry_topic: &identity.retry_topic,
            kind: spec.kind,
            queue_id: spec.key.id,
            retry_queues: hub
                .retry_queues
                .get(usize::from(spec.key.broker))
                .copied()
                .flatten(),
            subscription: Subscription {
                topic: spec.queue.wire_topic(),
                expression: &spec.expression,
                sql: spec.is_sql,
                version: spec.version,
            },
            broker: spec.queue.broker(),
            replicas: hub.links.replicas(spec.key.broker),
        };
        let known_end = self.machine.known_end();
        act(
            &mut self.machine,
            &context,
            &mut QueueEffects {
                spec,
                deliveries: &mut self.deliveries,
                hub,
                shared,
                known_end,
            },
        )
    }

    /// The memory that counts against this queue's share.
    pub(super) fn bytes(&self) -> usize {
        let held = self
            .held
            .iter()
            .filter_map(|(_, payload)| payload.reply.as_ref());
        self.deliveries.bytes + held.map(Unshared::charged).sum::<usize>()
    }

    pub(super) fn handle_reply(
        &mut self,
        opaque: i32,
        reply: &Reply,
        payload: Payload,
        hub: &mut Hub,
        shared: &Shared,
    ) {
        prefetch::<QueueMetrics>(&self.spec.metrics);
        self.deliveries
            .tenure
            .as_deref()
            .into_iter()
            .for_each(prefetch);
        hub.stopwatch
            .note_reply(opaque, &self.spec.metrics.recorder);
        if reply.next_offset.is_some() {
            self.deliveries.counts.pulled_at = hub.now;
        }
        match self.drive(hub, shared, |machine, context, effects| {
            machine.handle_reply(context, opaque, reply, effects)
        }) {
            Body::Ignore => payload.discard(hub, shared),
            Body::Hold => self.held.push((opaque, payload)),
            Body::Facts(mut reader) => {
                let facts = reader
                    .feed(&mut &hub.small_body[..])
                    .ok()
                    .and(reader.facts());
                payload.discard(hub, shared);
                self.drive(hub, shared, |machine, context, effects| {
                    machine.handle_facts(context, opaque, facts, effects)
                });
            }
            Body::FirstRecord => {
                if let Some(head) = payload.first_record(hub, shared) {
                    self.drive(hub, shared, |machine, context, effects| {
                        machine.handle_first_record(context.now, opaque, &head, effects)
                    });
                }
            }
            Body::Records => self.accept(payload, hub, shared),
        }
        while !self.held.is_empty()
            && let Some(opaque) = self.machine.next_held()
        {
            let index = self.held.iter().position(|(held, _)| *held == opaque);
            let payload = index.map(|index| self.held.swap_remove(index).1);
            self.accept(payload.unwrap_or_default(), hub, shared);
        }
    }

    /// Frees the early replies that the machine no longer wants, and returns whether there were any.
    pub(super) fn drop_unwanted(&mut self, hub: &mut Hub, shared: &Shared) -> bool {
        let before = self.held.len();
        let unwanted = self
            .held
            .extract_if(.., |(opaque, _)| !self.machine.holds(*opaque));
        unwanted.for_each(|(_, payload)| payload.discard(hub, shared));
        self.held.len() < before
    }

    pub(super) fn collect(
        &mut self,
        everywhere: bool,
        outcomes: &mut Outcomes,
        hub: &mut Hub,
        shared: &Shared,
    ) -> bool {
        self.deliveries.collect(everywhere, outcomes, hub, shared);
        let has_outcomes = !outcomes.finished.is_empty() || !outcomes.failed.is_empty();
        if has_outcomes {
            self.deliveries.counts.consumed_at = hub.now;
        }
        let tenure = self.machine.tenure();
        outcomes
            .finished
            .drain(..)
            .for_each(|offsets| self.machine.handle_finished(tenure, offsets));
        for failure in outcomes.failed.drain(..) {
            self.drive(hub, shared, |machine, context, effects| {
                machine.handle_failure(context, tenure, failure, effects)
            });
        }
        has_outcomes
    }

    fn accept(&mut self, mut payload: Payload, hub: &mut Hub, shared: &Shared) {
        self.drive(hub, shared, |machine, context, effects| {
            let ending = match &mut payload.reply {
                Some(reply) if !shared.is_paused() => Intake {
                    machine,
                    context,
                    effects,
                }
                .unpack(reply.get(), payload.is_cut),
                _ => Ending::Cut,
            };
            machine.end_reply(context, ending, effects);
        });
        let Some(mut unshared) = payload.reply else {
            return;
        };
        let reply = unshared.get();
        self.reply_bytes = reply.filled + reply.decompressed.len();
        if reply.entries.is_empty() {
            return hub.buffers.put(unshared, &shared.budget);
        }
        self.record_bytes = reply.filled / reply.entries.len();
        reply.tenure.clone_from(&self.deliveries.tenure);
        reply.probe =
            hub.stopwatch
                .probe(hub.now, reply.entries.len(), &self.spec.metrics.recorder);
        self.deliveries
            .add(unshared.share(&shared.budget), hub, shared);
    }
}

impl Payload {
    pub(super) fn discard(self, hub: &mut Hub, shared: &Shared) {
        if let Some(reply) = self.reply {
            hub.buffers.put(reply, &shared.budget);
        }
    }

    /// A reply that the budget had no room for left its first bytes in the hub.
    fn first_record(mut self, hub: &mut Hub, shared: &Shared) -> Option<RecordHead> {
        let head = match self.reply.as_mut().map(Unshared::get) {
            Some(reply) => RecordHead::parse(&reply.buffer[..reply.filled]),
            None => RecordHead::parse(&hub.small_body),
        };
        self.discard(hub, shared);
        head.ok()
    }
}

impl Effects for QueueEffects<'_> {
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        let link = self
            .hub
            .links
            .get(self.spec.key.broker, replica)
            .ok_or(Unsent)?;
        link.send(&self.hub.dialer, Some(opaque), request)?;
        if let Request::Pull {
            hold_ms, offset, ..
        } = *request
            && (hold_ms == 0 || Some(offset) < self.known_end)
        {
            self.hub.stopwatch.note_pull(self.hub.now, opaque);
        }
        Ok(())
    }

    fn ask_local_store(&mut self, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        let store = self.shared.offset_store.as_ref().ok_or(Unsent)?;
        let asker = Asker::Loop(self.hub.mailbox.clone());
        store.ask(&self.spec.queue, opaque, request, asker)
    }

    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied> {
        let (reply, index) = self
            .deliveries
            .find(copy.origin.offset)
            .ok_or(Uncopied::NotHeld)?;
        let message = Message::new(reply, &reply.entries[index]);
        let record = message.record();
        // A whole record goes as it was stored, since it might exceed the broker's limit expanded.
        let (body, sys_flag) = match record.is_inner_batch() {
            true => (message.body(), 0),
            false => (record.body(), record.sys_flag()),
        };
        if body.len() > MAX_COPY_BYTES && copy.extent != Extent::Notice {
            return Err(Uncopied::TooLarge);
        }
        let content = Some(Content {
            record,
            flag: message.flag(),
            body,
            properties: message.raw_properties(),
            sys_flag,
        });
        let request = Request::RetryCopy(&RetryCopy { content, ..*copy });
        let link = self.hub.links.get(self.spec.key.broker, MASTER);
        let link = link.ok_or(Uncopied::Unsent)?;
        if link.is_congested() {
            return Err(Uncopied::Busy);
        }
        link.send(&self.hub.dialer, Some(opaque), &request)
            .map_err(|_| Uncopied::Unsent)
    }

    fn suspect(&mut self, replica: u8, since: Millis) {
        if let Some(link) = self.hub.links.get(self.spec.key.broker, replica) {
            link.suspect(since);
        }
    }

    fn open(&mut self, _tenure: u32) {
        let tenure = Tenure::new(
            self.spec.queue.clone(),
            self.spec.slot,
            self.hub.mailbox.clone(),
            self.shared.tracer.clone(),
        );
        self.deliveries
            .restart(Some(Arc::new(tenure)), self.hub, self.shared);
    }

    fn drain_started(&mut self) -> u64 {
        self.deliveries.drain_started()
    }

    fn abort(&mut self) {
        self.deliveries.abort();
    }

    fn is_quiet(&self) -> bool {
        self.deliveries.is_quiet(self.shared.config.machine.order)
    }

    fn redeliver(&mut self, offset: u64, reconsume_times: i32) {
        self.deliveries
            .redeliver(offset, reconsume_times, self.hub, self.shared);
    }

    fn forget(&mut self, offset: u64) {
        self.deliveries.forget(offset, self.hub, self.shared);
    }

    fn released(&mut self) {
        self.deliveries.restart(None, self.hub, self.shared);
        self.shared
            .control
            .post(ControlCommand::Released(self.spec.key, self.spec.slot));
    }

    fn want_heartbeat(&mut self) {
        self.shared
            .control
            .post(ControlCommand::HeartbeatWanted(self.spec.key.broker));
    }

    fn report(&mut self, event: Event) {
        super::report::report(&event, self);
    }
}
