//! Carries the requests of each topic's [start at the end](super::last), one at a time.

use super::last::{Names, Setting};
use super::{Body, Effects, Event, Group, Peer};
use crate::call::{Call, Exchange, LOCAL_STORE, Millis, Wake, no_answer};
use crate::tables::Storage;
use crate::wire::code::response;
use crate::wire::{Facts, Header, Reply};

/// The one such request in flight.
#[derive(Default)]
pub(super) struct Starter {
    pub(super) exchange: Exchange<Peer>,
    topic: u16,
}

impl Starter {
    pub(super) fn forget(&mut self, topic: u16) {
        if self.topic == topic {
            self.exchange.call = None;
        }
    }
}

impl<S: Storage> Group<S> {
    /// Takes the local offset store's answer.
    pub fn handle_local_reply(
        &mut self,
        now: Millis,
        opaque: i32,
        reply: &Reply,
        effects: &mut impl Effects,
    ) {
        if self.starter.exchange.awaits(opaque) {
            self.start_answered(now, reply, None, effects);
        }
    }

    pub(super) fn poll_starts(&mut self, wake: &mut Wake, effects: &mut impl Effects) {
        for index in 0..self.topics.len() as u16 {
            if self
                .topics
                .get(usize::from(index))
                .is_some_and(|topic| !topic.start.is_done())
            {
                self.poll_start_of(index, wake, effects);
                self.slots.reconsider();
            }
        }
    }

    fn poll_start_of(
        &mut self,
        index: u16,
        wake: &mut Wake,
        effects: &mut impl Effects,
    ) -> Option<()> {
        let (patience_ms, is_broadcast) = (self.start_patience_ms(), self.settings.broadcast);
        let is_failing =
            self.member_query.exchange.pace.is_failing() || self.checker.exchange.pace.is_failing();
        let topic = self.topics.get_mut(usize::from(index))?;
        if topic.start.is_waiting() {
            let is_failing = is_failing
                || topic.route.is_failing()
                || (topic.is_settled && !topic.is_readable());
            if topic.route.is_missing {
                // All of its messages are yet to come.
                topic.start.cancel();
            } else if topic.is_settled && topic.is_readable() && topic.others.is_some() {
                topic.start.begin(is_broadcast);
            } else if topic.start.keep_waiting(
                is_failing && self.lookup.has_answer,
                patience_ms,
                wake,
            ) {
                effects.report(Event::EndUnknown { topic: &topic.name });
            }
        }
        if self.starter.exchange.call.is_some() {
            return None;
        }
        let (broker, replica) = topic.start.poll(&topic.route, is_broadcast, wake)?;
        let peer = Peer::Broker(broker, replica);
        let (topic, known) = (
            self.topics.get(usize::from(index))?,
            self.brokers.get(usize::from(broker))?,
        );
        let names = Names {
            client_id: &self.identity.client_id,
            group: &self.identity.group,
            lock_group: &self.identity.retry_topic,
            subscription: topic.subscription(),
            broker: &known.name,
        };
        let request = topic.start.request(&topic.route, names);
        if topic.start.is_unlocking() {
            // A lock that stays costs the next member a bounded wait, and nothing else.
            let _ = effects.send(
                peer,
                self.address(broker, replica).unwrap_or(""),
                None,
                &request,
            );
            self.topics.get_mut(usize::from(index))?.start = Default::default();
        } else if replica != LOCAL_STORE && known.is_unreachable() {
            // Each topic would wait out the same silence.
            self.starter.topic = index;
            self.start_answered(wake.now, &no_answer(), None, effects);
            wake.at(wake.now);
        } else {
            let opaque = self.opaques.next();
            self.starter.exchange.call = Some(self.call(wake.now, peer, opaque, &request, effects));
            self.starter.topic = index;
        }
        Some(())
    }

    /// `header` is `None` if no answer will come.
    pub(super) fn start_header_arrived(
        &mut self,
        now: Millis,
        call: Call<Peer>,
        header: Option<&Header<'_>>,
        effects: &mut impl Effects,
    ) -> Option<Body<S>> {
        let reply = header.map_or_else(no_answer, Reply::from_header);
        let topic = self.topics.get(usize::from(self.starter.topic));
        if reply.code == response::SUCCESS && topic.is_some_and(|topic| topic.start.needs_facts()) {
            return Some(Body::facts(call));
        }
        self.start_answered(now, &reply, None, effects);
        None
    }

    pub(super) fn start_answered(
        &mut self,
        now: Millis,
        reply: &Reply,
        facts: Option<Facts>,
        effects: &mut impl Effects,
    ) {
        self.starter.exchange.call = None;
        let patience_ms = self.start_patience_ms();
        let Some(topic) = self.topics.get_mut(usize::from(self.starter.topic)) else {
            return;
        };
        let setting = Setting {
            now,
            patience_ms,
            is_broadcast: self.settings.broadcast,
            others: topic.others.unwrap_or_default(),
        };
        if topic.start.answered(reply, facts, &topic.route, setting) {
            effects.report(Event::EndUnknown { topic: &topic.name });
        }
        self.slots.reconsider();
    }
}
