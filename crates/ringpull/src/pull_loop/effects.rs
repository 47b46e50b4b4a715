//! A queue machine's effects: requests onto links, and its decisions onto the queue's deliveries.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ringpull_core::unstable::pull::{
    Effects, Event, GivenStart, Lane, Routine, Uncopied, is_probe,
};
use ringpull_core::unstable::wire::{Extent, Request, RetryCopy};
use ringpull_core::unstable::{MASTER, Millis, Unsent};

use super::checks::Checks;
use super::dues::Expected;
use super::forecast::Forecast;
use super::links::Links;
use super::report::Reporter;
use super::start_hook::{StartHook, StartQuestion};
use super::surveys::{Question, Surveys};
use crate::base::config::Config;
use crate::delivery::deliveries::Deliveries;
use crate::handoff::job::Job;
use crate::handoff::reply::{SharedReply, Tenure};
use crate::mail::{ControlCommand, LoopCommand, Mail, Mailbox, QueueSpec};
use crate::memory::budget::Budget;
use crate::memory::buffers::Buffers;
use crate::memory::decompress::Decompressor;
use crate::observe::timing::Stopwatch;
use crate::observe::trace::Tracer;
use crate::offset_file::store::{Asker, OffsetStore};
use crate::pop_loop::parts::Lent;
use crate::transport::connection::Dialer;
/// How many messages a parked pull is expected to bring.
const WAKING_MESSAGES: u32 = 2;

/// The parts of a loop that its machines act on. Only code that drives a machine takes the whole.
pub(crate) struct LoopEffects {
    /// The time of the present turn.
    pub(super) now: Millis,
    pub(super) links: Links,
    /// The brokers whose masters may be slaves that act in their place.
    pub(super) acting_masters: BTreeSet<u16>,
    pub(super) surveys: Surveys,
    pub(super) checks: Checks,
    pub(super) buffers: Buffers<SharedReply>,
    pub(super) decompressor: Decompressor,
    pub(super) stopwatch: Stopwatch,
    pub(super) reporter: Reporter,
    /// Jobs that have not been dispatched yet.
    pub(super) jobs: VecDeque<Job>,
    /// How many messages the present turn has brought.
    pub(super) new_messages: usize,
    pub(super) mailbox: Arc<Mailbox<LoopCommand>>,
    pub(super) mail: Arc<Mail>,
    offset_store: Option<OffsetStore>,
    tracer: Option<Arc<Tracer>>,
    start_hook: Option<Arc<StartHook>>,
}

impl LoopEffects {
    /// For the loop with this index.
    pub(crate) fn new(
        index: usize,
        config: Arc<Config>,
        mail: Arc<Mail>,
        dialer: Dialer,
        budget: Arc<Budget>,
        offset_store: Option<OffsetStore>,
        tracer: Option<Arc<Tracer>>,
    ) -> Self {
        Self {
            now: 0,
            links: Links::new(config, dialer),
            acting_masters: BTreeSet::new(),
            surveys: Surveys::default(),
            checks: Checks::default(),
            buffers: Buffers::new(budget),
            decompressor: Decompressor::default(),
            stopwatch: Stopwatch::default(),
            reporter: Reporter::new(mail.control.clone()),
            jobs: VecDeque::new(),
            new_messages: 0,
            mailbox: mail.loops[index].clone(),
            mail,
            offset_store,
            tracer,
            start_hook: None,
        }
    }

    /// What popped topics share with pulled queues.
    pub(super) fn lend(&mut self) -> Lent<'_> {
        Lent {
            now: self.now,
            buffers: &mut self.buffers,
            decompressor: &mut self.decompressor,
            stopwatch: &mut self.stopwatch,
            jobs: &mut self.jobs,
            new_messages: &mut self.new_messages,
        }
    }

    pub(crate) fn with_start_hook(self, start_hook: Option<Arc<StartHook>>) -> Self {
        Self { start_hook, ..self }
    }
}

/// The loop's effects, for the length of one call of one queue's machine.
pub(super) struct QueueEffects<'a> {
    pub(super) outer: &'a mut LoopEffects,
    pub(super) config: &'a Config,
    pub(super) spec: &'a QueueSpec,
    pub(super) deliveries: &'a mut Deliveries,
    pub(super) start_question: &'a mut StartQuestion,
    /// The broker answers a pull below this offset at once, so such a pull can be timed.
    pub(super) known_end: Option<u64>,
    pub(super) forecast: &'a Forecast,
}

impl Effects for QueueEffects<'_> {
    fn send(&mut self, replica: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        let (outer, name) = (&mut *self.outer, self.spec.queue.broker());
        let to = (self.spec.key.broker, replica);
        let Request::Pull {
            hold_ms,
            offset,
            max_messages,
            ..
        } = *request
        else {
            return outer.links.send(to, name, opaque, request).map(drop);
        };
        let parks = hold_ms > 0 && Some(offset) >= self.known_end;
        let bytes = match parks {
            _ if is_probe(request) => Some(0),
            true => self.forecast.bytes_for(WAKING_MESSAGES),
            false => self.forecast.bytes_for(max_messages),
        };
        let pull = (opaque, request, Expected { bytes, parks });
        outer.links.send_pull(to, name, pull, outer.now)?;
        if !parks {
            outer.stopwatch.note_pull(outer.now, opaque);
        }
        Ok(())
    }

    fn defer(&mut self, opaque: i32, routine: Routine) -> bool {
        self.outer.surveys.defer(Question {
            key: self.spec.key,
            slot: self.spec.slot,
            opaque,
            routine,
        });
        true
    }

    fn book_check(&mut self) -> Millis {
        let (outer, key) = (&mut *self.outer, self.spec.key);
        let rate = outer.links.outlook(key.broker, outer.now).rate;
        (outer.checks).book(
            key,
            self.spec.slot,
            (self.forecast.record_bytes(), rate),
            outer.now,
        )
    }

    fn is_delayed(&self, replica: u8, deadline: Millis) -> bool {
        (self.outer.links).is_delayed((self.spec.key.broker, replica), deadline, self.outer.now)
    }

    fn ask_local_store(&mut self, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        let store = self.outer.offset_store.as_ref().ok_or(Unsent)?;
        let asker = Asker::Loop(self.outer.mailbox.clone());
        store.ask(&self.spec.queue, opaque, request, asker)
    }

    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied> {
        let (links, broker, now) = (&mut self.outer.links, self.spec.key.broker, self.outer.now);
        let link = links.get_mut(broker, MASTER, Lane::Copies);
        if link.is_some_and(|it| !it.uploads.admit(self.spec.slot, now)) {
            return Err(Uncopied::Busy);
        }
        let message = self.deliveries.message(copy.origin.offset);
        let message = message.ok_or(Uncopied::NotHeld)?;
        let content = message.content_to_copy(copy.extent == Extent::Notice);
        let mut copy = RetryCopy {
            content: Some(content.ok_or(Uncopied::TooLarge)?),
            ..*copy
        };
        copy.origin.topic = self.spec.queue.origin().unwrap_or(copy.origin.topic);
        let request = Request::RetryCopy(&copy);
        let sent = links.send((broker, MASTER), self.spec.queue.broker(), opaque, &request);
        let (link, bytes) = sent.map_err(|Unsent| Uncopied::Unsent)?;
        (link.uploads).add(opaque, bytes, now + self.config.machine.request_timeout_ms);
        Ok(())
    }

    fn suspect(&mut self, replica: u8, lane: Lane, since: Millis) {
        (self.outer.links).suspect((self.spec.key.broker, replica), lane, since);
    }

    fn given_start(&mut self) -> GivenStart {
        let (outer, spec) = (&*self.outer, self.spec);
        match &outer.start_hook {
            Some(hook)
                if spec.queue.wire_topic() != self.config.identity.retry_topic
                    && spec.queue.origin().is_none() =>
            {
                (self.start_question).poll(hook, spec, &outer.mailbox, outer.now)
            }
            _ => GivenStart::None,
        }
    }

    fn open(&mut self, _tenure: u32) {
        let (outer, queue) = (&mut *self.outer, self.spec.queue.clone());
        let (inbox, tracer) = (outer.mailbox.inbox().clone(), outer.tracer.clone());
        let tenure = Tenure::new(queue, Some(self.spec.slot), inbox, tracer);
        outer.mail.pauses.watch(&tenure);
        self.deliveries.restart(Some(tenure), &mut outer.buffers);
    }

    fn begin_drain(&mut self) -> u64 {
        self.deliveries.begin_drain()
    }

    fn abort(&mut self) {
        self.deliveries.abort();
    }

    fn is_quiet(&self) -> bool {
        self.deliveries.is_quiet()
    }

    fn redeliver(&mut self, offset: u64, reconsume_times: i32) {
        let jobs = &mut self.outer.jobs;
        self.deliveries.redeliver(offset, reconsume_times, jobs);
    }

    fn forget(&mut self, offset: u64) {
        let LoopEffects { jobs, buffers, .. } = self.outer;
        self.deliveries.forget(offset, jobs, buffers);
    }

    fn released(&mut self) {
        self.deliveries.restart(None, &mut self.outer.buffers);
        let command = ControlCommand::Released(self.spec.key, self.spec.slot);
        self.outer.mail.control.post(command);
    }

    fn want_heartbeat(&mut self) {
        let command = ControlCommand::HeartbeatWanted(self.spec.key.broker);
        self.outer.mail.control.post(command);
    }

    fn report(&mut self, event: Event) {
        let (outer, deliveries) = (&mut *self.outer, &mut *self.deliveries);
        if matches!(event, Event::Replaced { .. }) {
            outer.checks.note_replaced(self.spec.key, outer.now);
        }
        (outer.reporter).report(&event, outer.now, self.spec, deliveries, &outer.links);
    }
}
