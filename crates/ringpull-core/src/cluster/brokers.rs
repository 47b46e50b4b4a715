//! The brokers in our routes, known by small indexes, with their replicas' addresses.

use crate::call::{Destination, Peer, Replicas};
use crate::storage::{Full, List};
use crate::tables::{MAX_BROKERS, Storage};
use crate::text::Text;

struct Replica<S: Storage, R> {
    id: u8,
    address: S::Name,
    state: R,
}

/// The replicas that share a name. The table's owner keeps a `B` for it, and an `R` for each replica.
pub(crate) struct Broker<S: Storage, B, R> {
    name: S::Name,
    /// In the order of their ids. A broker that has left every route has none.
    replicas: S::Replicas<Replica<S, R>>,
    pub(crate) state: B,
}

impl<S: Storage, B, R: Default> Broker<S, B, R> {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn name_and_state(&mut self) -> (&str, &mut B) {
        (&self.name, &mut self.state)
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.replicas.is_empty()
    }

    pub(crate) fn replica_ids(&self) -> Replicas {
        self.replicas().map(|(id, _)| id).collect()
    }

    /// The master comes first.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = (u8, &R)> {
        self.replicas
            .iter()
            .map(|replica| (replica.id, &replica.state))
    }

    pub(crate) fn replicas_mut(&mut self) -> impl Iterator<Item = (u8, &str, &mut R)> {
        let replicas = self.replicas.iter_mut();
        replicas.map(|replica| (replica.id, &*replica.address, &mut replica.state))
    }

    pub(crate) fn address(&self, replica: u8) -> Option<&str> {
        let known = self.replicas.iter().find(|known| known.id == replica)?;
        Some(&known.address)
    }

    /// Takes one step towards having just these replicas, and returns the id that left, came or moved.
    pub(crate) fn approach(&mut self, listed: &[(u8, S::Name)]) -> Result<Option<u8>, Full> {
        let address_of = |id| listed.iter().find(|listed| listed.0 == id).map(|it| &it.1);
        let is_stale =
            |known: &Replica<S, R>| address_of(known.id).is_none_or(|at| **at != *known.address);
        let id = match self.replicas.iter().position(is_stale) {
            Some(stale) => Some(self.replicas.remove(stale).id),
            None => listed
                .iter()
                .map(|it| it.0)
                .find(|&id| self.address(id).is_none()),
        };
        if let Some((id, address)) = id.and_then(|id| Some((id, address_of(id)?.clone()))) {
            let place = self.replicas.iter().filter(|known| known.id < id).count();
            let state = R::default();
            self.replicas
                .try_insert(place, Replica { id, address, state })?;
        }
        Ok(id)
    }
}

pub(crate) struct Brokers<S: Storage, B, R>(S::Brokers<Broker<S, B, R>>);

impl<S: Storage, B, R> Default for Brokers<S, B, R> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<S: Storage, B: Default, R: Default> Brokers<S, B, R> {
    pub(crate) fn len(&self) -> u16 {
        self.0.len() as u16
    }

    pub(crate) fn get(&self, index: u16) -> Option<&Broker<S, B, R>> {
        self.0.get(usize::from(index))
    }

    pub(crate) fn get_mut(&mut self, index: u16) -> Option<&mut Broker<S, B, R>> {
        self.0.get_mut(usize::from(index))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Broker<S, B, R>> {
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Broker<S, B, R>> {
        self.0.iter_mut()
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<u16> {
        let index = self.0.iter().position(|broker| *broker.name == *name)?;
        Some(index as u16)
    }

    /// The name and address of a broker's replica. Those of any other peer are not known here.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn destination(&self, peer: Peer) -> Option<Destination<'_>> {
        let Peer::Broker(broker, replica) = peer else {
            return None;
        };
        let broker = self.get(broker)?;
        Some(Destination {
            broker: broker.name(),
            address: broker.address(replica)?,
        })
    }

    pub(crate) fn replica_mut(&mut self, peer: Peer) -> Option<&mut R> {
        let Peer::Broker(broker, replica) = peer else {
            return None;
        };
        let mut replicas = self.get_mut(broker)?.replicas_mut();
        replicas.find_map(|(id, _, state)| (id == replica).then_some(state))
    }

    /// Enters a broker with no replicas yet. A retired one may come back, so it keeps its index until
    /// the table is full.
    pub(crate) fn add(&mut self, name: &str) -> Result<u16, Full> {
        let broker = Broker {
            name: S::Name::try_concat(&[name])?,
            replicas: Default::default(),
            state: B::default(),
        };
        let mut index = self.0.len();
        if index >= self.0.limit().min(MAX_BROKERS) {
            index = self.0.iter().position(Broker::is_retired).ok_or(Full)?;
            self.0.remove(index);
        }
        self.0.try_insert(index, broker)?;
        Ok(index as u16)
    }
}
