//! POP, on both of the broker's services.
//!
//! A broker answers any acknowledgement with success. So a test that claims one has worked waits until an
//! unacknowledged message of the same age has come back.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use ringpull::{Builder, Consumer, Credentials, Outcome, StartFrom};
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{
    Child, Cluster, ClusterBuilder, PATIENCE, Payload, Queue, Signal, log, unique_name, wait_until,
};
use serde_json::json;

use crate::recorder::Recorder;
use crate::rig::{READ_WRITE, Rig, long_or_short, moment, numbered, secured, side_by_side, stop};
use crate::tools::{lines, ringpull};

const SET_MODE: i32 = 401;
/// Long enough for a busy machine to renew in time.
const INVISIBLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
enum Service {
    Classic,
    Kv,
}

impl Service {
    fn cluster(self) -> &'static Cluster {
        static KV: LazyLock<Cluster> = LazyLock::new(|| {
            let cluster = with_kv_service().start();
            warm_up(&cluster);
            cluster
        });
        match self {
            Self::Classic => Cluster::shared(),
            Self::Kv => &KV,
        }
    }

    /// A topic on one broker, and a group that is set to POP on it.
    fn rig(self, stem: &str, queues: u32) -> Rig<'static> {
        let rig = Rig::without_topic(self.cluster(), stem);
        rig.configure_topic("broker-a", queues, READ_WRITE);
        set_mode(&rig, "POP");
        rig
    }
}

fn with_kv_service() -> ClusterBuilder {
    let builder = Cluster::builder().set("popConsumerKVServiceInit", "true");
    builder.set("popConsumerKVServiceEnable", "true")
}

/// On a busy machine a new broker's first pop can outlast a short invisible time. Its acknowledgement is
/// then too late, and the KV service never brings back what it recorded over 3 s after its expiry.
fn warm_up(cluster: &Cluster) {
    let rig = Rig::on(cluster, "pop-warm-up", 1);
    set_mode(&rig, "POP");
    rig.send_batches(&rig.first_queue(), 0..2);
    let consumer = rig.seen.start(rig.builder());
    rig.seen.wait_for(0..2);
    stop(consumer);
}

/// One case on one service.
struct Case(&'static str, Service, fn(Service));

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {:?}", self.0, self.1)
    }
}

/// Runs the cases side by side, since they mostly wait for invisible times.
macro_rules! on_both_services {
    ($($case:ident),+) => {
        let cases = [Service::Classic, Service::Kv].map(|it| [$(Case(stringify!($case), it, $case)),+]);
        side_by_side(cases.into_iter().flatten(), |Case(_, service, run)| run(service));
    };
}

fn set_mode(rig: &Rig<'_>, mode: &str) {
    let body = json!({"topic": rig.topic, "consumerGroup": rig.group, "mode": mode, "popShareQueueNum": 0});
    let body = body.to_string();
    (rig.cluster
        .request("broker-a", SET_MODE, &[], body.as_bytes()))
    .success();
}

fn member(rig: &Rig<'_>) -> Builder {
    rig.builder().invisible_time(INVISIBLE)
}

/// A new account with `Sub` on the topic and the group, and without `Get`.
fn subscriber(rig: &Rig<'_>) -> Credentials {
    let (key, secret) = (unique_name("popper"), "popper-secret");
    let rights = ["--topic", &rig.topic, "--group", &rig.group, "--no-get"];
    (rig.cluster).run(&[&["account", &key, secret][..], &rights].concat());
    Credentials::new(key, secret)
}

fn retry_queue(rig: &Rig<'_>) -> Queue {
    Queue {
        topic: format!("%RETRY%{}_{}", rig.group, rig.topic),
        ..rig.first_queue()
    }
}

/// How many messages have come back. The name server hears of their topic up to 30 s late.
fn retries(rig: &Rig<'_>) -> u64 {
    rig.cluster.end_offset(&retry_queue(rig))
}

#[track_caller]
fn wait_for_retries(rig: &Rig<'_>, count: u64) {
    wait_until("messages to come back", PATIENCE, || retries(rig) >= count);
}

/// Pops up to 32 messages and acknowledges none. A busy broker may answer a pop with nothing.
fn abandon(rig: &Rig<'_>, invisible: Duration) {
    let invisible = invisible.as_millis().to_string();
    let fields = [
        ("consumerGroup", &*rig.group),
        ("topic", &rig.topic),
        ("queueId", "-1"),
        ("maxMsgNums", "32"),
        ("invisibleTime", &invisible),
        ("pollTime", "0"),
        ("bornTime", "0"),
        ("initMode", "0"),
    ];
    wait_until("a pop to take messages", PATIENCE, || {
        let reply = rig.cluster.request("broker-a", request::POP, &fields, &[]);
        reply.code == 0
    });
}

/// Waits until all that was hidden for `invisible` so far is back. The classic service works through
/// eight queues of checkpoints, so the witnesses are several.
fn wait_out(rig: &Rig<'_>, invisible: Duration) {
    let witness = Rig::without_topic(rig.cluster, "witness");
    witness.configure_topic("broker-a", 1, READ_WRITE);
    witness.send_batches(&witness.first_queue(), 0..8 * 32);
    (0..8).for_each(|_| abandon(&witness, invisible + Duration::from_secs(1)));
    wait_for_retries(&witness, 8 * 32);
}

/// Stops a member once nothing can come back any more, and asserts that each message came once.
#[track_caller]
fn finish(rig: &Rig<'_>, consumer: Consumer, count: u64, invisible: Duration) {
    rig.seen.wait_for(0..count);
    wait_out(rig, invisible);
    wait_until_caught_up(&consumer);
    stop(consumer);
    rig.seen.ledger.assert_exactly_once(0..count);
}

#[track_caller]
fn wait_until_caught_up(consumer: &Consumer) {
    wait_until("the member to be caught up", PATIENCE, || {
        let queues = consumer.stats().queues;
        let mut popped = queues.iter().filter(|it| it.is_popped).peekable();
        popped.peek().is_some() && popped.all(|it| it.lag == Some(0))
    });
}

fn fill(rig: &Rig<'_>, count: u64) {
    let queues = rig.cluster.queues(&rig.topic);
    let each = count / queues.len() as u64;
    for (index, queue) in (0..).zip(&queues) {
        rig.send_batches(queue, index * each..(index + 1) * each);
    }
}

#[test]
fn a_backlog_is_acknowledged_in_batches() {
    fn backlog(service: Service) {
        // The KV service goes at the speed at which its disk syncs.
        let count = match service {
            Service::Classic => long_or_short(500_000, 20_000),
            Service::Kv => long_or_short(500_000, 8000),
        };
        let rig = service.rig("pop-backlog", 16);
        fill(&rig, count);
        let (route, ledger) = (rig.cluster.proxied(), rig.seen.ledger.clone());
        let invisible = long_or_short(Duration::from_secs(30), 2 * INVISIBLE);
        let builder = rig
            .member_via(&route.name_server())
            .subscribe(&rig.topic, "*");
        let consumer =
            builder
                .invisible_time(invisible)
                .start(move |message: &ringpull::Message<'_>| {
                    ledger.record(ringpull_tests::sequence_of(message.body()));
                    Outcome::Ack
                });
        let (consumer, began) = (consumer.unwrap(), Instant::now());
        for step in (0..=count).step_by(2000) {
            wait_until("progress", PATIENCE, || rig.seen.ledger.distinct() >= step);
        }
        let took = began.elapsed();
        finish(&rig, consumer, count, invisible);
        assert_eq!(retries(&rig), 0);
        let requests = |code| route.broker("broker-a").requests(code);
        let acks = requests(request::BATCH_ACK) + requests(request::ACK);
        eprintln!(
            "{service:?}: {acks} acks and {} pops for {count}, in {took:?}",
            requests(request::POP)
        );
        assert!((1..=count / 100).contains(&acks), "{acks} requests");
        assert_eq!(
            rig.cluster.stored_offsets(&rig.group, &rig.topic),
            rig.cluster.end_offsets(&rig.topic)
        );
    }
    on_both_services!(backlog);
}

#[test]
fn slow_failing_and_unstarted_messages() {
    on_both_services!(slow, failing, unstarted, counted, filtered);
}

fn slow(service: Service) {
    let (rig, invisible) = (service.rig("pop-slow", 1), Duration::from_secs(6));
    rig.send(0..3);
    let consumer = rig
        .seen
        .start_with(member(&rig).invisible_time(invisible), move |_, _| {
            thread::sleep(3 * invisible);
            Outcome::Ack
        });
    finish(&rig, consumer, 3, invisible);
    assert_eq!(retries(&rig), 0);
}

fn failing(service: Service) {
    let rig = service.rig("pop-failing", 1);
    rig.send(0..2);
    let consumer = rig
        .seen
        .start_with(member(&rig).max_retries(2), |number, _| match number {
            0 => Outcome::Ack,
            _ => Outcome::RetryAtLevel(1),
        });
    rig.wait_until_stored(&rig.dead_letter_topic(), 1);
    finish(&rig, consumer, 1, INVISIBLE);
    assert_eq!(rig.seen.attempts(1), [0, 1, 2]);
    assert!(
        rig.seen
            .calls()
            .iter()
            .all(|call| call.message.topic == rig.topic)
    );
    assert_eq!(rig.dead_letters(1), [1]);
    let letters = lines(
        &mut ringpull(
            rig.cluster,
            &format!("dlq list -g {} --format json", rig.group),
        ),
        "",
    );
    assert!(
        letters[0].contains(&format!(r#""first_topic":"{}""#, rig.topic)),
        "{letters:?}"
    );
}

/// A pause and a shutdown each find messages waiting. Left alone, those would be hidden for an hour.
fn unstarted(service: Service) {
    for is_pause in [true, false] {
        let rig = service.rig("pop-unstarted", 2);
        fill(&rig, 2000);
        let (is_open, first) = (Arc::new(AtomicBool::new(false)), rig.seen.clone());
        let (may_go, ledger) = (is_open.clone(), rig.seen.ledger.clone());
        let builder = member(&rig)
            .workers(1)
            .drain_timeout(PATIENCE)
            .invisible_time(Duration::from_secs(3600));
        let consumer = first.start_with(builder, move |_, _| {
            wait_until("the test", PATIENCE, || {
                ledger.distinct() < 200 || may_go.load(Ordering::Relaxed)
            });
            Outcome::Ack
        });
        wait_until("messages to wait", PATIENCE, || {
            let in_flight = consumer
                .stats()
                .queues
                .iter()
                .map(|it| it.in_flight)
                .sum::<u64>();
            rig.seen.ledger.distinct() == 200 && in_flight > 10
        });
        let began = Instant::now();
        thread::scope(|scope| {
            let paused = if is_pause {
                consumer.pause();
                Some(consumer)
            } else {
                scope.spawn(|| stop(consumer));
                None
            };
            wait_for_retries(&rig, 10);
            eprintln!("{service:?}: handed back in {:?}", began.elapsed());
            is_open.store(true, Ordering::Relaxed);
            let second = rig.seen.start(member(&rig));
            finish(&rig, second, 2000, Duration::ZERO);
            paused.into_iter().for_each(stop);
        });
        assert!(
            rig.seen
                .calls()
                .iter()
                .all(|call| call.message.reconsume_times == 0)
        );
    }
}

fn counted(service: Service) {
    let rig = service.rig("pop-count", 2);
    for (index, queue) in rig.cluster.queues(&rig.topic).iter().enumerate() {
        let texts = (index * 500..index * 500 + 500).map(|it| Payload::new(it.to_string()));
        rig.cluster.send_batch(queue, 0, &Vec::from_iter(texts));
    }
    let consume = |options: &str| {
        let (group, topic) = (&rig.group, &rig.topic);
        // The KV service shares a disk with whatever else runs, and syncs it for each message.
        let times = "--invisible-time 3600 --drain-timeout 60";
        let line = format!("consume -g {group} -t {topic} --from first {times} {options}");
        crate::tools::objects(&mut ringpull(rig.cluster, &line))
    };
    let mut printed = consume("--count 300");
    printed.extend(consume("--count 700 --mode pop"));
    assert_eq!(consume("--idle-exit 0.2").len(), 0);
    assert!(
        printed
            .iter()
            .all(|it| it["reconsume_times"] == 0 && it["topic"] == *rig.topic)
    );
    let number = |it: &serde_json::Value| it["body"].as_str().unwrap().parse::<u64>().unwrap();
    printed
        .iter()
        .for_each(|it| rig.seen.ledger.record(number(it)));
    rig.seen.ledger.assert_exactly_once(0..1000);
}

/// The wanted messages lie far apart, and behind some that are too old.
fn filtered(service: Service) {
    let rig = service.rig("pop-filtered", 1);
    let tagged = |number, tag| numbered(number).with("TAGS", tag);
    rig.cluster
        .send_batch(&rig.first_queue(), 0, &[tagged(9000, "Aa")]);
    let start = StartFrom::Timestamp(moment() as i64);
    for number in 0..3 {
        let mut batch = Vec::from_iter((0..1700).map(|_| tagged(9001, "other")));
        batch.extend([tagged(9002, "BB"), tagged(number, "Aa")]);
        rig.cluster.send_batch(&rig.first_queue(), 0, &batch);
    }
    let consumer = rig.seen.start(
        rig.member()
            .invisible_time(INVISIBLE)
            .subscribe(&rig.topic, "Aa")
            .start_from(start),
    );
    finish(&rig, consumer, 3, INVISIBLE);
    assert_eq!(retries(&rig), 0);
}

#[test]
fn members_come_and_go() {
    on_both_services!(beside_java, killed);
}

/// Five members share two queues.
fn beside_java(service: Service) {
    let rig = service.rig("pop-java", 2);
    let java = rig.java_member(&["--pop"]);
    let ours = Vec::from_iter((0..4).map(|_| {
        let (own, all) = (Recorder::default(), rig.seen.ledger.clone());
        let consumer = own.start_with(member(&rig), move |number, _| {
            all.record(number);
            Outcome::Ack
        });
        (consumer, own)
    }));
    let load = rig.load();
    java.wait_for_messages(5);
    ours.iter().for_each(|(_, own)| drop(own.wait_for_calls(5)));
    let sent = load.finish();
    rig.seen.wait_for(sent.clone());
    let line = format!("doctor -g {} -t {}", rig.group, rig.topic);
    let report = lines(&mut ringpull(rig.cluster, &line), "").join("\n");
    assert!(report.contains("is set to POP"), "{report}");
    assert!(!report.contains("all the same"), "{report}");
    wait_out(&rig, INVISIBLE);
    ours.into_iter().for_each(|(consumer, _)| stop(consumer));
    java.stop();
    rig.seen.ledger.assert_exactly_once(sent);
    assert_eq!(retries(&rig), 0);
}

fn killed(service: Service) {
    let rig = service.rig("pop-killed", 2);
    for (index, queue) in rig.cluster.queues(&rig.topic).iter().enumerate() {
        let numbers = index as u64 * 500..index as u64 * 500 + 500;
        rig.send_batches(queue, numbers);
    }
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_member"));
    command.args([
        "--name-server",
        &rig.cluster.name_server(),
        "--group",
        &rig.group,
    ]);
    command.args([
        "--topic",
        &rig.topic,
        "--sleep-ms",
        "20",
        "--invisible-ms",
        "6000",
    ]);
    let child = Child::spawn(&mut command);
    wait_until("the first member to work", PATIENCE, || {
        child.stdout_lines().len() > 300
    });
    child.signal(Signal::KILL);
    child.wait(PATIENCE);
    let reports = child.stdout_lines().into_iter();
    let reports = reports.map(|line| serde_json::from_str::<serde_json::Value>(&line).unwrap());
    let theirs = Vec::from_iter(reports.filter_map(|it| it["message"]["sequence"].as_u64()));
    theirs
        .iter()
        .for_each(|&number| rig.seen.ledger.record(number));

    let consumer = rig.seen.start(member(&rig));
    rig.seen.wait_for(0..1000);
    wait_out(&rig, INVISIBLE);
    wait_until_caught_up(&consumer);
    stop(consumer);
    assert!(retries(&rig) > 0, "the kill found it holding nothing");
    // What it handled at first was acknowledged long before the kill.
    assert!(
        theirs[..10]
            .iter()
            .all(|&it| rig.seen.ledger.deliveries_of(it) == 1)
    );
}

#[test]
fn the_mode_changes() {
    on_both_services!(
        switched_under_load,
        switched_while_stopped,
        held_pull_expires,
        leftovers,
        leftovers_half_pulled
    );
}

/// The handlers lag, so each switch finds messages fetched and not started.
fn switched_under_load(service: Service) {
    let rig = service.rig("pop-switch", 4);
    set_mode(&rig, "PULL");
    let is_lagging = Arc::new(AtomicBool::new(true));
    let members = [(); 2].map(|()| {
        let is_lagging = is_lagging.clone();
        rig.seen.start_with(member(&rig).workers(1), move |_, _| {
            thread::sleep(
                Duration::from_millis(40) * u32::from(is_lagging.load(Ordering::Relaxed)),
            );
            Outcome::Ack
        })
    });
    let load = rig.load();
    for (mode, is_popped) in [("PULL", false), ("POP", true), ("PULL", false)] {
        set_mode(&rig, mode);
        wait_until(
            &format!("both members to read in {mode} mode"),
            PATIENCE,
            || {
                members.iter().all(|member| {
                    let queues = member.stats().queues.into_iter();
                    let own = queues
                        .filter(|it| it.queue.topic() == rig.topic && it.is_popped == is_popped);
                    own.map(|it| it.acked).sum::<u64>() > 20
                })
            },
        );
    }
    let sent = load.finish();
    is_lagging.store(false, Ordering::Relaxed);
    rig.seen.wait_for(sent);
    members.into_iter().for_each(stop);
}

/// Fetches 600 messages of the first queue, finishes ten, and stops with a pull held in each queue.
fn pull_ahead_and_stop(rig: &Rig<'_>, builder: Builder) {
    set_mode(rig, "PULL");
    rig.send_batches(&rig.first_queue(), 0..600);
    let builder = builder.order(ringpull::Order::Orderly);
    let puller = rig.seen.start_with(builder, |number, _| match number {
        ..10 => Outcome::Ack,
        _ => Outcome::Release,
    });
    rig.wait_for_queue(&puller, "all to be fetched", |it| {
        (it.committed_offset, it.pull_offset) == (Some(10), Some(600))
    });
    stop(puller);
    set_mode(rig, "POP");
}

/// A message in the second queue wakes the pull that is held there.
fn wake_the_held_pull(rig: &Rig<'_>) {
    let quiet = Queue {
        queue_id: 1,
        ..rig.first_queue()
    };
    rig.send_batches(&quiet, 600..603);
    rig.seen.wait_for(0..603);
}

fn switched_while_stopped(service: Service) {
    let rig = service.rig("pop-cold", 2);
    pull_ahead_and_stop(&rig, rig.builder());
    let popper = rig.seen.start(member(&rig));
    rig.seen.wait_for(0..600);
    wait_until_caught_up(&popper);
    wake_the_held_pull(&rig);
    stop(popper);
}

#[test]
fn only_full_a_member_that_may_not_survey_finds_what_a_puller_left() {
    let cluster = with_kv_service().acl().start();
    let rig = Rig::on(&cluster, "pop-blind", 2);
    let credentials = subscriber(&rig);
    pull_ahead_and_stop(&rig, rig.builder().credentials(credentials.clone()));
    let popper = rig.seen.start(rig.builder().credentials(credentials));
    rig.seen.wait_for(0..600);
    wake_the_held_pull(&rig);
    stop(popper);
}

/// The backlog outlasts the held pull, which moves the position to the queue's end as it expires.
fn held_pull_expires(service: Service) {
    let rig = service.rig("pop-expiry", 1);
    pull_ahead_and_stop(&rig, member(&rig));
    let slow_until = Instant::now() + Duration::from_secs(25);
    let popper = rig.seen.start_with(member(&rig).workers(1), move |_, _| {
        thread::sleep(Duration::from_millis(200) * u32::from(Instant::now() < slow_until));
        Outcome::Ack
    });
    rig.seen.wait_for(0..600);
    stop(popper);
}

/// A puller has fetched all of the POP retry topic, and finished none of it.
fn leftovers_half_pulled(service: Service) {
    let rig = service.rig("pop-refetch", 1);
    rig.send_batches(&rig.first_queue(), 0..32);
    abandon(&rig, Duration::from_secs(5));
    wait_for_retries(&rig, 32);
    // The KV service has stored the start of that pop, from where the originals would be read again.
    (rig.cluster).store_offset(&rig.group, &rig.first_queue(), 32);
    set_mode(&rig, "PULL");
    let builder = member(&rig).order(ringpull::Order::Orderly);
    let puller = rig.seen.start_with(builder, |_, _| Outcome::Release);
    let retries = retry_queue(&rig).topic;
    wait_until("the leftovers to be fetched", PATIENCE, || {
        let mut queues = puller.stats().queues.into_iter();
        queues.any(|it| it.queue.topic() == retries && it.pull_offset == Some(32))
    });
    stop(puller);
    set_mode(&rig, "POP");
    let popper = rig.seen.start(member(&rig));
    rig.seen.wait_for(0..32);
    stop(popper);
}

/// A member died holding messages, and its POP retry topic has another group's retries too.
fn leftovers(service: Service) {
    let rig = service.rig("pop-left", 1);
    rig.send(0..40);
    abandon(&rig, Duration::from_secs(5));
    wait_for_retries(&rig, 32);
    let retries = retry_queue(&rig);
    rig.wait_until_stored(&retries.topic, 32);
    let foreign = || {
        rig.cluster
            .send(&retries, 0, &numbered(9000).with("RETRY_TOPIC", &rig.topic))
    };
    foreign();

    let group = &rig.group;
    let lag = lines(&mut ringpull(rig.cluster, &format!("lag -g {group}")), "").join("\n");
    assert!(lag.contains(&retries.topic) && lag.contains("POP"), "{lag}");

    set_mode(&rig, "PULL");
    let members = [(); 2].map(|()| rig.seen.start(member(&rig)));
    rig.seen.wait_for(0..40);
    rig.cluster.wait_until_committed(group, &retries.topic);
    members.into_iter().for_each(stop);
    assert!(!log::has_line(&[&retries.topic, "WARN"]));

    set_mode(&rig, "POP");
    foreign();
    rig.send(40..41);
    let popper = rig.seen.start(member(&rig));
    rig.seen.wait_for(0..41);
    rig.cluster.wait_until_committed(group, &retries.topic);
    stop(popper);
    assert_eq!(rig.seen.numbers().last(), Some(&40));
    assert!(
        rig.seen
            .calls()
            .iter()
            .all(|call| call.message.topic == rig.topic)
    );
}

/// A Java member that balances for itself never reads the POP retry topic, although it may be its turn.
#[test]
fn only_full_leftovers_are_read_beside_a_java_member_that_pulls() {
    let rig = Service::Classic.rig("pop-neglect", 2);
    rig.send_batches(&rig.first_queue(), 0..20);
    abandon(&rig, Duration::from_secs(1));
    wait_for_retries(&rig, 20);
    set_mode(&rig, "PULL");
    let java = rig.java_member(&[]);
    let ours = rig.seen.start(member(&rig));
    rig.seen.wait_for(0..20);
    stop(ours);
    java.stop();
}

/// ACL 2.0 takes the POP retry topic for a group of its own, and allows no survey without `Get`.
#[test]
fn a_subscriber_may_pop_and_is_told_the_grant_that_it_lacks() {
    let rig = Rig::on(secured(), "pop-acl", 1);
    set_mode(&rig, "POP");
    rig.send(0..2);
    let builder = member(&rig).credentials(subscriber(&rig));
    let consumer = rig.seen.start_with(builder, |number, _| match number {
        0 => Outcome::Ack,
        _ => Outcome::RetryAtLevel(1),
    });
    let grant = format!("Group:{}_{}", rig.group, rig.topic);
    wait_until("a warning", PATIENCE, || log::has_line(&[&grant, "WARN"]));
    stop(consumer);
    assert_eq!(rig.seen.attempts(0), [0]);
    assert_eq!(rig.seen.attempts(1)[..2], [0, 1]);
}
