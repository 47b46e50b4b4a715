//! A static topic: a fixed number of logical queues, each led by one broker at a time.

use crate::storage::List;
use crate::tables::{MAX_BROKERS, MAX_QUEUES, Storage};
use crate::text::Text;
use crate::wire::{Error, MappingItem};

/// With the scope, it makes the name that Java gives the broker of every logical queue.
pub const LOGICAL_PREFIX: &str = "__syslo__";
const GLOBAL_SCOPE: &str = "__global__";

/// Who leads each logical queue of a static topic.
pub struct Mapping<S: Storage> {
    /// What stands for the broker in a queue's name, for allocation, locks and reports. A move
    /// changes no name.
    pub broker_name: S::Name,
    /// By queue id: the leader's place among the route's brokers. A queue has none for a moment while
    /// it moves, and while its leader is down.
    pub leaders: S::OnHost<Option<u16>>,
}

/// What one broker says.
struct Claim<S: Storage> {
    broker: S::Name,
    epoch: i64,
    leads: S::OnHost<u32>,
}

/// What all brokers of a route say.
pub(super) struct Claims<S: Storage> {
    broker_name: S::Name,
    claims: S::OnHost<Claim<S>>,
    queues: u32,
    /// How many queues are claimed, counting each claim.
    claimed: usize,
    has_scope: bool,
}

impl<S: Storage> Claims<S> {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self {
            broker_name: logical_name::<S>(GLOBAL_SCOPE)?,
            claims: Default::default(),
            queues: 0,
            claimed: 0,
            has_scope: false,
        })
    }

    pub(super) fn add(&mut self, item: MappingItem<'_>) -> Result<(), Error> {
        match (item, self.claims.last_mut()) {
            (MappingItem::Broker(name), _) => self.claims.try_push(Claim {
                broker: S::Name::try_concat(&[name])?,
                epoch: 0,
                leads: Default::default(),
            })?,
            (MappingItem::Scope(scope), _) => {
                let name = logical_name::<S>(scope)?;
                if core::mem::replace(&mut self.has_scope, true) && *name != *self.broker_name {
                    return Err(Error::StaticTopic);
                }
                self.broker_name = name;
            }
            (MappingItem::Total(total), _) => self.queues = self.queues.max(total),
            (MappingItem::Epoch(epoch), Some(claim)) => claim.epoch = epoch,
            (MappingItem::Leads(id), Some(claim)) => {
                self.claimed += 1;
                claim.leads.try_push(id)?;
            }
            (_, None) => return Err(Error::IncompleteEntry),
        }
        // During a move, a queue's old and new leaders may both claim it.
        let is_too_large = self.queues as usize > MAX_QUEUES
            || self.claimed > 2 * MAX_QUEUES
            || self.claims.len() > MAX_BROKERS;
        match is_too_large {
            true => Err(Error::Full),
            false => Ok(()),
        }
    }

    /// Of two claims to a queue, the later wins. `place_of` finds a broker in the route.
    pub(super) fn settle(&self, place_of: impl Fn(&str) -> Option<u16>) -> Option<Mapping<S>> {
        let (mut leaders, mut epochs) = <(S::OnHost<_>, S::OnHost<_>)>::default();
        for _ in 0..self.queues {
            leaders.try_push(None).and(epochs.try_push(None)).ok()?;
        }
        for claim in self.claims.iter() {
            let place = place_of(&claim.broker);
            for id in claim.leads.iter().map(|&id| id as usize) {
                if let Some((leader, epoch)) = leaders.get_mut(id).zip(epochs.get_mut(id))
                    && *epoch < Some(claim.epoch)
                {
                    (*leader, *epoch) = (place, Some(claim.epoch));
                }
            }
        }
        Some(Mapping {
            broker_name: self.broker_name.clone(),
            leaders,
        })
    }
}

fn logical_name<S: Storage>(scope: &str) -> Result<S::Name, Error> {
    let scope = if scope == GLOBAL_SCOPE {
        "global__"
    } else {
        scope
    };
    Ok(S::Name::try_concat(&[LOGICAL_PREFIX, scope])?)
}

#[cfg(test)]
mod tests {
    use std::format;

    use crate::cluster::Route;
    use crate::tables::Host;
    use crate::wire::Error;

    fn route(scope_of_b: &str, total: u32) -> Result<Route<Host>, Error> {
        let body = format!(
            r#"{{"brokerDatas":[{{"brokerAddrs":{{0:"h:2"}},"brokerName":"b"}},
                               {{"brokerAddrs":{{0:"h:1"}},"brokerName":"a"}}],
                "topicQueueMappingByBroker":{{
                  "b":{{"currIdMap":{{1:0,9:1}},"epoch":2,"scope":"{scope_of_b}","totalQueues":{total}}},
                  "a":{{"currIdMap":{{"0":0,"1":1}},"epoch":1,"scope":"__global__","totalQueues":2}},
                  "down":{{"currIdMap":{{2:0}},"epoch":2,"scope":"__global__","totalQueues":4}}}}}}"#
        );
        Route::parse(body.as_bytes())
    }

    #[test]
    fn the_later_claim_wins_and_a_queue_without_a_leader_still_counts() {
        let mapping = route("__global__", 4).unwrap().mapping().unwrap();
        assert_eq!(mapping.broker_name, "__syslo__global__");
        assert_eq!(mapping.leaders, [Some(0), Some(1), None, None]);
    }

    #[test]
    fn two_scopes_and_absurd_sizes_are_refused_and_an_empty_table_is_no_mapping() {
        assert_eq!(route("other", 4).err(), Some(Error::StaticTopic));
        assert_eq!(route("__global__", 1 << 30).err(), Some(Error::Full));
        let plain = Route::<Host>::parse(br#"{"topicQueueMappingByBroker":{}}"#);
        assert!(plain.unwrap().mapping().is_none());
    }
}
