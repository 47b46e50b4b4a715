//! The group machine's effects: requests onto links, and queues onto loops.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ringpull_core::allocation::{AllocationError, Share};
use ringpull_core::unstable::group::{Effects, Event, Peer};
use ringpull_core::unstable::wire::{Request, Subscription};
use ringpull_core::unstable::{Assignment, Millis, Notice, Unsent};

use super::links::PeerLink;
use super::report::Refused;
use crate::api::consumer::QueueEvent;
use crate::handoff::message::MessageQueue;
use crate::observe::stats::QueueMetrics;
use crate::offset_file::store::Asker;
use crate::pull_loop::{LoopCommand, QueueSpec};
use crate::runtime::shared::{Shared, lock};
use crate::transport::connection::Dialer;

pub(super) struct GroupEffects {
    pub(super) shared: Arc<Shared>,
    pub(super) now: Millis,
    pub(super) dialer: Dialer,
    pub(super) links: BTreeMap<Peer, PeerLink>,
    /// Links to addresses that left the route, to be closed at the next flush.
    pub(super) dropped_links: Vec<PeerLink>,
    /// The loop of each slot that has been used.
    loop_of: BTreeMap<u16, usize>,
    /// How many queues each loop holds.
    loads: Vec<usize>,
    /// The remark of the present reply, for the report that may follow.
    pub(super) remark: String,
    pub(super) refusals: Vec<Refused>,
    /// Warnings about standing conditions that have been given lately.
    pub(super) warned: BTreeSet<String>,
    pub(super) warned_until: Millis,
    pub(super) has_started: bool,
    /// No name server answers, and `start` is to return all the same.
    pub(super) starts_anyway: bool,
    pub(super) has_left: bool,
}

impl GroupEffects {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let name_servers = (0..).zip(&shared.config.name_servers);
        Self {
            now: 0,
            dialer: shared.config.dialer.clone(),
            links: name_servers
                .map(|(index, address)| (Peer::NameServer(index), PeerLink::new(address)))
                .collect(),
            dropped_links: Vec::new(),
            loop_of: BTreeMap::new(),
            loads: vec![0; shared.loops.len()],
            remark: String::new(),
            refusals: Vec::new(),
            warned: BTreeSet::new(),
            warned_until: 0,
            has_started: false,
            starts_anyway: false,
            has_left: false,
            shared,
        }
    }

    pub(super) fn released(&mut self, slot: u16) {
        let Some(metrics) = lock(&self.shared.queue_metrics).remove(&slot) else {
            return;
        };
        self.count(slot, -1);
        self.announce(&QueueEvent::Revoked(metrics.queue.clone()));
    }

    fn count(&mut self, slot: u16, change: isize) {
        if let Some(&index) = self.loop_of.get(&slot) {
            self.loads[index] = self.loads[index].saturating_add_signed(change);
        }
        self.shared.budget.set_queues(self.loads.iter().sum());
    }

    fn announce(&self, event: &QueueEvent) {
        tracing::debug!(?event, "our share changed");
        if let Some(listener) = &self.shared.config.listener
            && catch_unwind(AssertUnwindSafe(|| listener(event))).is_err()
        {
            tracing::error!(?event, "the queue listener panicked");
        }
    }

    fn ask_offset_store(
        &self,
        broker: &str,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Option<()> {
        let (topic, id) = match *request {
            Request::Commit {
                topic, queue_id, ..
            } => (topic, queue_id),
            Request::ConsumeTimeSpan { topic, .. } => (topic, 0),
            _ => return None,
        };
        let queue = MessageQueue::new(&self.shared.config.namespace, topic, broker, id);
        let asker = Asker::Control(Arc::downgrade(&self.shared));
        let store = self.shared.offset_store.as_ref()?;
        store.ask(&queue, opaque?, request, asker).ok()
    }

    fn tell(&self, slot: u16, command: LoopCommand) {
        if let Some(&index) = self.loop_of.get(&slot) {
            self.shared.loops[index].post(command);
        }
    }
}

impl Effects for GroupEffects {
    fn send(
        &mut self,
        peer: Peer,
        address: &str,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        if peer == Peer::LocalStore {
            return self
                .ask_offset_store(address, opaque, request)
                .ok_or(Unsent);
        }
        self.links
            .get_mut(&peer)
            .ok_or(Unsent)?
            .link
            .send(&self.dialer, opaque, request)
    }

    fn suspect(&mut self, peer: Peer, since: Millis) {
        if let Some(peer) = self.links.get_mut(&peer) {
            peer.link.suspect(since);
        }
    }

    fn replica_moved(&mut self, broker: u16, replica: u8, address: Option<&str>) {
        let peer = Peer::Broker(broker, replica);
        self.dropped_links.extend(self.links.remove(&peer));
        self.links
            .extend(address.map(|address| (peer, PeerLink::new(address))));
        if let (Some(store), Some(address)) = (&self.shared.offset_store, address) {
            store.note_broker(broker, replica, address);
        }
        self.shared.tell_loops(|| LoopCommand::Replica {
            broker,
            replica,
            address: address.map(str::to_owned),
        });
    }

    fn allocate(
        &mut self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        let allocated = catch_unwind(AssertUnwindSafe(|| {
            self.shared.config.strategy.allocate(share, take)
        }));
        allocated.unwrap_or(Err(AllocationError::Other("the strategy panicked")))
    }

    /// A queue that comes back returns to its loop, which may still get a reply about it.
    fn assign(&mut self, assignment: &Assignment, subscription: Subscription<'_>, broker: &str) {
        let Assignment { slot, key, .. } = *assignment;
        if assignment.is_new_to_slot {
            let least_loaded = (0..self.loads.len()).min_by_key(|&index| self.loads[index]);
            self.loop_of.insert(slot, least_loaded.unwrap_or(0));
        }
        self.count(slot, 1);
        let queue = MessageQueue::new(
            &self.shared.config.namespace,
            subscription.topic,
            broker,
            key.id,
        );
        let metrics = Arc::new(QueueMetrics::new(
            queue.clone(),
            self.now,
            &self.shared.recorder,
        ));
        lock(&self.shared.queue_metrics).insert(slot, metrics.clone());
        self.announce(&QueueEvent::Assigned(queue.clone()));
        let Subscription {
            sql: is_sql,
            version,
            ..
        } = subscription;
        let spec = QueueSpec {
            key,
            slot,
            queue,
            expression: subscription.expression.to_owned(),
            is_sql,
            version,
            kind: assignment.kind,
            metrics,
        };
        self.tell(slot, LoopCommand::Assign(*assignment, spec));
    }

    fn revoke(&mut self, slot: u16) {
        self.tell(slot, LoopCommand::Revoke(slot));
    }

    fn notify(&mut self, slot: u16, notice: Notice) {
        self.tell(slot, LoopCommand::Notify(slot, notice));
    }

    fn report(&mut self, event: Event<'_>) {
        self.tell_user(event);
    }
}
