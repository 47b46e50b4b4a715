//! A route as a name server gives it.

use super::mapping::{Claims, Mapping};
use crate::allocation::java_order;
use crate::call::{MASTER, Replicas};
use crate::storage::{List, count_leading};
use crate::tables::{MAX_BROKERS, MAX_QUEUES, Storage};
use crate::text::Text;
use crate::wire::{Error, HAS_OS, MappingItem, RouteItem, RouteReader};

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
    /// Whether a slave may act as its master.
    pub may_act: bool,
}

impl<S: Storage> BrokerRoute<S> {
    /// The master's address.
    pub fn master(&self) -> Option<&str> {
        let (id, address) = self.replicas.first()?;
        (*id == MASTER).then_some(address)
    }

    /// Whether the address given as the master's may be a slave's. A name server puts a slave that
    /// acts as master in that place, and shows it only by making its topics read-only.
    pub fn is_master_in_doubt(&self) -> bool {
        HAS_OS && self.may_act && self.write_queues == 0 && self.master().is_some()
    }

    /// The master's address, or else the first slave's.
    pub fn address(&self) -> &str {
        self.replicas.first().map_or("", |(_, address)| address)
    }
}

/// Where a topic lives, or all brokers of a cluster.
pub struct Route<S: Storage> {
    brokers: S::Brokers<BrokerRoute<S>>,
    /// One item if the topic is static.
    claims: S::OnHost<Claims<S>>,
}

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
        self.brokers
            .iter()
            .filter(|broker| !broker.replicas.is_empty())
    }

    /// The logical queues, if the topic is static. The brokers' own counts of queues then mean nothing.
    pub fn mapping(&self) -> Option<Mapping<S>> {
        let place_of = |name: &str| Some(self.brokers().position(|it| *it.name == *name)? as u16);
        self.claims.first()?.settle(place_of)
    }

    fn add_claim(&mut self, item: MappingItem<'_>) -> Result<(), Error> {
        if self.claims.is_empty() {
            let added = self.claims.try_push(Claims::new()?);
            added.or(Err(Error::StaticTopic))?;
        }
        self.claims.iter_mut().try_for_each(|it| it.add(item))
    }

    fn broker(&mut self, name: &str) -> Result<&mut BrokerRoute<S>, Error> {
        let index = count_leading(&self.brokers, |known| java_order(&known.name, name).is_lt());
        if self
            .brokers
            .get(index)
            .is_none_or(|known| *known.name != *name)
        {
            if self.brokers.len() >= MAX_BROKERS {
                return Err(Error::Full);
            }
            let broker = BrokerRoute {
                name: S::Name::try_concat(&[name])?,
                replicas: Default::default(),
                read_queues: 0,
                write_queues: 0,
                may_act: false,
            };
            self.brokers.try_insert(index, broker)?;
        }
        self.brokers.get_mut(index).ok_or(Error::Full)
    }
}

/// A [`Route`] whose body is still streaming in.
pub struct RouteReading<S: Storage> {
    reader: RouteReader<S::Name>,
    route: Route<S>,
    /// Those of the broker whose name is yet to come.
    replicas: S::Replicas<(u8, S::Name)>,
    may_act: bool,
    /// The readable queues so far, and the writable ones.
    totals: [u32; 2],
}

impl<S: Storage> Default for RouteReading<S> {
    fn default() -> Self {
        Self {
            reader: RouteReader::default(),
            route: Route {
                brokers: Default::default(),
                claims: Default::default(),
            },
            may_act: false,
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
                    let broker = self.route.broker(name)?;
                    broker.replicas = core::mem::take(&mut self.replicas);
                    broker.may_act = HAS_OS && core::mem::take(&mut self.may_act);
                }
                RouteItem::MayAct | RouteItem::Mapping(_) if !HAS_OS => {}
                RouteItem::MayAct => self.may_act = true,
                RouteItem::Mapping(item) => self.route.add_claim(item)?,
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
