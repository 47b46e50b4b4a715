//! Order within a queue and within a key, through failures and handovers.

use std::time::Duration;

use ringpull::{Builder, Consumer, Message, Order, Outcome, Stall};
use ringpull_mock::{Action, Frame, code};
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::sync::{Lanes, Latch, Notes, linger, pair};
use crate::rig::wire::refusal;
use crate::rig::{DEAD_LETTERS, GROUP, RETRIES, Rig, number, numbered, queue, retry_if};

const KEYS: u64 = 5;

fn ordered(rig: &Rig, order: Order) -> Builder {
    let builder = rig.builder().order(order).workers(4);
    builder.suspend(Duration::from_millis(10))
}

fn publish_keyed(rig: &Rig, count: u64) {
    for sequence in 0..count {
        let key = (sequence % KEYS).to_string();
        rig.send(&numbered(sequence).with_property("__SHARDINGKEY", &key));
    }
}

/// Records in the lane of the message's queue and key, and fails those that `fails` picks.
fn start_in_lanes(
    rig: &Rig,
    builder: Builder,
    lanes: &Lanes<String>,
    fails: fn(&Message<'_>) -> bool,
) -> Consumer {
    let (ledger, lanes) = (rig.ledger.clone(), lanes.clone());
    let handler = move |message: &Message<'_>| {
        let lane = format!("{} {:?}", message.queue(), message.sharding_key());
        lanes.occupy(lane.clone());
        if !fails(message) {
            ledger.record_in(lane, number(message));
        }
        retry_if(fails(message))
    };
    builder.start(handler).unwrap()
}

fn fails_now_and_then(message: &Message<'_>) -> bool {
    number(message) % 37 == 3 && message.reconsume_times() < 2
}

#[test]
fn an_orderly_queue_never_has_two_handlers_as_members_join_and_leave() {
    let (rig, lanes) = (Rig::new(4), Lanes::new());
    let join = || start_in_lanes(&rig, ordered(&rig, Order::Orderly), &lanes, |_| false);
    let mut member = join();
    for round in 0..4 {
        rig.publish(round * 800..round * 800 + 400);
        let successor = join();
        rig.wait_until_reading(&successor, 2);
        rig.publish(round * 800 + 400..(round + 1) * 800);
        let former = std::mem::replace(&mut member, successor);
        former.shutdown(PATIENCE).unwrap();
    }
    rig.finish(member, 0..3200);
    assert_eq!(lanes.overlaps.all(), [""; 0]);
}

#[test]
fn an_orderly_queue_stays_locked_while_its_handler_runs() {
    let rig = Rig::logged(1);
    rig.publish(0..10);
    let (latch, hang) = pair::<Latch>();
    let impatient = ordered(&rig, Order::Orderly).drain_timeout(Duration::from_millis(50));
    let owner = rig.start(impatient.instance_name("b"), move |message| {
        if number(message) == 3 {
            hang.pass();
        }
        Outcome::Ack
    });
    latch.wait_for_arrivals(1);
    // The lower id takes the only queue.
    let heir = rig.record(ordered(&rig, Order::Orderly).instance_name("a"));
    rig.wait_for_log(&["did not finish in time"]);
    rig.wait_for_queue(&heir, |queue| queue.stall == Some(Stall::LockRefused));
    linger();
    rig.ledger.assert_exactly_once(0..3);

    latch.open();
    rig.finish(heir, 0..10);
    owner.shutdown(PATIENCE).unwrap();
}

#[test]
fn an_orderly_member_renews_its_lock_and_unlocks_after_the_last_commit() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    let (requests, note) = pair::<Notes<i32>>();
    rig.mock.intercept(move |_, request| {
        let names_topic = String::from_utf8_lossy(&request.body).contains("\"orders\"");
        if names_topic || request.field("topic") == Some("orders") {
            note.push(request.code);
        }
        Action::Pass
    });
    let builder = ordered(&rig, Order::Orderly).commit_interval(PATIENCE);
    let consumer = rig.record(builder.lock_renewal(Duration::from_millis(500)));
    wait_until("a renewal", PATIENCE, || {
        requests.all().iter().filter(|&&c| c == code::LOCK).count() >= 2
    });
    rig.finish(consumer, 0..10);
    let mut requests = requests.all();
    requests.retain(|&request| matches!(request, code::COMMIT | code::UNLOCK));
    assert!(requests.ends_with(&[code::COMMIT, code::UNLOCK]));
    assert_eq!(rig.committed(), Some(10));
    let is_locked =
        (rig.mock).with_model(|model, _| model.lock(GROUP, &rig.topic, &queue(0)).is_some());
    assert!(!is_locked);
}

#[test]
fn nothing_starts_while_the_lock_is_lost() {
    let denied = Action::Reply(Frame::success().with_body(r#"{"lockOKMQSet":[]}"#));
    for answer in [denied, refusal(code::BUSY, "busy")] {
        let rig = Rig::logged(1);
        let builder = ordered(&rig, Order::Orderly).lock_renewal(Duration::from_millis(200));
        let consumer = rig.record(builder);
        rig.wait_until_reading(&consumer, 1);
        rig.mock.intercept(move |_, request| match request.code {
            code::LOCK => answer.clone(),
            _ => Action::Pass,
        });
        rig.wait_for_log(&["lock or fence is lost"]);
        rig.wait_for_queue(&consumer, |queue| {
            matches!(queue.stall, Some(Stall::LockRefused | Stall::Refused(_)))
        });
        rig.publish(0..10);
        linger();
        assert_eq!(rig.ledger.distinct(), 0);
        rig.mock.stop_intercepting();
        rig.ledger.wait_for_all(0..10, PATIENCE);
    }
}

#[test]
fn an_ordered_message_is_dead_lettered_at_the_limit_and_the_rest_go_on() {
    for order in [Order::Orderly, Order::PerKey] {
        let rig = Rig::new(1);
        publish_keyed(&rig, 20);
        let (seen, note) = pair::<Notes<u64>>();
        let consumer = rig.start(ordered(&rig, order).max_retries(2), move |message| {
            if number(message).is_multiple_of(KEYS) {
                note.push(number(message));
            }
            retry_if(number(message) == 0)
        });
        rig.finish(consumer, 1..20);
        assert_eq!(seen.all(), [0, 0, 0, 5, 10, 15]);
        assert_eq!(rig.numbers_in(DEAD_LETTERS), [0]);
        assert_eq!(rig.committed(), Some(20));
    }
}

#[test]
fn an_orderly_handler_past_its_time_out_is_reported_and_waited_for() {
    let rig = Rig::logged(1);
    rig.publish(0..10);
    let (latch, hang) = pair::<Latch>();
    let builder = ordered(&rig, Order::Orderly).consume_timeout(Duration::from_millis(100));
    let consumer = rig.start(builder, move |message| {
        if number(message) == 3 {
            hang.pass();
        }
        Outcome::Ack
    });
    rig.wait_for_log(&["order makes us wait", "offset=3"]);
    linger();
    rig.ledger.assert_exactly_once(0..3);
    latch.open();
    rig.finish(consumer, 0..10);
}

#[test]
fn a_serial_queue_has_one_handler_and_retries_through_the_broker() {
    let rig = Rig::new(1);
    rig.publish(0..100);
    let (seen, note) = pair::<Notes<u64>>();
    let lanes = Lanes::new();
    let overlaps = lanes.overlaps.clone();
    let consumer = rig.start(ordered(&rig, Order::Serial), move |message| {
        lanes.occupy(message.queue().clone());
        let is_first_attempt = message.reconsume_times() == 0;
        if is_first_attempt {
            note.push(number(message));
        }
        retry_if(is_first_attempt && number(message) == 7)
    });
    rig.finish(consumer, 0..100);
    assert_eq!(seen.all(), Vec::from_iter(0..100));
    assert_eq!((rig.numbers_in(RETRIES), overlaps.len()), (vec![7], 0));
}

#[test]
fn a_held_key_holds_up_no_other() {
    let rig = Rig::new(1);
    rig.publish(0..200);
    let (latch, hang) = pair::<Latch>();
    let parity = |message: &Message<'_>| [b"even".as_slice(), b"odd"][number(message) as usize % 2];
    let builder = rig.builder().order_by_key(move |m| Some(parity(m)));
    let consumer = rig.start(builder, move |message| {
        if number(message) == 0 {
            hang.pass();
        }
        Outcome::Ack
    });
    rig.wait_for_deliveries(100);
    linger();
    assert!((0..200).all(|sequence| rig.ledger.deliveries_of(sequence) == sequence % 2));
    assert_eq!(rig.committed(), Some(0));
    latch.open();
    rig.finish(consumer, 0..200);
}

#[test]
fn each_key_keeps_its_order_across_failures() {
    let (rig, lanes) = (Rig::new(2), Lanes::new());
    publish_keyed(&rig, 1000);
    let builder = ordered(&rig, Order::PerKey);
    let consumer = start_in_lanes(&rig, builder, &lanes, fails_now_and_then);
    rig.finish(consumer, 0..1000);
    assert_eq!(lanes.overlaps.all(), [""; 0]);
    assert_eq!(rig.numbers_in(RETRIES), [0_u64; 0]);
}

#[test]
fn each_key_keeps_its_order_across_shutdowns_and_repeats_nothing() {
    let (rig, lanes) = (Rig::new(2), Lanes::new());
    for round in 1..=5 {
        for sequence in (round - 1) * 300..round * 300 {
            let key = (sequence % KEYS).to_string();
            rig.send(&numbered(sequence).with_property("__SHARDINGKEY", &key));
        }
        let builder = ordered(&rig, Order::PerKey);
        let consumer = start_in_lanes(&rig, builder, &lanes, fails_now_and_then);
        rig.wait_for_deliveries(round * 300 - 250);
        consumer.shutdown(PATIENCE).unwrap();
    }
    let last = start_in_lanes(&rig, ordered(&rig, Order::PerKey), &lanes, |_| false);
    rig.finish(last, 0..1500);
    assert_eq!(lanes.overlaps.all(), [""; 0]);
}

#[test]
fn a_key_that_keeps_failing_at_shutdown_is_reported_and_not_overtaken() {
    let (rig, lanes) = (Rig::new(1), Lanes::new());
    publish_keyed(&rig, 50);
    let fails = |message: &Message<'_>| number(message) == 0;
    let consumer = start_in_lanes(&rig, ordered(&rig, Order::PerKey), &lanes, fails);
    rig.wait_for_deliveries(40);
    let error = consumer.shutdown(Duration::from_millis(100)).unwrap_err();
    assert!(error.to_string().contains("10 unfinished from offset 0"));
    assert_eq!((rig.ledger.distinct(), rig.committed()), (40, Some(0)));
}
