//! Name servers, brokers, credentials and routes.

use std::collections::BTreeMap;

use ringpull::admin::{Access, Admin, Broker, ErrorKind, Route};

use super::{Report, list};
use crate::parallel::at_once;

/// Returns the replicas that can be asked more, unless no name server knows a broker.
pub(super) fn check(report: &mut Report<'_>, access: &Access) -> Option<Route> {
    let name_servers = access.name_servers();
    let answers = at_once(name_servers, |address| {
        Admin::new(access).cluster_at(address)
    });
    let mut brokers = BTreeMap::<_, Broker>::new();
    for broker in answers.iter().flatten().flat_map(|route| &route.brokers) {
        let known = brokers
            .entry(&broker.name)
            .or_insert_with(|| broker.clone());
        let merged = BTreeMap::from_iter(known.replicas.drain(..).chain(broker.replicas.clone()));
        known.replicas.extend(merged);
    }
    for (address, answer) in name_servers.iter().zip(&answers) {
        match answer {
            Err(error) => report.fail(
                format_args!("name server {address}: {error}"),
                "check the address, the firewall and the --tls options; the usual port is 9876",
            ),
            Ok(route) if route.brokers.is_empty() => report.fail(
                format_args!("name server {address} knows no broker"),
                "start a broker, with this address in its namesrvAddr",
            ),
            Ok(route) if route.brokers.len() < brokers.len() => {
                let is_unknown = |name: &&&String| route.brokers.iter().all(|b| b.name != ***name);
                report.fail(
                    format_args!("name server {address} does not know {}", list(brokers.keys().filter(is_unknown))),
                    "list every name server in each broker's namesrvAddr, or members will see different routes",
                );
            }
            Ok(_) => report.ok(format_args!(
                "name server {address} knows {}",
                list(brokers.keys())
            )),
        }
    }
    if brokers.is_empty() {
        return None;
    }

    let mut brokers = Vec::from_iter(brokers.into_values());
    for broker in &mut brokers {
        check_broker(report, access, broker);
    }
    brokers.retain(|broker| !broker.replicas.is_empty());
    Some(Route { brokers })
}

/// Takes the replicas that fail out of `broker`.
fn check_broker(report: &mut Report<'_>, access: &Access, broker: &mut Broker) {
    let name = &broker.name;
    if broker.master().is_none() {
        report.fail(
            format_args!("broker {name} has no master"),
            "start its master; until then its queues take no sends, retries or locks",
        );
    }
    let replicas = broker.replicas.clone();
    let probes = at_once(&replicas, |(_, address)| Admin::new(access).probe(address));
    for ((id, address), probe) in replicas.iter().zip(probes) {
        let replica = format!(
            "broker {name} ({})",
            if *id == 0 { "master" } else { "slave" }
        );
        let is_signed = access.credentials().is_some();
        let Err(error) = probe else {
            let how = if is_signed {
                "takes our signed requests"
            } else {
                "needs no credentials"
            };
            report.ok(format_args!("{replica} at {address} answers, and {how}"));
            continue;
        };
        let advice = match error.kind() {
            ErrorKind::Denied if is_signed => "check the access key and the secret key",
            ErrorKind::Denied => {
                "give --credentials, or set ROCKETMQ_ACCESS_KEY and ROCKETMQ_SECRET_KEY"
            }
            _ => {
                "check that it runs, that its brokerIP1 can be reached from here, and the --tls options"
            }
        };
        report.fail(format_args!("{replica}: {error}"), advice);
        broker.replicas.retain(|(other, _)| other != id);
    }
}

pub(super) fn check_topic(report: &mut Report<'_>, admin: &Admin, topic: &str) -> Option<Route> {
    let route = admin.route(topic).inspect_err(|error| {
        report.fail(
            format_args!("topic {topic} has no route: {error}"),
            "check its name and namespace, or create it with mqadmin updateTopic",
        );
    });
    let route = route.ok()?;
    for broker in &route.brokers {
        let (name, read, write) = (&broker.name, broker.read_queues, broker.write_queues);
        if read < write {
            report.fail(
                format_args!("topic {topic} has {write} writable queues on {name}, but {read} readable"),
                "with mqadmin updateTopic, allow reading (-p 6) and raise -r to -w; nobody gets the rest",
            );
        } else {
            report.ok(format_args!(
                "topic {topic} has {read} readable queues on {name}"
            ));
        }
    }
    Some(route)
}
