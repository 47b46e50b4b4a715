//! A route as a name server gives it.

use crate::allocation::java_order;
use crate::call::{MASTER, Replicas};
use crate::storage::{List, count_leading};
use crate::tables::{MAX_BROKERS, MAX_QUEUES, Storage};
use crate::text::Text;
use crate::wire::{Error, RouteItem, RouteReader};

const PERM_READ: u32 = 4;
const PERM_WRITE: u32 = 2;

/// One broker of a route: the replicas that share a name.
pub struct BrokerRoute<S: Storage> {
    /// The name.
    pub name: S::Name,
    /// Ids and addresses, in the order of the ids.
    pub replicas: S::Replicas<(u8, S::Name)>,
    /// How many of the topic's queues can be read here.
    pub read_queues: u32,
    /// How many can be written.
    pub write_queues: u32,
}

impl<S: Storage> BrokerRoute<S> {
    /// The master's address.
    pub fn master(&self) -> Option<&str> {
        let (id, address) = self.replicas.first()?;
        (*id == MASTER).then_some(address)
    }

    /// The master's address, or else the first slave's.
    pub fn address(&self) -> &str {
        self.replicas.first().map_or("", |(_, address)| address)
    }
}

/// Where a topic lives, or all brokers of a cluster.
pub struct Route<S: Storage>(S::Brokers<BrokerRoute<S>>);

impl<S: Storage> Route<S> {
    /// Reads a body that is at hand as a whole.
    pub fn parse(mut body: &[u8]) -> Result<Self, Error> {
        let mut reading = RouteReading::default();
        reading.feed(&mut body)?;
        let is_complete = reading.is_complete();
        is_complete
            .then_some(reading.route)
            .ok_or(Error::JsonTruncated)
    }

    /// The brokers that have an address, in the order of their names.
    pub fn brokers(&self) -> impl Iterator<Item = &BrokerRoute<S>> + Clone {
        self.0.iter().filter(|broker| !broker.replicas.is_empty())
    }

    fn broker(&mut self, name: &str) -> Result<&mut BrokerRoute<S>, Error> {
        let index = count_leading(&self.0, |known| java_order(&known.name, name).is_lt());
        if self.0.get(index).is_none_or(|known| *known.name != *name) {
            if self.0.len() >= MAX_BROKERS {
                return Err(Error::Full);
            }
            let broker = BrokerRoute {
                name: S::Name::try_concat(&[name])?,
                replicas: Default::default(),
                read_queues: 0,
                write_queues: 0,
            };
            self.0.try_insert(index, broker)?;
        }
        self.0.get_mut(index).ok_or(Error::Full)
    }
}

/// A [`Route`] whose body is still streaming in.
pub struct RouteReading<S: Storage> {
    reader: RouteReader<S::Name>,
    route: Route<S>,
    /// Those of the broker whose name is yet to come.
    replicas: S::Replicas<(u8, S::Name)>,
    /// The readable queues so far, and the writable ones.
    totals: [u32; 2],
}

impl<S: Storage> Default for RouteReading<S> {
    fn default() -> Self {
        Self {
            reader: RouteReader::default(),
            route: Route(Default::default()),
            replicas: Default::default(),
            totals: [0; 2],
        }
    }
}

impl<S: Storage> RouteReading<S> {
    /// Reads from the front of `input`, and leaves a tail that must be presented again with more.
    pub fn feed(&mut self, input: &mut &[u8]) -> Result<(), Error> {
        self.reader.feed(input, |item| {
            match item {
                RouteItem::Address { replica, address } => {
                    let place = count_leading(&self.replicas, |known| u32::from(known.0) < replica);
                    let next = self.replicas.get(place).map(|known| u32::from(known.0));
                    // With room for few replicas, those with the lowest ids are kept.
                    let limit = self.replicas.limit();
                    if next != Some(replica) && place < limit && replica < Replicas::LIMIT.into() {
                        self.replicas.truncate(limit - 1);
                        let address = S::Name::try_concat(&[address])?;
                        self.replicas.try_insert(place, (replica as u8, address))?;
                    }
                }
                RouteItem::Broker { name } => {
                    self.route.broker(name)?.replicas = core::mem::take(&mut self.replicas);
                }
                RouteItem::Queues {
                    broker,
                    read,
                    write,
                    perm,
                } => {
                    let broker = self.route.broker(broker)?;
                    broker.read_queues = if perm & PERM_READ == 0 { 0 } else { read };
                    broker.write_queues = if perm & PERM_WRITE == 0 { 0 } else { write };
                    let [reads, writes] = &mut self.totals;
                    *reads = reads.saturating_add(broker.read_queues);
                    *writes = writes.saturating_add(broker.write_queues);
                    if (*reads).max(*writes) as usize > MAX_QUEUES {
                        return Err(Error::Full);
                    }
                }
            }
            Ok(())
        })
    }

    /// Whether the body has ended.
    pub fn is_complete(&self) -> bool {
        self.reader.is_complete()
    }

    /// What has been read so far.
    pub fn route(&self) -> &Route<S> {
        &self.route
    }
}
