//! What a consumer says about itself: why a queue stands still, where time goes, and metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use metrics::{Counter, Gauge, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use ringpull::{
    Batch, Builder, Consumer, Handler, Message, Order, Outcome, QueueStats, Stall, StartFrom,
    Ticket, Undeliverable,
};
use ringpull_mock::{Action, Frame, code};
use ringpull_tests::{PATIENCE, wait_for, wait_until};

use crate::rig::{GROUP, Rig, TOPIC};

/// Keeps every message unanswered.
#[derive(Clone, Default)]
struct Hoard(Arc<Mutex<Vec<Ticket>>>);

impl Handler for Hoard {
    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        self.0.lock().unwrap().extend(batch.ticket(0));
        Outcome::Ack
    }
}

impl Hoard {
    fn start(builder: Builder) -> (Self, Consumer) {
        let hoard = Self::default();
        let handler = hoard.clone();
        (hoard, builder.start_with(move || handler.clone()).unwrap())
    }

    fn ack_until_committed(&self, rig: &Rig, group: &str) {
        wait_until("the commit", PATIENCE, || {
            self.0.lock().unwrap().drain(..).for_each(Ticket::ack);
            rig.mock.backlog(group, TOPIC) == 0
        });
    }
}

#[track_caller]
fn wait_for_queue(consumer: &Consumer, is_it: impl Fn(&QueueStats) -> bool) -> QueueStats {
    wait_for("the queue's state", PATIENCE, || {
        consumer
            .stats()
            .queues
            .into_iter()
            .find(|stats| stats.queue.topic() == TOPIC && is_it(stats))
    })
}

#[track_caller]
fn wait_for_stall(consumer: &Consumer, stall: Option<Stall>) -> QueueStats {
    wait_for_queue(consumer, |stats| stats.stall == stall)
}

fn on_request(rig: &Rig, code: i32, action: Action) {
    rig.mock.intercept(move |_, request| {
        if request.code == code {
            action.clone()
        } else {
            Action::Pass
        }
    });
}

#[test]
fn a_held_message_shows_as_a_block_then_a_backlog_then_a_drain() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let (hoard, consumer) = Hoard::start(
        rig.builder()
            .workers(1)
            .max_buffered(20)
            .drain_timeout(PATIENCE),
    );
    wait_until("ten tickets", PATIENCE, || {
        hoard.0.lock().unwrap().len() == 10
    });
    hoard.0.lock().unwrap().drain(..4).for_each(Ticket::ack);
    let stats = wait_for_queue(&consumer, |stats| {
        stats.committed_offset == Some(4)
            && stats.blocked_at >= Some((4, Duration::from_millis(200)))
    });
    assert_eq!(
        (stats.pull_offset, stats.end_offset, stats.lag),
        (Some(10), Some(10), Some(6))
    );
    assert_eq!((stats.in_flight, stats.acked, stats.stall), (6, 4, None));
    assert_eq!(stats.blocked_at.unwrap().0, 4);

    rig.publish(10..30);
    wait_for_stall(&consumer, Some(Stall::Backlog));
    assert!(consumer.health().is_ready());
    consumer.unsubscribe(TOPIC);
    wait_for_stall(&consumer, Some(Stall::Draining));
    wait_until("the queue to go", PATIENCE, || {
        hoard.0.lock().unwrap().drain(..).for_each(Ticket::ack);
        consumer
            .stats()
            .queues
            .iter()
            .all(|stats| stats.queue.topic() != TOPIC)
    });
}

#[test]
fn a_spent_budget_shows() {
    let rig = Rig::new(1);
    for _ in 0..100 {
        rig.mock
            .publish(TOPIC, &ringpull_mock::Message::new(vec![0; 32 * 1024]))
            .unwrap();
    }
    let (hoard, consumer) = Hoard::start(rig.builder().memory_budget(1 << 20));
    // The stall can also show earlier, while memory is kept for the retry queue's first reply.
    wait_until("half of the budget to be used", PATIENCE, || {
        consumer.stats().memory_used >= 512 * 1024
    });
    wait_for_stall(&consumer, Some(Stall::BudgetSpent));
    hoard.ack_until_committed(&rig, GROUP);
    wait_for_stall(&consumer, None);
}

#[test]
fn a_refused_lock_shows() {
    let rig = Rig::new(1);
    on_request(
        &rig,
        code::LOCK,
        Action::Reply(Frame::success().with_body(r#"{"lockOKMQSet":[]}"#)),
    );
    let consumer = rig.record(rig.builder().order(Order::Orderly));
    wait_for_stall(&consumer, Some(Stall::LockRefused));
    rig.mock.stop_intercepting();
    wait_for_stall(&consumer, None);
}

#[test]
fn a_slow_start_and_a_pause_show() {
    let rig = Rig::new(1);
    on_request(
        &rig,
        code::QUERY_OFFSET,
        Action::Delay(Duration::from_secs(1)),
    );
    let consumer = rig.record(rig.builder());
    wait_for_stall(&consumer, Some(Stall::Starting));
    rig.mock.stop_intercepting();
    consumer.pause();
    wait_for_stall(&consumer, Some(Stall::Paused));
    consumer.resume();
    wait_for_stall(&consumer, None);
}

#[test]
fn a_failing_broker_shows_in_stats_and_health_until_it_recovers() {
    let garbage = Frame::success()
        .with("nextBeginOffset", 9)
        .with("maxOffset", 9)
        .with_body([7; 200]);
    for (action, stall) in [
        (Action::Close, Stall::Unreachable),
        (
            Action::Reply(Frame::new(code::SYSTEM_ERROR)),
            Stall::Refused(code::SYSTEM_ERROR),
        ),
        (Action::Reply(garbage), Stall::BadReply),
    ] {
        let rig = Rig::new(1);
        let consumer = rig.record(rig.builder());
        wait_for_stall(&consumer, None);
        on_request(&rig, code::PULL, action);
        rig.publish(0..1);
        wait_for_stall(&consumer, Some(stall));
        let expected = format!("queue orders/broker-a/0: {stall}");
        wait_until("the problem", PATIENCE, || {
            consumer.health().to_string().contains(&expected)
        });
        // No message follows, so the consumer has to notice on its own.
        rig.mock.stop_intercepting();
        wait_until("readiness", PATIENCE, || consumer.health().is_ready());
    }
}

#[test]
fn a_record_that_stops_its_queue_shows() {
    let rig = Rig::new(1);
    rig.publish(0..3);
    rig.mock
        .publish(TOPIC, &ringpull_mock::Message::new("torn").with_bad_crc())
        .unwrap();
    let consumer = rig.record(rig.builder().undeliverable(Undeliverable::Stop));
    assert_eq!(
        wait_for_stall(&consumer, Some(Stall::Halted(3))).undeliverable,
        1
    );
    assert!(!consumer.health().is_ready());
}

/// Every bound is one that the test's own delays guarantee.
#[test]
fn times_reach_the_histograms_and_operators() {
    const PULL: Duration = Duration::from_millis(30);
    const HANDLER: Duration = Duration::from_millis(2);
    let rig = Rig::new(1);
    rig.publish(0..320);
    on_request(
        &rig,
        code::PULL,
        Action::Delay(PULL + Duration::from_millis(2)),
    );
    let handler = |_: &Message<'_>| {
        std::thread::sleep(HANDLER);
        Outcome::Ack
    };
    let consumer = rig.builder().workers(1).start(handler).unwrap();
    let before = consumer.stats().times;
    rig.wait_until_committed();

    let times = consumer.stats().times;
    assert!(times.pull.quantile(0.0).unwrap() >= PULL, "{times:?}");
    assert!(
        times.handler.mean().unwrap() >= HANDLER * 99 / 100,
        "{times:?}"
    );
    assert!(times.wait.quantile(1.0).unwrap() >= HANDLER, "{times:?}");
    assert!(times.end_to_end.quantile(0.0).unwrap() >= PULL, "{times:?}");
    assert!(
        times.end_to_end.quantile(1.0).unwrap() < 2 * PATIENCE,
        "{times:?}"
    );
    assert!(times.handler.since(&before.handler).unwrap().count() >= 32);

    let request = Frame::new(code::RUNNING_INFO).with("consumerGroup", GROUP);
    let info = rig
        .mock
        .ask_member(GROUP, consumer.client_id(), request, PATIENCE)
        .unwrap();
    let info = String::from_utf8(info.body).unwrap();
    let status = info.split_once(&format!("\"{TOPIC}\":{{")).unwrap().1;
    let time = |key: &str| {
        let value = status.split_once(&format!("\"{key}\":")).unwrap().1;
        Duration::from_secs_f64(value[..value.find(',').unwrap()].parse::<f64>().unwrap() / 1e3)
    };
    assert!((PULL..PATIENCE).contains(&time("pullRT")), "{status}");
    assert!((HANDLER..PATIENCE).contains(&time("consumeRT")), "{status}");
}

/// Every series, under its name and the values of its labels.
struct Series(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Series {
    fn get(&self, name: &str) -> Option<u64> {
        Some(self.0.lock().unwrap().get(name)?.load(Ordering::SeqCst))
    }

    fn register(&self, key: &Key) -> Arc<AtomicU64> {
        let name = key.labels().fold(key.name().to_owned(), |name, label| {
            name + " " + label.value()
        });
        self.0.lock().unwrap().entry(name).or_default().clone()
    }
}

impl Recorder for Series {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.register(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.register(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> metrics::Histogram {
        metrics::Histogram::noop()
    }
}

static SERIES: Series = Series(Mutex::new(BTreeMap::new()));

fn metered(rig: &Rig, group: &str) -> Builder {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| metrics::set_global_recorder(&SERIES).unwrap());
    Consumer::builder(group)
        .name_server(rig.mock.name_server())
        .subscribe(TOPIC, "*")
        .start_from(StartFrom::First)
        .publish_metrics(Duration::from_millis(10))
}

#[test]
fn consumers_of_one_group_in_one_process_have_series_of_their_own() {
    let rigs = [1, 2, 3].map(|count| {
        let rig = Rig::new(1);
        rig.publish(0..count);
        rig
    });
    let start = |index: usize| rigs[index].record(metered(&rigs[index], "twins"));
    let wait_for_acks = |member: &str, count| {
        let name = format!("ringpull_acked_total twins {member} orders");
        wait_until(&name, PATIENCE, || SERIES.get(&name) == Some(count));
    };
    let (first, _second) = (start(0), start(1));
    let _named = rigs[2].record(metered(&rigs[2], "twins").instance_name("east"));
    for (member, count) in [("0", 1), ("1", 2), ("east", 3)] {
        wait_for_acks(member, count);
    }

    // A successor goes on with the series that was left.
    first.shutdown(PATIENCE).unwrap();
    let ready = ["0", "1"].map(|member| SERIES.get(&format!("ringpull_ready twins {member}")));
    assert_eq!(ready, [0.0_f64, 1.0].map(|value| Some(value.to_bits())));
    rigs[0].publish(1..5);
    let _successor = start(0);
    wait_for_acks("0", 5);
}

#[test]
fn metrics_follow_the_consumer_to_its_end() {
    let gauge = |name| SERIES.get(name).map(f64::from_bits);
    let (ready, lag) = (
        "ringpull_ready metered 0",
        "ringpull_lag metered 0 orders broker-a 0",
    );
    let rig = Rig::new(1);
    rig.publish(0..50);
    let (hoard, consumer) = Hoard::start(metered(&rig, "metered"));
    wait_until("the gauges", PATIENCE, || {
        gauge(lag) == Some(50.0) && gauge(ready) == Some(1.0)
    });
    hoard.ack_until_committed(&rig, "metered");
    consumer.shutdown(PATIENCE).unwrap();
    wait_until("the last round", PATIENCE, || {
        SERIES.get("ringpull_acked_total metered 0 orders") == Some(50)
            && [ready, lag, "ringpull_queues metered 0"].map(gauge) == [Some(0.0); 3]
    });
    let dead_lettered = SERIES.get("ringpull_dead_lettered_total metered 0 orders");
    assert_eq!(dead_lettered, Some(0));
    let manual = include_str!("../../docs/observability.md");
    for series in SERIES.0.lock().unwrap().keys() {
        let name = series.split(' ').next().unwrap();
        assert!(manual.contains(name), "{name} is not in the manual");
    }
}

#[test]
fn dead_letters_are_a_metric() {
    let rig = Rig::new(1);
    rig.publish(0..3);
    let _consumer = rig.start(metered(&rig, "hopeless"), |_| Outcome::DeadLetter);
    wait_until("the count", PATIENCE, || {
        SERIES.get("ringpull_dead_lettered_total hopeless 0 orders") == Some(3)
    });
}

#[test]
fn stats_can_be_serialized() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let (hoard, consumer) = Hoard::start(rig.builder().workers(1).max_buffered(10));
    wait_until("the tickets", PATIENCE, || {
        hoard.0.lock().unwrap().len() == 10
    });
    hoard.0.lock().unwrap().drain(..3).for_each(Ticket::ack);
    consumer.pause();
    rig.wait_for_queue(&consumer, |queue| {
        queue.acked == 3 && queue.stall == Some(Stall::Paused)
    });
    let stats = serde_json::to_value(consumer.stats()).unwrap();
    let queue = stats["queues"].as_array().unwrap().last().unwrap();
    let name = serde_json::json!({"topic": TOPIC, "broker": "broker-a", "id": 0});
    assert_eq!((&queue["queue"], &queue["in_flight"]), (&name, &7.into()));
    assert_eq!(
        queue["stall"],
        serde_json::json!({"kind": "Paused", "text": "paused"})
    );
    assert_eq!(queue["blocked_at"]["offset"], 3);
    let wait = &stats["times"]["wait"];
    assert!(
        wait["count"].is_u64() && wait.get("p99").is_some(),
        "{wait}"
    );
}
