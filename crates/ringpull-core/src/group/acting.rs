//! Which masters may be slaves that act in their place, under `enableSlaveActingMaster`.
//!
//! Such a slave has an old copy of the offsets, or none, so its "no offset" must not start a queue. A
//! topic's route shows it as the master of a read-only topic, and a real master may have one of those
//! too. Name servers give one route with the replicas' true ids, and that settles it.

use super::caller::Caller;
use super::effects::Effects;
use super::heartbeat::Brokers;
use crate::call::{Exchange, MASTER, Peer, Wake};
use crate::cluster::{BrokerRoute, Route};
use crate::storage::List;
use crate::tables::Storage;
use crate::text::Text;
use crate::wire::Request;

/// With a broker's name, it makes the topic that has that route.
const ROLES_TOPIC_PREFIX: &str = "rmq_sys_SYNC_BROKER_MEMBER_";

struct Doubt {
    broker: u16,
    exchange: Exchange<Peer>,
    /// A route has raised the doubt since the name server last answered.
    is_due: bool,
}

/// The brokers whose masters are in doubt.
pub(super) struct ActingMasters<S: Storage>(S::OnHost<Doubt>);

impl<S: Storage> Default for ActingMasters<S> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<S: Storage> ActingMasters<S> {
    pub(super) fn doubts(&self, peer: Peer) -> bool {
        matches!(peer, Peer::Broker(broker, _) if self.0.iter().any(|it| it.broker == broker))
    }

    pub(super) fn awaits(&self, opaque: i32) -> bool {
        self.0.iter().any(|doubt| doubt.exchange.awaits(opaque))
    }

    pub(super) fn exchanges(&mut self) -> impl Iterator<Item = &mut Exchange<Peer>> {
        self.0.iter_mut().map(|doubt| &mut doubt.exchange)
    }

    /// Takes a broker as a topic's route lists it, before its addresses are used.
    pub(super) fn note(
        &mut self,
        broker: u16,
        listed: &BrokerRoute<S>,
        effects: &mut impl Effects,
    ) {
        let known = self.0.iter().position(|doubt| doubt.broker == broker);
        match (known, listed.is_master_in_doubt()) {
            (Some(index), true) => self.0[index].is_due = true,
            (Some(index), false) => self.clear(index, effects),
            (None, true) => {
                let doubt = Doubt {
                    broker,
                    exchange: Exchange::default(),
                    is_due: true,
                };
                effects.doubt_master(broker, self.0.try_push(doubt).is_ok());
            }
            (None, false) => {}
        }
    }

    pub(super) fn poll(
        &mut self,
        caller: &mut Caller<'_, S::Name, impl Effects>,
        name_server: Peer,
        brokers: &Brokers<S>,
        wake: &mut Wake,
    ) {
        for doubt in self.0.iter_mut().filter(|doubt| doubt.is_due) {
            if doubt.exchange.is_ready(wake)
                && let Some(broker) = brokers.get(doubt.broker)
                && let Ok(topic) = S::Name::try_concat(&[ROLES_TOPIC_PREFIX, broker.name()])
            {
                let call = caller.call(name_server, brokers, &Request::Route { topic: &topic });
                doubt.exchange.begin(call);
            }
        }
    }

    /// `roles` is `None` if no route came. The doubt then stays until the topic's next route raises it
    /// again, as it does while the slave acts.
    pub(super) fn answered(
        &mut self,
        opaque: i32,
        roles: Option<&Route<S>>,
        brokers: &Brokers<S>,
        effects: &mut impl Effects,
    ) -> Option<()> {
        let index = self.0.iter().position(|it| it.exchange.awaits(opaque))?;
        let doubt = &mut self.0[index];
        doubt.exchange.end();
        doubt.is_due = false;
        let ours = brokers.get(doubt.broker)?;
        let listed = roles?.brokers().find(|it| *it.name == *ours.name())?;
        // The master may have come back since, while we still know the slave under its id.
        if ours.address(MASTER)? == listed.master()? {
            self.clear(index, effects);
        }
        Some(())
    }

    fn clear(&mut self, index: usize, effects: &mut impl Effects) {
        effects.doubt_master(self.0.remove(index).broker, false);
    }
}
