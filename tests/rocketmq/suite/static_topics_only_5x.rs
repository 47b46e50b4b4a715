//! Static topics, whose logical queues move between brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use ringpull::{Consumer, NewMessage, Order, Outcome, StartFrom};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{Cluster, PATIENCE, Queue, numbered_body, wait_for, wait_until};
use serde_json::Value;

use crate::rig::{BODY_BYTES, Rig, fail_once, moment, numbered, stop};
use crate::tools::{finish as run, objects, ringpull};

const QUEUES: u32 = 4;
const LOGICAL: &str = "__syslo__global__";

/// A static topic with two logical queues on each broker of the shared cluster.
fn static_topic(stem: &str) -> Rig<'static> {
    let rig = Rig::without_topic(Cluster::shared(), stem);
    let options = ["-qn", "4", "-b", "broker-a,broker-b"];
    change_mapping(&rig, "updateStaticTopic", &options, |leaders| {
        leaders.iter().any(|it| it.broker == "broker-b")
    });
    rig
}

/// Runs an mqadmin command on the topic, and waits until the route has leaders that `is_final` accepts.
#[track_caller]
fn change_mapping(
    rig: &Rig<'_>,
    command: &str,
    options: &[&str],
    is_final: impl Fn(&[Queue]) -> bool,
) {
    let arguments = [&[command, "-t", &rig.topic], options].concat();
    let shown = rig.cluster.mqadmin(&arguments);
    assert!(!shown.contains("Exception"), "{shown}");
    // Other tests create topics meanwhile, so the name server may have ignored the mapping.
    wait_until("the new mapping", PATIENCE, || {
        let has_arrived = leaders(rig).is_some_and(|leaders| is_final(&leaders));
        if !has_arrived {
            rig.cluster.register_topics();
        }
        has_arrived
    });
}

/// Each logical queue with its leader, if the route names one for each.
fn leaders(rig: &Rig<'_>) -> Option<Vec<Queue>> {
    let fields = [("topic", &*rig.topic)];
    let reply = rig.cluster.request("namesrv", request::ROUTE, &fields, &[]);
    let route = (reply.code == 0).then(|| reply.json())?;
    let mut leaders = Vec::new();
    for (broker, claim) in route["topicQueueMappingByBroker"].as_object()? {
        leaders.extend(claim["currIdMap"].as_object()?.keys().map(|id| Queue {
            topic: rig.topic.clone(),
            broker: broker.clone(),
            queue_id: id.parse().unwrap(),
        }));
    }
    leaders.sort_by_key(|queue| queue.queue_id);
    let is_whole = leaders.iter().map(|it| it.queue_id).eq(0..QUEUES);
    is_whole.then_some(leaders)
}

/// Moves every queue to one broker.
#[track_caller]
fn move_to(rig: &Rig<'_>, broker: &str) {
    change_mapping(rig, "remappingStaticTopic", &["-b", broker], |leaders| {
        leaders.iter().all(|it| it.broker == broker)
    });
}

/// Sends number `n` to the logical queue `n % 4`, and waits until all can be pulled.
#[track_caller]
fn send(rig: &Rig<'_>, numbers: Range<u64>) {
    for queue in wait_for("the mapping", PATIENCE, || leaders(rig)) {
        let ours =
            (numbers.clone()).filter(|it| it % u64::from(QUEUES) == u64::from(queue.queue_id));
        let messages = Vec::from_iter(ours.map(numbered));
        let end = rig.cluster.end_offset(&queue) + messages.len() as u64;
        (messages.iter()).for_each(|message| rig.cluster.send(&queue, 0, message));
        wait_until("the index", PATIENCE, || {
            rig.cluster.end_offset(&queue) >= end
        });
    }
}

#[track_caller]
fn wait_until_committed(rig: &Rig<'_>) {
    for queue in wait_for("the mapping", PATIENCE, || leaders(rig)) {
        wait_until(&format!("the commit of {queue:?}"), PATIENCE, || {
            rig.cluster.stored_offset(&rig.group, &queue) == Some(rig.cluster.end_offset(&queue))
        });
    }
}

#[track_caller]
fn finish(rig: &Rig<'_>, consumer: Consumer, sent: Range<u64>) {
    rig.seen.wait_for(sent.clone());
    wait_until_committed(rig);
    stop(consumer);
    rig.seen.ledger.assert_exactly_once(sent);
}

#[test]
fn running_and_later_members_read_all_of_it_across_two_moves() {
    let rig = static_topic("moved");
    let ordered = rig.another_group();
    let consumer = rig
        .seen
        .start_with(rig.builder(), |number, message| match number % 50 {
            0 => fail_once(number, message),
            _ => Outcome::Ack,
        });
    let in_order = ordered.seen.start(ordered.builder().order(Order::Orderly));
    send(&rig, 0..400);
    move_to(&rig, "broker-a");
    let between = moment();
    send(&rig, 400..800);
    move_to(&rig, "broker-b");
    send(&rig, 800..1200);
    finish(&rig, consumer, 0..1200);
    finish(&ordered, in_order, 0..1200);

    let mut last_in = BTreeMap::new();
    for call in ordered.seen.calls() {
        let (id, place) = (call.queue.queue_id, (call.sequence, call.message.offset));
        assert_eq!(
            (&*call.queue.broker, u64::from(id)),
            (LOGICAL, call.sequence % 4)
        );
        let former = last_in.insert(id, place);
        assert!(former.is_none_or(|it| it.0 < place.0 && it.1 < place.1));
    }

    // These get the older messages from former hosts, through the leader. Retries come from there too.
    let late = rig.another_group();
    let consumer = late
        .seen
        .start_with(late.builder(), |number, message| match number {
            1..5 => fail_once(number, message),
            5 => Outcome::DeadLetter,
            _ => Outcome::Ack,
        });
    late.seen.wait_for(0..5);
    late.seen.wait_for(6..1200);
    assert_eq!(late.dead_letters(1), [5]);
    wait_until_committed(&late);
    stop(consumer);

    let timed = rig.another_group();
    let builder = timed
        .builder()
        .start_from(StartFrom::Timestamp(between as i64));
    finish(&timed, timed.seen.start(builder), 400..1200);

    let last = rig.another_group();
    let consumer = last.seen.start(last.builder().start_from(StartFrom::Last));
    send(&rig, 1200..1240);
    finish(&last, consumer, 1200..1240);
}

#[test]
fn it_is_shared_with_java_before_and_after_a_move() {
    let rig = static_topic("shared");
    let java = rig.java_member(&[]);
    let consumer = rig.seen.start(rig.builder());
    let shares = || [rig.held_by(&consumer), java.assigned(&rig.topic)];
    let before = wait_for("two queues each", PATIENCE, || {
        Some(shares()).filter(|shares| shares.iter().all(|share| share.len() == 2))
    });
    let mut all = before.concat();
    all.sort();
    let names = Vec::from_iter(all.iter().map(|it| (&*it.broker, it.queue_id)));
    assert_eq!(names, [0, 1, 2, 3].map(|id| (LOGICAL, id)));

    send(&rig, 0..400);
    rig.seen.wait_for(0..400);
    move_to(&rig, "broker-b");
    send(&rig, 400..800);
    rig.seen.wait_for(0..800);
    assert_eq!(shares(), before);
    rig.seen.ledger.assert_exactly_once(0..800);

    // Java's offsets hold for us, in the queues that it leaves.
    java.stop();
    send(&rig, 800..1000);
    finish(&rig, consumer, 0..1000);
}

#[test]
fn an_operator_s_reset_is_obeyed() {
    let rig = static_topic("rewound");
    let consumer = rig.seen.start(rig.builder());
    send(&rig, 0..40);
    let between = moment();
    send(&rig, 40..80);
    rig.seen.wait_for(0..80);
    wait_until_committed(&rig);
    rig.cluster.reset_offsets(&rig.group, &rig.topic, between);
    rig.seen.wait_for_calls(120);
    wait_until_committed(&rig);
    stop(consumer);
    assert!((0..40).all(|number| rig.seen.ledger.deliveries_of(number) == 1));
    assert!((40..80).all(|number| rig.seen.ledger.deliveries_of(number) >= 2));
}

#[test]
fn a_producer_picks_javas_logical_queues_and_follows_them_when_they_move() {
    const KEYS: u64 = 20;
    let rig = static_topic("sent-to");
    let options = ["--sharding-keys", "20", "--by-hash", "--receipts"];
    let javas = rig.send_from_java(0..KEYS, &options).receipts;
    // It learns of the move from the former leader's refusal, and not from a refresh.
    let builder = rig
        .member()
        .producer()
        .route_refresh(Duration::from_secs(3600));
    let builder = builder.request_timeout(PATIENCE).send_timeout(PATIENCE);
    let producer = builder.start().unwrap();
    let mut ends = BTreeMap::new();
    for numbers in [KEYS..300, 300..600] {
        if numbers.start > KEYS {
            move_to(&rig, "broker-b");
        }
        let pending = Vec::from_iter(numbers.clone().map(|sequence| {
            let message = NewMessage::new(&rig.topic, numbered_body(sequence, BODY_BYTES));
            let message = message.sharding_key(format!("key-{}", sequence % KEYS));
            producer.enqueue_blocking(message).unwrap()
        }));
        for (sequence, receipt) in numbers.zip(pending) {
            let (receipt, java) = (receipt.wait().unwrap(), &javas[(sequence % KEYS) as usize]);
            let queue = receipt.queue();
            assert_eq!((queue.broker(), queue.id()), (LOGICAL, java.queue_id));
            let offset = receipt.offset().unwrap();
            assert!(ends.insert(queue.id(), offset) < Some(offset));
        }
    }
    let queues = producer.queues_blocking(&rig.topic).unwrap();
    assert!(queues.iter().map(|it| it.id()).eq(0..QUEUES));
    let last = NewMessage::new(&rig.topic, numbered_body(600, BODY_BYTES)).queue(&queues[3]);
    assert_eq!(
        producer.send_blocking(last).unwrap().offset(),
        Some(ends[&3] + 1)
    );
    finish(&rig, rig.seen.start(rig.builder()), 0..601);
}

#[test]
fn the_command_shows_logical_queues_and_counts_no_gap() {
    let rig = static_topic("shown");
    let command = |line: &str| {
        let line = line.replace("$G", &rig.group).replace("$T", &rig.topic);
        ringpull(rig.cluster, &line)
    };
    let lag = || {
        let rows = objects(&mut command("lag -g $G -t $T"));
        let has_age = |row: &Value| row["age_ms"].is_u64() == (row["lag"] != 0);
        assert!(
            rows.iter()
                .all(|row| row["broker"] == LOGICAL && has_age(row)),
            "{rows:?}"
        );
        Vec::from_iter(rows.iter().map(|row| row["lag"].as_u64().unwrap()))
    };
    send(&rig, 0..40);
    finish(&rig, rig.seen.start(rig.builder()), 0..40);
    send(&rig, 40..42);
    move_to(&rig, "broker-a");
    send(&rig, 42..80);
    assert_eq!(lag(), [10; 4]);

    let place = |row: &Value| (row["queue_id"].as_u64(), row["offset"].as_u64());
    let tailed = objects(&mut command("tail -t $T --from first"));
    let later = rig.another_group();
    finish(&later, later.seen.start(later.builder()), 0..80);
    let consumed = later.seen.calls().into_iter();
    let consumed = consumed.map(|it| (Some(it.queue.queue_id.into()), Some(it.message.offset)));
    assert_eq!(tailed.len(), 80);
    assert_eq!(
        BTreeSet::from_iter(tailed.iter().map(place)),
        consumed.collect()
    );

    let consumer = rig.seen.start(rig.builder());
    wait_until_committed(&rig);
    let (code, doctor) = run(&mut command("doctor -g $G -t $T"), "");
    let report = doctor.stdout_lines().join("\n");
    let is_sound = report.contains("is static") && report.contains("6 queues has one owner");
    assert!(code == Some(0) && is_sound, "{report}");
    stop(consumer);

    send(&rig, 80..100);
    assert_eq!(lag(), [5; 4]);
    let (code, reset) = run(
        &mut command("offsets reset -g $G -t $T --to last --yes"),
        "",
    );
    assert_eq!((code, lag()), (Some(0), vec![0; 4]), "{}", reset.stderr());

    let idle = "consume -g idle-$G -t $T --from first --idle-exit 1";
    assert_eq!(objects(&mut command(idle)).len(), 100);
}
