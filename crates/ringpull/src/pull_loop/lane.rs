//! One queue on a loop: its machine, its deliveries, and the effects between the two.

use std::sync::Arc;

use ringpull_core::unstable::pull::{Body, Context, Effects, Ending, Event, Uncopied};
use ringpull_core::unstable::wire::{
    Content, Extent, RecordHead, Reply, Request, RetryCopy, Subscription, TopicKind,
};
use ringpull_core::unstable::{LOCAL_STORE, MASTER, Millis, NEVER, Queue, QueueKey, Unsent};

use super::Hub;
use super::buffers::Unshared;
use super::intake::Intake;
use super::prefetch::prefetch;
use super::work::{Harvest, Work};
use crate::base::config::Host;
use crate::control::Note;
use crate::handoff::Tenure;
use crate::handoff::message::{Message, MessageQueue};
use crate::observe::stats::Meter;
use crate::offset_file::store::Asker;
use crate::runtime::shared::Shared;

/// A broker closes the connection on a frame of over 16 MiB. This leaves room for the header.
const MAX_COPY_BYTES: usize = 15 << 20;

/// Which queue a lane serves, and under which filter.
pub(crate) struct Binding {
    pub(crate) key: QueueKey,
    pub(crate) slot: u16,
    pub(crate) queue: MessageQueue,
    pub(crate) expression: String,
    pub(crate) is_sql: bool,
    pub(crate) version: i64,
    pub(crate) kind: TopicKind,
    pub(crate) meter: Arc<Meter>,
}

/// The records of a reply, as far as they were kept.
#[derive(Default)]
pub(super) struct Delivery {
    pub(super) parcel: Option<Unshared>,
    pub(super) is_cut: bool,
}

pub(super) struct Lane {
    pub(super) machine: Queue<Host>,
    pub(super) binding: Binding,
    pub(super) work: Work,
    /// Replies that came before their turn, by `opaque`.
    held: Vec<(i32, Delivery)>,
    /// The size of the last reply, which the next is likely to have too.
    pub(super) reply_bytes: usize,
    /// The average size of that reply's records.
    pub(super) record_bytes: usize,
    /// The earliest of its entries among the loop's timers.
    pub(super) wake_at: Millis,
    pub(super) marks: Marks,
    /// The lowest unfinished offset, and since when it is that.
    pub(super) oldest: Option<(u64, Millis)>,
}

/// Which of the loop's lists and counts include a lane.
#[derive(Default)]
pub(super) struct Marks {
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
    pub(super) binding: &'a Binding,
    pub(super) work: &'a mut Work,
    pub(super) hub: &'a mut Hub,
    pub(super) shared: &'a Shared,
    /// A pull below this offset does not wait for a message.
    known_end: Option<u64>,
}

impl Lane {
    pub(super) fn new(binding: Binding) -> Self {
        Self {
            machine: Queue::new(binding.slot),
            binding,
            work: Work::default(),
            held: Vec::new(),
            reply_bytes: 0,
            record_bytes: 0,
            wake_at: NEVER,
            marks: Marks::default(),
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
        let (binding, identity) = (&self.binding, &shared.identity);
        let context = Context {
            now: hub.now,
            settings: &shared.config.machine,
            client_id: &identity.client_id,
            group: &identity.group,
            retry_topic: &identity.retry_topic,
            kind: binding.kind,
            queue_id: binding.key.id,
            retry_queues: hub
                .retry_queues
                .get(usize::from(binding.key.broker))
                .copied()
                .flatten(),
            subscription: Subscription {
                topic: binding.queue.wire_topic(),
                expression: &binding.expression,
                sql: binding.is_sql,
                version: binding.version,
            },
            broker: binding.queue.broker(),
            replicas: hub.links.replicas(binding.key.broker),
        };
        let known_end = self.machine.known_end();
        act(
            &mut self.machine,
            &context,
            &mut QueueEffects {
                binding,
                work: &mut self.work,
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
            .filter_map(|(_, delivery)| delivery.parcel.as_ref());
        self.work.bytes + held.map(Unshared::charged).sum::<usize>()
    }

    pub(super) fn handle_reply(
        &mut self,
        opaque: i32,
        reply: &Reply,
        delivery: Delivery,
        hub: &mut Hub,
        shared: &Shared,
    ) {
        prefetch::<Meter>(&self.binding.meter);
        self.work.tenure.as_deref().into_iter().for_each(prefetch);
        hub.stopwatch
            .note_reply(opaque, &self.binding.meter.recorder);
        if reply.next_offset.is_some() {
            self.work.counts.pulled_at = hub.now;
        }
        match self.drive(hub, shared, |machine, context, effects| {
            machine.handle_reply(context, opaque, reply, effects)
        }) {
            Body::Ignore => delivery.discard(hub, shared),
            Body::Hold => self.held.push((opaque, delivery)),
            Body::Facts(mut reader) => {
                let facts = reader
                    .feed(&mut &hub.small_body[..])
                    .ok()
                    .and(reader.facts());
                delivery.discard(hub, shared);
                self.drive(hub, shared, |machine, context, effects| {
                    machine.handle_facts(context, opaque, facts, effects)
                });
            }
            Body::FirstRecord => {
                if let Some(head) = delivery.first_record(hub, shared) {
                    self.drive(hub, shared, |machine, context, effects| {
                        machine.handle_first_record(context.now, opaque, &head, effects)
                    });
                }
            }
            Body::Records => self.accept(delivery, hub, shared),
        }
        while !self.held.is_empty()
            && let Some(opaque) = self.machine.next_held()
        {
            let index = self.held.iter().position(|(held, _)| *held == opaque);
            let delivery = index.map(|index| self.held.swap_remove(index).1);
            self.accept(delivery.unwrap_or_default(), hub, shared);
        }
    }

    /// Frees the early replies that the machine no longer wants, and returns whether there were any.
    pub(super) fn drop_unwanted(&mut self, hub: &mut Hub, shared: &Shared) -> bool {
        let before = self.held.len();
        let unwanted = self
            .held
            .extract_if(.., |(opaque, _)| !self.machine.holds(*opaque));
        unwanted.for_each(|(_, delivery)| delivery.discard(hub, shared));
        self.held.len() < before
    }

    pub(super) fn collect(
        &mut self,
        everywhere: bool,
        harvest: &mut Harvest,
        hub: &mut Hub,
        shared: &Shared,
    ) -> bool {
        self.work.collect(everywhere, harvest, hub, shared);
        let has_outcomes = !harvest.finished.is_empty() || !harvest.failed.is_empty();
        if has_outcomes {
            self.work.counts.consumed_at = hub.now;
        }
        let tenure = self.machine.tenure();
        harvest
            .finished
            .drain(..)
            .for_each(|offsets| self.machine.handle_finished(tenure, offsets));
        for failure in harvest.failed.drain(..) {
            self.drive(hub, shared, |machine, context, effects| {
                machine.handle_failure(context, tenure, failure, effects)
            });
        }
        has_outcomes
    }

    fn accept(&mut self, mut delivery: Delivery, hub: &mut Hub, shared: &Shared) {
        self.drive(hub, shared, |machine, context, effects| {
            let ending = match &mut delivery.parcel {
                Some(parcel) if !shared.is_paused() => Intake {
                    machine,
                    context,
                    effects,
                }
                .unpack(parcel.get(), delivery.is_cut),
                _ => Ending::Cut,
            };
            machine.end_reply(context, ending, effects);
        });
        let Some(mut unshared) = delivery.parcel else {
            return;
        };
        let parcel = unshared.get();
        self.reply_bytes = parcel.filled + parcel.expansion.len();
        if parcel.entries.is_empty() {
            return hub.buffers.put(unshared, &shared.budget);
        }
        self.record_bytes = parcel.filled / parcel.entries.len();
        parcel.tenure.clone_from(&self.work.tenure);
        parcel.probe =
            hub.stopwatch
                .probe(hub.now, parcel.entries.len(), &self.binding.meter.recorder);
        self.work.add(unshared.share(&shared.budget), hub, shared);
    }
}

impl Delivery {
    pub(super) fn discard(self, hub: &mut Hub, shared: &Shared) {
        if let Some(parcel) = self.parcel {
            hub.buffers.put(parcel, &shared.budget);
        }
    }

    /// A reply that the budget had no room for left its first bytes in the hub.
    fn first_record(mut self, hub: &mut Hub, shared: &Shared) -> Option<RecordHead> {
        let head = match self.parcel.as_mut().map(Unshared::get) {
            Some(parcel) => RecordHead::parse(&parcel.reply[..parcel.filled]),
            None => RecordHead::parse(&hub.small_body),
        };
        self.discard(hub, shared);
        head.ok()
    }
}

impl Effects for QueueEffects<'_> {
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        if replica == LOCAL_STORE {
            let store = self.shared.offset_store.as_ref().ok_or(Unsent)?;
            let asker = Asker::Loop(self.hub.mailbox.clone());
            return store.ask(&self.binding.queue, opaque, request, asker);
        }
        let link = self
            .hub
            .links
            .get(self.binding.key.broker, replica)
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

    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied> {
        let (parcel, index) = self
            .work
            .find(copy.origin.offset)
            .ok_or(Uncopied::NotHeld)?;
        let message = Message::new(parcel, &parcel.entries[index]);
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
        let link = self.hub.links.get(self.binding.key.broker, MASTER);
        link.and_then(|link| link.send(&self.hub.dialer, Some(opaque), &request).ok())
            .ok_or(Uncopied::Unsent)
    }

    fn suspect(&mut self, replica: u8, since: Millis) {
        if let Some(link) = self.hub.links.get(self.binding.key.broker, replica) {
            link.suspect(since);
        }
    }

    fn open(&mut self, _tenure: u32) {
        let tenure = Tenure::new(
            self.binding.queue.clone(),
            self.binding.slot,
            self.hub.mailbox.clone(),
            self.shared.tracer.clone(),
        );
        self.work
            .restart(Some(Arc::new(tenure)), self.hub, self.shared);
    }

    fn drain_started(&mut self) -> u64 {
        self.work.drain_started()
    }

    fn abort(&mut self) {
        self.work.abort();
    }

    fn is_quiet(&self) -> bool {
        self.work.is_quiet(self.shared.config.machine.order)
    }

    fn redeliver(&mut self, offset: u64, reconsume_times: i32) {
        self.work
            .redeliver(offset, reconsume_times, self.hub, self.shared);
    }

    fn forget(&mut self, offset: u64) {
        self.work.forget(offset, self.hub, self.shared);
    }

    fn released(&mut self) {
        self.work.restart(None, self.hub, self.shared);
        self.shared
            .control
            .post(Note::Released(self.binding.key, self.binding.slot));
    }

    fn want_heartbeat(&mut self) {
        self.shared
            .control
            .post(Note::HeartbeatWanted(self.binding.key.broker));
    }

    fn report(&mut self, event: Event) {
        super::report::report(&event, self);
    }
}
