use std::{
    collections::BTreeMap,
    fmt,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use ringpull_core::unstable::wire;
use ringpull_core::unstable::wire::{Request, RouteItem, RouteReader};

use super::{Access, Connection, Error, ErrorKind, Result};
use crate::transport::address::explain_route_refusal;

/// Leaves time to report the failure within 5 s.
const NAME_SERVER_TIMEOUT: Duration = Duration::from_millis(4500);
/// Bounds the list that a route's counts expand to.
const QUEUES_MAX: u64 = 1 << 17;
const READABLE: u32 = 4;
const WRITABLE: u32 = 2;

/// Where a topic lives, or all brokers of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// Sorted by name. Each has at least one address.
    pub brokers: Vec<Broker>,
}

/// The replicas that share a name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Broker {
    /// The name.
    pub name: String,
    /// Addresses by replica id. 0 is the master.
    pub replicas: BTreeMap<u32, String>,
    /// How many of the topic's queues can be read here.
    pub readable_queues: u32,
    /// How many can be written.
    pub writable_queues: u32,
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

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.topic, self.broker, self.id)
    }
}

impl Broker {
    /// The master's address.
    pub fn master(&self) -> Option<&str> {
        self.replicas.get(&0).map(String::as_str)
    }

    /// The master's address, or else the first slave's.
    pub fn address(&self) -> &str {
        self.replicas.values().next().map_or("", String::as_str)
    }
}

impl Route {
    /// Asks all name servers at once, so that one that is dead or empty costs no time. Without a
    /// topic, the answer lists every broker.
    pub fn look_up(access: &Access, topic: Option<&str>) -> Result<Self> {
        let topic = topic.map(|topic| access.topic(topic)).transpose()?;
        let deadline = Instant::now() + NAME_SERVER_TIMEOUT;
        let (sender, receiver) = mpsc::channel();
        for (index, address) in access.name_servers().iter().cloned().enumerate() {
            let (access, topic, sender) = (access.clone(), topic.clone(), sender.clone());
            thread::Builder::new()
                .spawn(move || sender.send((index, Self::ask(&access, &address, topic.as_deref()))))
                .map_err(|cause| Error::new(ErrorKind::Other, cause).during("starting a thread"))?;
        }
        drop(sender);

        let mut failures: Vec<String> = (access.name_servers().iter())
            .map(|address| format!("cannot reach {address}: no answer in time"))
            .collect();
        let mut without_brokers = None;
        while let Ok((index, answer)) =
            receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            match answer {
                Ok(route) if !route.brokers.is_empty() => return Ok(route),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    failures[index] = error.to_string();
                }
                empty => without_brokers = Some(empty),
            }
        }
        without_brokers.unwrap_or_else(|| {
            let text = format!("no name server answered: {}", failures.join("; "));
            Err(Error::new(ErrorKind::Unreachable, text))
        })
    }

    /// Asks one name server.
    pub fn ask(access: &Access, address: &str, topic: Option<&str>) -> Result<Self> {
        let topic = topic.map(|topic| access.topic(topic)).transpose()?;
        let request =
            (topic.as_deref()).map_or(Request::ClusterInfo, |topic| Request::Route { topic });
        let started = Instant::now();
        let mut connection = Connection::open(access, address)?;
        let opaque = connection.enqueue(&request)?;
        let timeout = NAME_SERVER_TIMEOUT.saturating_sub(started.elapsed());
        let answer = connection.wait_for(opaque, timeout)?;
        let refusal = explain_route_refusal(answer.reply.code, &answer.remark);
        match (answer.success(address), topic) {
            (Ok(answer), _) => {
                Self::parse(&answer.body).map_err(|why| Error::malformed(address, why))
            }
            (Err(error), Some(topic)) if error.kind() == ErrorKind::NotFound => {
                let text = format!("the topic {topic:?} does not exist");
                Err(Error::new(ErrorKind::NotFound, text))
            }
            (Err(error), _) => Err(Error::new(error.kind(), format!("{address}: {refusal}"))),
        }
    }

    fn parse(mut body: &[u8]) -> Result<Self, String> {
        let mut brokers = BTreeMap::<String, Broker>::new();
        let mut replicas = BTreeMap::new();
        let mut queues = 0;
        let mut reader = RouteReader::<String>::default();
        let read = reader.feed(&mut body, |item| {
            match item {
                RouteItem::Address { replica, address } => {
                    replicas.insert(replica, address.to_owned());
                }
                RouteItem::Broker { name } => {
                    let broker = brokers.entry(name.to_owned()).or_default();
                    broker.name = name.to_owned();
                    broker.replicas = std::mem::take(&mut replicas);
                }
                RouteItem::Queues {
                    broker,
                    read,
                    write,
                    perm,
                } => {
                    let broker = brokers.entry(broker.to_owned()).or_default();
                    broker.readable_queues = if perm & READABLE == 0 { 0 } else { read };
                    broker.writable_queues = if perm & WRITABLE == 0 { 0 } else { write };
                    queues += u64::from(read.max(write));
                }
            }
            Ok::<(), wire::Error>(())
        });
        read.map_err(|cause| cause.to_string())?;
        if !reader.is_complete() {
            return Err("the route is cut short".into());
        }
        if queues > QUEUES_MAX {
            return Err(format!("the route has more than {QUEUES_MAX} queues"));
        }
        let brokers = brokers.into_values().filter(|b| !b.replicas.is_empty());
        Ok(Self {
            brokers: brokers.collect(),
        })
    }

    /// The readable queues of `topic`, whose route this is, each with its broker's address.
    pub fn queues<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a str, Queue)> {
        self.brokers.iter().flat_map(move |broker| {
            (0..broker.readable_queues).map(move |id| {
                let queue = Queue {
                    topic: topic.to_owned(),
                    broker: broker.name.clone(),
                    id,
                };
                (broker.address(), queue)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(read: u32) -> String {
        format!(
            r#"{{"queueDatas":[{{"brokerName":"b","perm":4,"readQueueNums":{read},"writeQueueNums":2}},
               {{"brokerName":"gone","perm":6,"readQueueNums":1}}],
               "brokerDatas":[{{"brokerAddrs":{{1:"slave:1"}},"brokerName":"b"}}]}}"#
        )
    }

    #[test]
    fn permissions_and_missing_masters_are_heeded() {
        let route = Route::parse(route(2).as_bytes()).unwrap();
        let queues = route.queues("T").map(|(at, queue)| format!("{queue} {at}"));
        assert_eq!(Vec::from_iter(queues), ["T/b/0 slave:1", "T/b/1 slave:1"]);
        assert_eq!(
            (route.brokers[0].master(), route.brokers[0].writable_queues),
            (None, 0)
        );
    }

    #[test]
    fn absurd_and_truncated_routes_are_refused() {
        assert!(
            Route::parse(route(1 << 30).as_bytes())
                .unwrap_err()
                .contains("queues")
        );
        assert!(
            Route::parse(&route(2).as_bytes()[..90])
                .unwrap_err()
                .contains("cut short")
        );
    }
}
