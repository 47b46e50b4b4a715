//! Asking name servers where a topic lives.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ringpull_core::unstable::wire::{self, Request};
use ringpull_core::unstable::{Host, cluster};

use super::access::Access;
use super::client::Client;
use super::error::{Error, ErrorKind, Result};
use crate::transport::address::explain_route_refusal;

/// Leaves time to report the failure within 5 s.
const TIMEOUT: Duration = Duration::from_millis(4500);

/// The replicas that share a name, and a topic's queues on them. It has at least one address.
pub type Broker = cluster::BrokerRoute<Host>;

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
            Err(error) if error.kind() != ErrorKind::NotFound => {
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
    let answer = Client::new(access, server).call(request, TIMEOUT)?;
    let refusal = explain_route_refusal(answer.reply.code, &answer.remark);
    match (answer.success(), topic) {
        (Ok(answer), _) => parse(server, &answer.body),
        (Err(error), Some(topic)) if error.kind() == ErrorKind::NotFound => {
            let text = format!("the topic {topic:?} does not exist");
            Err(Error::new(ErrorKind::NotFound, text))
        }
        (Err(error), _) => Err(Error::new(error.kind(), format!("{server}: {refusal}"))),
    }
}

pub(crate) fn parse(server: &str, body: &[u8]) -> Result<Vec<Broker>> {
    let route = cluster::Route::<Host>::parse(body).map_err(|cause| match cause {
        wire::Error::Full => Error::malformed(server, "the route has too many brokers or queues"),
        wire::Error::JsonTruncated => Error::malformed(server, "the route is cut short"),
        cause => Error::malformed(server, cause),
    })?;
    let owned = |broker: &Broker| Broker {
        name: broker.name.clone(),
        replicas: broker.replicas.clone(),
        ..*broker
    };
    Ok(route.brokers().map(owned).collect())
}
