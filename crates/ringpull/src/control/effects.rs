//! The group machine's effects: requests onto links, and queues onto loops.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ringpull_core::allocation::{AllocationError, Share, Strategy};
use ringpull_core::unstable::group::{Effects, Event, ModeEvent, Peer};
use ringpull_core::unstable::wire::pop::Mark;
use ringpull_core::unstable::wire::{Request, Subscription};
use ringpull_core::unstable::{
    Assignment, Destination, Millis, Notice, POP_RETRY_ID, Role, Unsent,
};

use super::links::Links;
use super::placement::Placement;
use super::report::Reporter;
use crate::base::config::Config;
use crate::base::queue::MessageQueue;
use crate::mail::{LoopCommand, Mail};
use crate::offset_file::store::{Asker, OffsetStore};
use crate::transport::connection::Dialer;

pub(crate) struct GroupEffects {
    /// The time of the present turn.
    pub(super) now: Millis,
    pub(super) links: Links,
    pub(super) placement: Placement,
    pub(super) reporter: Reporter,
    pub(super) config: Arc<Config>,
    pub(super) mail: Arc<Mail>,
    strategy: Arc<dyn Strategy + Send + Sync>,
    offset_store: Option<OffsetStore>,
}

impl GroupEffects {
    pub(crate) fn new(
        config: Arc<Config>,
        mail: Arc<Mail>,
        dialer: Dialer,
        placement: Placement,
        strategy: Arc<dyn Strategy + Send + Sync>,
        offset_store: Option<OffsetStore>,
    ) -> Self {
        Self {
            now: 0,
            links: Links::new(dialer, &config),
            placement,
            reporter: Reporter::new(config.clone()),
            config,
            mail,
            strategy,
            offset_store,
        }
    }
}

impl Effects for GroupEffects {
    fn send(
        &mut self,
        peer: Peer,
        to: &Destination<'_>,
        opaque: Option<i32>,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        if peer != Peer::LocalStore {
            return self.links.send(peer, to.broker, opaque, request);
        }
        let (topic, id) = match *request {
            Request::Commit {
                topic, queue_id, ..
            } => (topic, queue_id),
            Request::ConsumeTimeSpan { topic, .. } => (topic, 0),
            _ => return Err(Unsent),
        };
        let queue = MessageQueue::new(&self.config.namespace, topic, to.broker, id);
        let (store, opaque) = self.offset_store.as_ref().zip(opaque).ok_or(Unsent)?;
        let asker = Asker::Control(self.mail.control.clone());
        store.ask(&queue, opaque, request, asker)
    }

    fn suspect(&mut self, peer: Peer, since: Millis) {
        self.links.suspect(peer, since);
    }

    fn replica_moved(&mut self, broker: u16, replica: u8, address: Option<&str>) {
        (self.links.peers).set_address(Peer::Broker(broker, replica), address);
        if let (Some(store), Some(address)) = (&self.offset_store, address) {
            store.note_broker(broker, replica, address);
        }
        self.mail.tell_loops(|| LoopCommand::Replica {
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
        let allocated = catch_unwind(AssertUnwindSafe(|| self.strategy.allocate(share, take)));
        allocated.unwrap_or(Err(AllocationError::Other("the strategy panicked")))
    }

    fn assign(&mut self, assignment: &Assignment, subscription: Subscription<'_>, broker: &str) {
        self.assign_as(Role::Pull, assignment, subscription, broker);
    }

    fn assign_as(
        &mut self,
        role: Role,
        assignment: &Assignment,
        subscription: Subscription<'_>,
        broker: &str,
    ) {
        let (namespace, group) = (&self.config.namespace, &self.config.identity.group);
        let (topic, id) = (subscription.topic, assignment.key.id);
        let queue = if id == POP_RETRY_ID {
            let retries = Mark::Retry.topic(group, topic).concat();
            MessageQueue::with_origin(namespace, &retries, broker, 0, Some(topic))
        } else {
            let origin = Mark::origin(group, topic).filter(|_| role == Role::PullLeftovers);
            MessageQueue::with_origin(namespace, topic, broker, id, origin)
        };
        (self.placement).assign((assignment, role), subscription, queue, self.now);
    }

    fn revoke(&mut self, slot: u16) {
        self.placement.tell(slot, LoopCommand::Revoke(slot));
    }

    fn relocate(&mut self, slot: u16, broker: u16) {
        (self.placement).tell(slot, LoopCommand::Relocate { slot, broker });
    }

    fn doubt_master(&mut self, broker: u16, is_doubted: bool) {
        (self.mail).tell_loops(|| LoopCommand::DoubtMaster(broker, is_doubted));
    }

    fn notify(&mut self, slot: u16, notice: Notice) {
        self.placement.tell(slot, LoopCommand::Notify(slot, notice));
    }

    fn report_mode(&mut self, topic: &str, broker: &str, event: ModeEvent) {
        self.reporter.report_mode(topic, broker, event);
    }

    fn report(&mut self, event: Event<'_>) {
        self.reporter.report(event, &self.links, self.now);
    }
}
