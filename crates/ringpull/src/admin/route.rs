//! A topic's brokers and queues.

use std::fmt;

use serde_json::Value;

use crate::transport::blocking::access::Access;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::route::Broker;

/// Where a topic lives, or all brokers of a cluster.
#[derive(Default)]
pub struct Route {
    /// Sorted by name.
    pub brokers: Vec<Broker>,
}

/// One queue of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue {
    /// The topic.
    pub topic: String,
    /// The broker's name.
    pub broker: String,
    /// The queue's id on that broker.
    pub id: u32,
}

impl Queue {
    /// The queue with this id of a topic on a broker.
    pub fn new(topic: &str, broker: &str, id: u32) -> Self {
        let (topic, broker) = (topic.to_owned(), broker.to_owned());
        Self { topic, broker, id }
    }

    /// A queue as a broker's reply names it.
    pub(super) fn read(access: &Access, entry: &Value) -> Option<Self> {
        let (topic, broker) = (entry["topic"].as_str()?, entry["brokerName"].as_str()?);
        let id = entry["queueId"].as_u64()?.try_into().ok()?;
        Some(Self::new(access.bare(topic), broker, id))
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.topic, self.broker, self.id)
    }
}

impl Route {
    /// Whether it came from a proxy.
    pub fn is_behind_proxy(&self) -> bool {
        self.brokers.iter().any(|it| it.address().is_proxy())
    }

    /// Whether it is a static topic's.
    pub fn is_static(&self) -> bool {
        self.brokers.iter().any(Broker::is_static)
    }

    /// The readable queues of `topic`, whose route this is, each with its broker's address.
    pub fn queues<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a Endpoint, Queue)> {
        self.brokers.iter().flat_map(move |broker| {
            let queue = move |id| {
                (
                    broker.address(),
                    Queue::new(topic, broker.name_in_queues(), id),
                )
            };
            broker.queue_ids().into_iter().map(queue)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::blocking::route::parse;

    fn route(read: u32) -> String {
        format!(
            r#"{{"queueDatas":[{{"brokerName":"b","perm":4,"readQueueNums":{read},"writeQueueNums":2}},
               {{"brokerName":"gone","perm":6,"readQueueNums":1}}],
               "brokerDatas":[{{"brokerAddrs":{{1:"slave:1"}},"brokerName":"b"}}]}}"#
        )
    }

    #[test]
    fn permissions_and_missing_masters_are_heeded() {
        let brokers = parse("ns:1", route(2).as_bytes(), false).unwrap();
        assert_eq!((brokers[0].master(), brokers[0].write_queues), (None, 0));
        let route = Route { brokers };
        let queues = route.queues("T").map(|(at, queue)| format!("{queue} {at}"));
        assert_eq!(Vec::from_iter(queues), ["T/b/0 slave:1", "T/b/1 slave:1"]);
    }

    #[test]
    fn absurd_and_truncated_routes_are_refused() {
        let refusal = |body| parse("ns:1", body, false).err().unwrap().to_string();
        let (absurd, whole) = (route(1 << 30), route(2));
        assert!(refusal(absurd.as_bytes()).contains("queues"));
        assert!(refusal(&whole.as_bytes()[..90]).contains("cut short"));
    }
}
