//! Faults of servers, connections and members under load: reading resumes, and nothing is lost.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ringpull::Order;
use ringpull_tests::{Cluster, Member, PATIENCE, Proxy, Queue, Sent, full_run, wait_until};

use crate::fleet::{Client, Fleet, publish, spread, start_load};

/// Only a reply with messages is this long.
const PULL_REPLY_BYTES: usize = 1200;

/// A concurrent and an orderly group, of two members each, on one topic.
struct Groups<'a> {
    cluster: &'a Cluster,
    queues: Vec<Queue>,
    concurrent: (Fleet<'a>, [Member; 2]),
    orderly: (Fleet<'a>, [Member; 2]),
    recoveries: BTreeMap<&'static str, Vec<Duration>>,
}

impl<'a> Groups<'a> {
    /// `name_servers` are those of the concurrent and of the orderly group.
    fn start(cluster: &'a Cluster, topic: &'a str, name_servers: [String; 2]) -> Self {
        let start = |order, name_server| {
            let mut fleet = Fleet::new(cluster, topic, Client::Ringpull, order);
            fleet.name_server = name_server;
            let members = [(); 2].map(|()| fleet.start_member());
            members.iter().for_each(|member| member.wait_for_more(30));
            (fleet, members)
        };
        let [first, second] = name_servers;
        Self {
            cluster,
            queues: cluster.queues(topic),
            concurrent: start(Order::Concurrent, first),
            orderly: start(Order::Orderly, second),
            recoveries: BTreeMap::new(),
        }
    }

    /// Waits until both groups have handled, in every queue, a message that is not stored yet.
    /// What they fetched before the fault proves nothing.
    fn recover_from(&mut self, fault: &'static str) {
        let began = Instant::now();
        let end_of = |queue| (queue, self.cluster.end_offset(queue));
        for (queue, end) in self.queues.iter().map(end_of).collect::<Vec<_>>() {
            for (fleet, _) in [&self.concurrent, &self.orderly] {
                let what = format!("{queue:?} to be read after {fault}");
                wait_until(&what, PATIENCE, || fleet.journal.has_reached(queue, end));
            }
        }
        let times = self.recoveries.entry(fault).or_default();
        times.push(began.elapsed());
    }

    /// An orderly member's locks would outlast the test: `restarts` kills those.
    fn replace_a_concurrent_member(&mut self) {
        let (fleet, members) = &mut self.concurrent;
        members.swap(0, 1);
        members[0].kill();
        members[0] = fleet.start_member();
    }

    fn finish(self, sent: &Sent) {
        let mut figures = vec![format!(
            "{} sent, {} of them again",
            sent.count, sent.resent
        )];
        for (name, (fleet, members)) in [("concurrent", self.concurrent), ("orderly", self.orderly)]
        {
            let tally = fleet.finish(sent, &members);
            let (lost, repeated) = (tally.lost, tally.repeated);
            figures.push(format!("{name}: {lost} lost, {repeated} repeated"));
        }
        let describe = |(fault, times)| format!("caught up after {fault}: {}", spread(times));
        figures.extend(self.recoveries.into_iter().map(describe));
        publish(self.cluster, &figures);
    }
}

fn break_a_reply(proxies: &[&Proxy], set_trap: fn(&Proxy, usize)) {
    for proxy in proxies {
        let broken = proxy.broken_frames();
        set_trap(proxy, PULL_REPLY_BYTES);
        wait_until("a reply to be broken", PATIENCE, || {
            proxy.broken_frames() > broken
        });
    }
}

#[test]
fn broken_and_silent_connections_lose_nothing() {
    let cluster = Cluster::shared();
    let topic = cluster.topic("chaos", 3);
    let load = start_load(cluster, &topic);
    let routes = [cluster.proxied(), cluster.proxied()];
    let name_servers = routes.each_ref().map(|route| route.name_server());
    let mut groups = Groups::start(cluster, &topic, name_servers);
    let proxies_of = |broker| routes.each_ref().map(|route| route.broker(broker));

    for round in 0..if full_run() { 6 } else { 1 } {
        let proxies = proxies_of(["broker-a", "broker-b"][round % 2]);
        break_a_reply(&proxies, Proxy::cut_mid_frame);
        groups.recover_from("a cut in mid-frame");

        proxies.into_iter().for_each(Proxy::cut);
        groups.recover_from("a cut of every connection");

        groups.replace_a_concurrent_member();
        groups.recover_from("kill -9 of a member");
    }

    // The connection stays silent until the members have got round it by themselves.
    let proxies = proxies_of("broker-a");
    break_a_reply(&proxies, Proxy::stall_mid_frame);
    groups.recover_from("a stall in mid-frame");
    proxies.into_iter().for_each(Proxy::resume);

    if full_run() {
        let proxies = proxies_of("broker-b");
        proxies.into_iter().for_each(Proxy::stall_open_connections);
        groups.recover_from("a stall of every connection");
        // What was held back, old commits included, now reaches the broker.
        proxies.into_iter().for_each(Proxy::resume);
        groups.recover_from("the end of that stall");
    }
    groups.finish(&load.finish());
}

#[test]
fn killed_and_moved_servers_lose_nothing_and_order_holds() {
    let cluster = Cluster::builder().name_servers(2).start();
    let topic = cluster.topic("chaos", 6);
    let load = start_load(&cluster, &topic);
    let route = cluster.proxied();
    let doomed = cluster.address("namesrv-2");
    let name_servers = [route.name_server(), cluster.address("namesrv").to_string()];
    let name_servers = name_servers.map(|survivor| format!("{doomed};{survivor}"));
    // Members begin with the name server that is about to die.
    let mut groups = Groups::start(&cluster, &topic, name_servers);
    cluster.kill("namesrv-2");

    for _ in 0..if full_run() { 10 } else { 1 } {
        cluster.kill("broker-a");
        cluster.start("broker-a");
        groups.recover_from("kill -9 of the broker");
    }

    // For the concurrent group the old address goes silent, and for the orderly one it refuses.
    let old_address = route.broker("broker-a");
    wait_until("the surviving name server's route", PATIENCE, || {
        old_address.accepted_connections() > 0
    });
    old_address.stall();
    cluster.kill("broker-a");
    groups.replace_a_concurrent_member();
    cluster.start_on_new_port("broker-a");
    groups.recover_from("a move of the broker");
    groups.concurrent.1[0].wait_for_more(30);

    cluster.kill("namesrv");
    groups.concurrent.1[1].kill();
    groups.recover_from("kill -9 of a member, with every name server dead");
    groups.concurrent.1[1] = groups.concurrent.0.start_member();
    cluster.start("namesrv");
    groups.concurrent.1[1].wait_for_more(30);

    groups.finish(&load.finish());
}
