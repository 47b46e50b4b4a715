//! Members behind Apache's proxy, at its default settings. Its subcommands are in `on_call`.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use ringpull::admin::{Access, Admin};
use ringpull::{Builder, Consumer, Credentials, Error, Order, Outcome, StartFrom, Tls};
use ringpull_core::unstable::wire::code::{request, response};
use ringpull_tests::{Cluster, PATIENCE, Payload, numbered_body, unique_name, wait_until};

use crate::log;
use crate::rig::{
    BATCH_QUEUE, BEFORE_EXPIRY, Rig, admin, fail_once, long_or_short, moment, numbered,
    side_by_side, stop, wait_until_degraded, wait_until_ready,
};

pub(crate) const SECRET: &str = "proxy-secret";

/// Two brokers behind a proxy, with ACL, and with TLS for those who want it. It ends with the process.
pub(crate) fn behind_proxy() -> &'static Cluster {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
        let cluster = Cluster::builder().brokers(2).apache_proxy().acl();
        let cluster = cluster.tls(ringpull_tests::Tls::Permissive).start();
        // A JVM's first handshake can take longer than a client waits.
        let access = Access::new(&cluster.name_server()).unwrap();
        let access = access
            .with_tls(trusting(&cluster))
            .with_credentials(admin());
        wait_until("a handshake", PATIENCE, || {
            Admin::new(&access).cluster().is_ok()
        });
        cluster
    });
    &CLUSTER
}

fn trusting(cluster: &Cluster) -> Tls {
    Tls::with_ca_pem(&fs::read(cluster.tls_file("ca.pem")).unwrap()).unwrap()
}

pub(crate) fn member(rig: &Rig<'_>) -> Builder {
    rig.builder().credentials(admin())
}

/// The proxy's list, with an entry for each connection that beats.
fn listed(rig: &Rig<'_>) -> Vec<String> {
    let fields = [("consumerGroup", &*rig.group)];
    let reply = (rig.cluster).request("proxy", request::MEMBERS, &fields, &[]);
    match reply.code {
        response::SUCCESS => serde_json::from_value(reply.json()["consumerIdList"].take()).unwrap(),
        _ => Vec::new(),
    }
}

#[test]
fn every_order_and_broadcasting_read_two_brokers_and_are_listed_once() {
    let first = Rig::on(behind_proxy(), "proxied", 2);
    first.send(0..400);
    let orders = [
        Order::Concurrent,
        Order::Serial,
        Order::Orderly,
        Order::PerKey,
    ];
    side_by_side(orders, |order| {
        let rig = first.another_group();
        let consumer = rig.seen.start(member(&rig).order(order));
        rig.seen.wait_for(0..400);
        assert_eq!(listed(&rig), [consumer.client_id()]);
        assert_eq!(rig.cluster.members(&rig.group), [""; 0]);
        rig.finish(consumer, 0..400);
        wait_until("it to leave", BEFORE_EXPIRY, || listed(&rig).is_empty());
    });
    let dir = tempfile::tempdir().unwrap();
    let consumer = (first.seen).start(member(&first).broadcast().offset_dir(dir.path()));
    first.seen.wait_for(0..400);
    stop(consumer);
    first.seen.ledger.assert_exactly_once(0..400);
}

#[test]
fn a_new_group_stores_its_start_on_brokers_that_do_not_know_it() {
    let first = Rig::on(behind_proxy(), "newcomer", 2);
    first.send(0..40);
    // The proxy itself creates a group on one broker, picked at random.
    side_by_side(0..4, |_| {
        let rig = first.another_group();
        let consumer = rig.seen.start(member(&rig).start_from(StartFrom::Last));
        let ends = rig.cluster.end_offsets(&rig.topic);
        assert_eq!(rig.cluster.stored_offsets(&rig.group, &rig.topic), ends);
        stop(consumer);
        assert_eq!(rig.seen.numbers(), [0; 0]);
    });
}

/// With the request time-out of a minute, a reply that was dropped unnoticed would log a failure.
#[test]
fn backlogs_of_any_size_arrive_although_the_proxy_drops_what_queues_up() {
    for (size, count) in [(128, 8000), (1024, 4000), (64 << 10, 160)] {
        let count = count * long_or_short(10, 1);
        let rig = Rig::on(behind_proxy(), "backlog", 4);
        let (queues, numbers) = (rig.cluster.queues(&rig.topic), Vec::from_iter(0..count));
        for (batch, queue) in numbers.chunks(20).zip(queues.iter().cycle()) {
            let bodies = batch
                .iter()
                .map(|&it| Payload::new(numbered_body(it, size)));
            rig.cluster.send_batch(queue, 0, &Vec::from_iter(bodies));
        }
        let consumer = rig.seen.start(member(&rig));
        rig.finish(consumer, 0..count);
        assert_eq!(log::lines_with(&["WARN", &rig.topic]), [""; 0]);
    }
}

#[test]
fn queues_move_without_notices_beside_java_and_among_our_members_none_is_repeated() {
    let rig = Rig::on(behind_proxy(), "shared", 4);
    let settle = |ours: &[&Consumer]| {
        rig.wait_for_one_owner_each(|| ours.iter().map(|it| rig.held_by(it)).collect());
        rig.seen.wait_for_more(20);
    };
    let (first, load) = (rig.seen.start(member(&rig)), rig.load());
    let second = rig.seen.start(member(&rig));
    settle(&[&first, &second]);
    stop(first);
    settle(&[&second]);
    let sent = load.finish();
    rig.seen.wait_for(sent.clone());
    rig.wait_until_committed();
    rig.seen.ledger.assert_exactly_once(sent.clone());

    let java = rig.java_member(&[]);
    let shares =
        rig.wait_for_one_owner_each(|| vec![rig.held_by(&second), java.assigned(&rig.topic)]);
    assert_eq!((shares[0].len(), listed(&rig).len()), (4, 2));
    rig.send(sent.end..sent.end + 80);
    rig.seen.wait_for(0..sent.end + 80);
    assert!(!java.stop().is_empty());
    stop(second);
}

#[test]
fn the_least_rights_suffice_over_tls_for_a_start_a_retry_and_a_dead_letter() {
    let (rig, key) = (
        Rig::on(behind_proxy(), "least", 1),
        unique_name("subscriber"),
    );
    let rights = ["--topic", &rig.topic, "--group", &rig.group, "--no-get"];
    (rig.cluster).run(&[&["account", &key, SECRET][..], &rights].concat());
    rig.send(100..104);
    let builder = rig.builder().credentials(Credentials::new(key, SECRET));
    let builder = builder
        .tls(trusting(rig.cluster))
        .start_from(StartFrom::Last);
    let consumer = rig
        .seen
        .start_with(builder, |number, message| match number {
            4 => Outcome::DeadLetter,
            _ => fail_once(number, message),
        });
    rig.send(0..5);
    rig.wait_until_stored(&rig.dead_letter_topic(), 1);
    rig.finish(consumer, 0..4);
    assert_eq!(rig.seen.attempts(0), [0, 1]);
}

#[test]
fn each_refusal_has_its_own_error() {
    let [rig, closed] = ["open", "closed"].map(|stem| Rig::on(behind_proxy(), stem, 1));
    let key = unique_name("reader");
    (rig.cluster).create_account(&key, SECRET, &[&rig.topic], &[&rig.group]);
    let reader = || Credentials::new(&key, SECRET);
    let refusal = |builder: Builder| builder.start(|_| Outcome::Ack).unwrap_err();

    for builder in [
        rig.builder(),
        (rig.builder()).credentials(Credentials::new("unknown-key", SECRET)),
        (rig.builder()).credentials(Credentials::new(&key, "wrong-secret")),
    ] {
        let error = refusal(builder);
        assert!(matches!(error, Error::CredentialsRefused(_)), "{error}");
    }
    let error = refusal(
        closed
            .member()
            .subscribe(&rig.topic, "*")
            .credentials(reader()),
    );
    assert!(matches!(error, Error::GroupRefused { .. }), "{error}");
    let error = refusal(
        rig.builder()
            .subscribe(&closed.topic, "*")
            .credentials(reader()),
    );
    assert!(
        matches!(&error, Error::TopicRefused { topic, .. } if *topic == closed.topic),
        "{error}"
    );

    (rig.cluster).create_group(&closed.group, &["consumeEnable=false"]);
    let error = refusal(member(&closed));
    assert!(matches!(error, Error::GroupRefused { .. }), "{error}");
}

#[test]
fn filters_select_and_sql_that_does_not_parse_is_refused() {
    let rig = Rig::on(behind_proxy(), "filtered", 1);
    for number in 0..20 {
        let message = numbered(number).with("n", &number.to_string());
        rig.cluster.send(&rig.first_queue(), 0, &message);
    }
    let sql = |condition| {
        rig.member()
            .credentials(admin())
            .subscribe_sql(&rig.topic, condition)
    };
    let error = sql("n <").start(|_| Outcome::Ack).unwrap_err();
    assert!(error.to_string().contains("n <"), "{error}");
    rig.finish(rig.seen.start(sql("n < 5")), 0..5);

    // A proxy does not say that this topic holds batches, which a broker would judge by their outer tag.
    let rig = Rig::with_attributes(rig.cluster, "batched", BATCH_QUEUE);
    let tagged = |number| numbered(number).with("TAGS", if number < 3 { "paid" } else { "open" });
    (rig.cluster).send_batch(&rig.first_queue(), 0, &Vec::from_iter((0..6).map(tagged)));
    let paid = rig
        .member()
        .credentials(admin())
        .subscribe(&rig.topic, "paid");
    rig.finish(rig.seen.start(paid), 0..3);
}

#[test]
fn an_operators_reset_reaches_a_member() {
    let rig = Rig::on(behind_proxy(), "rewound", 1);
    let before = moment();
    rig.send(0..10);
    let consumer = rig.seen.start(member(&rig));
    rig.wait_until_committed();
    rig.cluster.reset_offsets(&rig.group, &rig.topic, before);
    wait_until("each message again", PATIENCE, || {
        (0..10).all(|number| rig.seen.ledger.deliveries_of(number) == 2)
    });
    stop(consumer);
}

#[test]
fn a_broker_that_is_away_is_named_by_the_proxys_stray_errors_and_nothing_is_repeated() {
    let cluster = Cluster::builder().apache_proxy().start();
    let rig = Rig::on(&cluster, "strays", 2);
    rig.send(0..20);
    let builder = rig.impatient_via(&cluster.name_server());
    let consumer = rig
        .seen
        .start(builder.request_timeout(Duration::from_secs(10)));
    rig.wait_until_committed();

    cluster.stop("broker-a");
    log::wait_for_line(&[&rig.topic, "the proxy gets no answer from the broker"]);
    wait_until_degraded(&consumer, &rig.topic);
    cluster.start("broker-a");
    wait_until_ready(&consumer);
    rig.send_batches(&rig.first_queue(), 20..40);
    rig.seen.wait_for(0..40);

    // The member joins again, since a proxy keeps its list in memory.
    cluster.kill("proxy");
    cluster.start("proxy");
    rig.send_batches(&rig.first_queue(), 40..60);
    wait_until("the member list", PATIENCE, || listed(&rig).len() == 1);
    rig.finish(consumer, 0..60);
}

#[test]
fn a_member_moves_to_the_second_proxy_when_the_first_dies_only_full() {
    let cluster = Cluster::builder().apache_proxy().apache_proxy().start();
    let rig = Rig::on(&cluster, "spare", 2);
    rig.send(0..20);
    let consumer = rig.seen.start(rig.impatient_via(&cluster.name_server()));
    rig.wait_until_committed();
    cluster.kill("proxy");
    for (queue, first) in cluster.queues(&rig.topic).iter().zip([20, 30]) {
        rig.send_batches(queue, first..first + 10);
    }
    rig.finish(consumer, 0..40);
}
