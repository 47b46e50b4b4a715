//! Name servers, brokers, credentials and routes.

use std::collections::BTreeMap;

use ringpull::admin::{Access, Admin, Broker, ErrorKind, Route};

use super::{Report, list};
use crate::parallel::at_once;

/// Returns the replicas that can be asked more, unless no name server knows a broker.
/// Where a proxy lists none, they are those of the `group` and the `topics`.
pub(super) fn check(
    report: &mut Report<'_>,
    access: &Access,
    group: Option<&str>,
    topics: &[String],
) -> Option<Route> {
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
            Err(error) if error.kind() == ErrorKind::BeyondProxy => report.warn(
                format_args!("proxy {address} answers, but its brokers go unchecked: {error}"),
                "name a topic or a group, whose brokers are then asked",
            ),
            Err(error) if error.kind() == ErrorKind::Denied => {
                report.fail(format_args!("proxy {error}"), advise_on_keys(access))
            }
            Ok(route) if route.is_behind_proxy() => report.ok(format_args!(
                "proxy {address} leads to {}",
                list(route.brokers.iter().map(|it| &it.name))
            )),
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
        let mut errors = answers.iter().filter_map(|it| it.as_ref().err());
        errors.find(|it| it.kind() == ErrorKind::BeyondProxy)?;
        let mut admin = Admin::new(access);
        let found = match group {
            Some(group) => admin.brokers_of(group, topics),
            None => admin.brokers_with(topics.to_vec()),
        };
        return Some(found.unwrap_or_default());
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
    if broker.address().is_proxy() {
        // Whichever replica is asked for, a proxy asks the master.
        broker.replicas.truncate(1);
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
            let (place, address) = (
                if address.is_proxy() { "behind" } else { "at" },
                address.address(),
            );
            report.ok(format_args!(
                "{replica} {place} {address} answers, and {how}"
            ));
            continue;
        };
        let advice = match error.kind() {
            ErrorKind::Denied => advise_on_keys(access),
            _ if address.is_proxy() => {
                "check that it runs and that the proxy can reach it; see the proxy's log"
            }
            _ => {
                "check that it runs, that its brokerIP1 can be reached from here, and the --tls options"
            }
        };
        report.fail(format_args!("{replica}: {error}"), advice);
        broker.replicas.retain(|(other, _)| other != id);
    }
}

fn advise_on_keys(access: &Access) -> &'static str {
    match access.credentials() {
        Some(_) => "check the access key and the secret key",
        None => "give --credentials, or set ROCKETMQ_ACCESS_KEY and ROCKETMQ_SECRET_KEY",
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
        if broker.is_static() {
            let led = broker.queue_ids();
            report.ok(format_args!(
                "topic {topic} is static, and {name} leads its queues {led:?}"
            ));
        } else if read < write {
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
