//! Asking name servers where a topic lives.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{self, Request};
use ringpull_core::unstable::{Host, MASTER, cluster};

use super::access::Access;
use super::client::{Client, Response};
use super::endpoint::Endpoint;
use super::error::{Error, ErrorKind, Result};
use crate::transport::address::{explain_route_refusal, without_java_trace};

/// Leaves time to report the failure within 5 s.
const TIMEOUT: Duration = Duration::from_millis(4500);

/// A topic that every broker makes for itself. A proxy lists no brokers, so this route serves instead.
pub(crate) const EVERYWHERE_TOPIC: &str = "SELF_TEST_TOPIC";

/// The replicas that share a name, and a topic's queues on them. It has at least one address.
#[derive(Clone, Debug)]
pub struct Broker {
    /// The name.
    pub name: String,
    /// In the order of their ids.
    pub replicas: Vec<(u8, Endpoint)>,
    /// How many of the topic's queues can be read here.
    pub read_queues: u32,
    /// How many can be written.
    pub write_queues: u32,
    /// On a static topic, where those counts mean nothing: what stands for the broker in the queues'
    /// names, and the ids of the queues that it leads.
    logical: Option<(String, Vec<u32>)>,
}

impl Broker {
    /// Whether the topic is a static one.
    pub fn is_static(&self) -> bool {
        self.logical.is_some()
    }

    /// What stands for it in the names of the topic's queues.
    pub fn name_in_queues(&self) -> &str {
        self.logical.as_ref().map_or(&self.name, |(name, _)| name)
    }

    /// The ids of the topic's queues that are read here, in order.
    pub fn queue_ids(&self) -> Vec<u32> {
        match &self.logical {
            Some((_, ids)) => ids.clone(),
            None => (0..self.read_queues).collect(),
        }
    }

    /// Where its master is.
    pub fn master(&self) -> Option<&Endpoint> {
        let (id, endpoint) = self.replicas.first()?;
        (*id == MASTER).then_some(endpoint)
    }

    /// Where its master is, or else its first slave.
    pub fn address(&self) -> &Endpoint {
        &self.replicas[0].1
    }
}

/// The brokers of a topic, or without a topic all brokers, in the order of their names.
///
/// All name servers are asked at once, so that one that is dead or empty costs no time.
pub(crate) fn look_up(access: &Access, topic: Option<&str>) -> Result<Vec<Broker>> {
    topic.map(|topic| access.topic(topic)).transpose()?;
    let (sender, answers) = mpsc::channel();
    let (mut failures, began) = (Vec::new(), Instant::now());
    for (index, server) in access.name_servers().iter().cloned().enumerate() {
        failures.push(format!("cannot reach {server}: no answer in time"));
        let (access, topic, sender) = (access.clone(), topic.map(str::to_owned), sender.clone());
        thread::Builder::new()
            .spawn(move || sender.send((index, ask(&access, &server, topic.as_deref()))))
            .map_err(|cause| Error::caused(ErrorKind::Other, "starting a thread", cause))?;
    }
    drop(sender);

    let (time_left, mut without_brokers) = (|| TIMEOUT.saturating_sub(began.elapsed()), None);
    while let Ok((index, answer)) = answers.recv_timeout(time_left()) {
        match answer {
            Ok(brokers) if !brokers.is_empty() => return Ok(brokers),
            Err(error) if error.is_retryable() || error.kind() == ErrorKind::Other => {
                failures[index] = error.to_string()
            }
            empty => without_brokers = Some(empty),
        }
    }
    let text = format!("no name server answered: {}", failures.join("; "));
    without_brokers.unwrap_or(Err(Error::new(ErrorKind::Unreachable, text)))
}

/// Asks one name server.
pub(crate) fn ask(access: &Access, server: &str, topic: Option<&str>) -> Result<Vec<Broker>> {
    let topic = topic.map(|topic| access.topic(topic)).transpose()?;
    let request = (topic.as_deref()).map_or(Request::ClusterInfo, |topic| Request::Route { topic });
    let mut client = Client::new(access, server);
    let answer = client.call(request, TIMEOUT)?;
    if topic.is_none() && answer.reply.code == response::UNSUPPORTED {
        let everywhere = client.call(
            Request::Route {
                topic: EVERYWHERE_TOPIC,
            },
            TIMEOUT,
        )?;
        if everywhere.is_from_proxy {
            let is_forbidden = everywhere.remark.contains("no permission");
            return read(everywhere, Some(EVERYWHERE_TOPIC)).map_err(|error| {
                match is_forbidden || error.kind() == ErrorKind::NotFound {
                    true => Error::beyond_proxy(format_args!(
                        "list the brokers but by the route of {EVERYWHERE_TOPIC} ({error})"
                    )),
                    false => error,
                }
            });
        }
    }
    read(answer, topic.as_deref())
}

fn read(answer: Response, topic: Option<&str>) -> Result<Vec<Broker>> {
    let (server, is_proxy) = (answer.server.clone(), answer.is_from_proxy);
    let refusal = match is_proxy {
        true => format!("the proxy refuses: {}", without_java_trace(&answer.remark)),
        false => explain_route_refusal(answer.reply.code, &answer.remark),
    };
    let refusal = format!("{server}: {refusal}");
    match (answer.success(), topic) {
        (Ok(answer), _) => parse(&server, &answer.body, is_proxy),
        (Err(error), Some(topic)) if error.kind() == ErrorKind::NotFound => {
            let text = format!("the topic {topic:?} does not exist");
            Err(Error::new(ErrorKind::NotFound, text))
        }
        (Err(error), _) if is_proxy => Err(Error::new(error.kind(), refusal)),
        // Whatever else refuses is no name server.
        (Err(_), _) => Err(Error::new(ErrorKind::Other, refusal)),
    }
}

pub(crate) fn parse(server: &str, body: &[u8], is_proxy: bool) -> Result<Vec<Broker>> {
    let route = cluster::Route::<Host>::parse(body).map_err(|cause| match cause {
        wire::Error::Full => Error::malformed(server, "the route has too many brokers or queues"),
        wire::Error::JsonTruncated => Error::malformed(server, "the route is cut short"),
        cause => Error::malformed(server, cause),
    })?;
    let mapping = route.mapping();
    let owned = |(place, broker): (u16, &cluster::BrokerRoute<Host>)| Broker {
        logical: mapping.as_ref().map(|mapping| {
            // A queue with no leader must not pass unnoticed. The first broker will refuse it.
            let leaders = (0..).zip(&mapping.leaders);
            let led = leaders.filter(|(_, leader)| leader.unwrap_or(0) == place);
            (mapping.broker_name.clone(), led.map(|(id, _)| id).collect())
        }),
        name: broker.name.clone(),
        replicas: (broker.replicas.iter())
            .map(|(id, address)| (*id, Endpoint::of_broker(&broker.name, address, is_proxy)))
            .collect(),
        read_queues: broker.read_queues,
        write_queues: broker.write_queues,
    };
    Ok((0..).zip(route.brokers()).map(owned).collect())
}
