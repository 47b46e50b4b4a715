//! How many requests steady traffic costs the servers, beside Java's client on the same topic.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use ringpull::{Message, Outcome};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{
    JavaConsumer, PATIENCE, ProxiedRoute, Proxy, numbered_body, sequence_of, wait_until,
};

use crate::fleet::publish;
use crate::rig::{BODY_BYTES, Rig, long_or_short, stop};

/// Java's longest period, that of its routes and heartbeats. A window holds a whole number of them.
const JAVA_PERIOD: Duration = Duration::from_secs(30);
/// How often we ask for the topic's route, and for the retry topic's. The first is how a broker that
/// has moved is found within 5 s. That bound comes first, so Java's count is no limit here.
const ROUTE_PERIODS: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(30)];

/// Requests by code.
#[derive(Debug)]
struct Counts(BTreeMap<i32, u64>);

impl Counts {
    fn of<'a>(proxies: impl IntoIterator<Item = &'a Proxy>) -> Self {
        let mut counts = BTreeMap::new();
        for (code, count) in proxies.into_iter().flat_map(Proxy::all_requests) {
            *counts.entry(code).or_default() += count;
        }
        Self(counts)
    }

    fn since(&self, earlier: &Self) -> Self {
        let counts = self.0.iter();
        let more = counts.map(|(code, count)| (*code, count - earlier.0.get(code).unwrap_or(&0)));
        Self(more.filter(|(_, count)| *count > 0).collect())
    }

    fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

/// The requests to brokers and to name servers, of each client.
fn count(routes: &[ProxiedRoute; 2]) -> [[Counts; 2]; 2] {
    [
        routes.each_ref().map(|it| Counts::of(it.brokers())),
        routes
            .each_ref()
            .map(|it| Counts::of([it.name_server_proxy()])),
    ]
}

/// Sends messages one by one for `duration`, numbered from `first`. Returns the next number.
fn send_steadily(rig: &Rig<'_>, first: u64, rate: u32, duration: Duration) -> u64 {
    let mut producer = rig.producer();
    let (began, mut next) = (Instant::now(), first);
    while began.elapsed() < duration {
        producer.send(&numbered_body(next, BODY_BYTES));
        next += 1;
        let due = Duration::from_secs(next - first) / rate;
        thread::sleep(due.saturating_sub(began.elapsed()));
    }
    producer.flush();
    next
}

/// Asks about all queues at once. One by one, 256 of them take many seconds on a busy machine.
#[track_caller]
fn wait_until_committed(groups: [&Rig<'_>; 2], count: u64) {
    for rig in groups {
        let fields = [("consumerGroup", &*rig.group), ("topic", &rig.topic)];
        wait_until(
            &format!("{} to commit {count}", rig.group),
            PATIENCE,
            || {
                let reply = rig
                    .cluster
                    .request("broker-a", request::CONSUME_STATS, &fields, &[]);
                // The body has objects as keys, which no JSON parser takes.
                let body = String::from_utf8(reply.body).unwrap();
                let offsets = body.split(r#""consumerOffset":"#).skip(1);
                let offsets =
                    offsets.map(|rest| rest.split([',', '}']).next().unwrap().parse::<u64>());
                offsets.map(Result::unwrap).sum::<u64>() == count
            },
        );
    }
}

#[track_caller]
fn compare_with_java(rate: u32, queues: u32) {
    let rig = Rig::on_one_broker("requests", queues);
    let (cluster, javas) = (rig.cluster, rig.another_group());
    let routes = [cluster.proxied(), cluster.proxied()];
    let options = ["--name-server", &routes[1].name_server(), "--quiet"];
    let java = JavaConsumer::start(cluster, &javas.group, &rig.topic, &options);
    let ledger = rig.seen.ledger.clone();
    let consumer =
        rig.impatient_via(&routes[0].name_server())
            .start(move |message: &Message<'_>| {
                ledger.record(sequence_of(message.body()));
                Outcome::Ack
            });
    // Counting begins once both read every queue, and their starts are over.
    let mut producer = rig.producer();
    for sequence in 0..queues.into() {
        producer.send(&numbered_body(sequence, BODY_BYTES));
    }
    producer.flush();
    wait_until_committed([&rig, &javas], queues.into());
    let first = send_steadily(&rig, queues.into(), rate, Duration::from_secs(2));

    let (began, before) = (Instant::now(), count(&routes));
    let end = send_steadily(&rig, first, rate, JAVA_PERIOD * long_or_short(2, 1));
    let (after, elapsed) = (count(&routes), began.elapsed());
    wait_until_committed([&rig, &javas], end);
    stop(consumer.unwrap());
    rig.seen.ledger.assert_exactly_once(0..end);
    java.stop();

    let [brokers, name_servers] = [0, 1]
        .map(|servers| [0, 1].map(|client| after[servers][client].since(&before[servers][client])));
    let compare = |servers: &str, [ours, javas]: &[Counts; 2]| {
        let ratio = ours.total() as f64 / javas.total() as f64;
        let (ours, javas) = (&ours.0, &javas.0);
        format!(
            "to {servers}: {ratio:.2} times Java's requests; by code {ours:?}, and Java {javas:?}"
        )
    };
    let lines = [
        format!("{} messages in {elapsed:.1?}", end - first),
        compare("brokers", &brokers),
        compare("name servers", &name_servers),
    ];
    publish(cluster, &lines);
    // The busier the machine, the later Java pulls again and the more each pull brings. That is a
    // speed, which the benchmark shows. So Java is counted with at least a pull for each message.
    let spared = (end - first).saturating_sub(brokers[1].0[&request::PULL]);
    let [ours, javas] = brokers.map(|counts| counts.total());
    assert!(ours > 0 && 2 * ours <= 3 * (javas + spared), "{lines:#?}");
    let rounds = ROUTE_PERIODS.map(|period| elapsed.div_duration_f64(period).ceil() as u64);
    assert!(
        (1..=rounds.iter().sum()).contains(&name_servers[0].total()),
        "{lines:#?}"
    );
}

#[test]
fn only_full_one_a_second_over_16_queues() {
    compare_with_java(1, 16);
}

#[test]
fn one_a_second_over_256_queues() {
    compare_with_java(1, 256);
}

#[test]
fn a_hundred_a_second_over_16_queues() {
    compare_with_java(100, 16);
}

#[test]
fn only_full_a_hundred_a_second_over_256_queues() {
    compare_with_java(100, 256);
}

#[test]
fn only_full_5000_a_second_over_16_queues() {
    compare_with_java(5000, 16);
}

#[test]
fn only_full_5000_a_second_over_256_queues() {
    compare_with_java(5000, 256);
}
