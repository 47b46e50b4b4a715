//! One handler on a queue at a time, under the broker's lock.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringpull::{Builder, Order, Outcome, Stall};
use ringpull_tests::{JavaMessage, PATIENCE, wait_until};

use crate::rig::{Rig, SHORT_LOCK, admin, secured, stop};

fn orderly(rig: &Rig<'_>) -> Builder {
    rig.builder()
        .order(Order::Orderly)
        .suspend(Duration::from_millis(20))
}

#[test]
fn a_failure_is_retried_in_place_and_dead_lettered_at_the_limit() {
    let rig = Rig::single("in-place");
    rig.send(0..4);
    let consumer = rig
        .seen
        .start_with(orderly(&rig).max_retries(3), |sequence, message| {
            match (sequence, message.reconsume_times()) {
                (0, 0..3) | (2, _) => Outcome::Retry,
                _ => Outcome::Ack,
            }
        });
    rig.wait_until_committed();
    let order: Vec<_> = rig.seen.calls().iter().map(|call| call.sequence).collect();
    assert_eq!(order, [0, 0, 0, 0, 1, 2, 2, 2, 2, 3]);
    assert_eq!(rig.dead_letters(1), [2]);
    assert_eq!(rig.stored_in(&rig.retry_topic()), 0);
    stop(consumer);
}

#[test]
fn the_lock_is_renewed_and_given_up_at_shutdown() {
    let rig = Rig::on(secured(), "renewed", 1);
    let queue = &rig.cluster.queues(&rig.topic)[0];
    let builder = || {
        orderly(&rig)
            .credentials(admin())
            .lock_renewal(SHORT_LOCK / 4)
    };
    let consumer = rig.seen.start(builder());
    rig.wait_until_reading(&consumer, 1);
    thread::sleep(SHORT_LOCK + Duration::from_millis(500));
    assert!(!rig.can_lock(&rig.group, queue));
    rig.send(0..10);
    rig.finish(consumer, 0..10);
    assert!(rig.can_lock(&rig.group, queue));
}

#[test]
fn a_queue_that_another_has_locked_is_not_read() {
    let rig = Rig::new("locked", 1);
    let queues = rig.cluster.queues(&rig.topic);
    assert!(rig.can_lock(&rig.group, &queues[0]));
    rig.send(0..20);
    let consumer = rig.seen.start(orderly(&rig));
    rig.seen.wait_for_calls(10);
    wait_until("the refusal to show", PATIENCE, || {
        let mut queues = consumer.stats().queues.into_iter();
        queues.any(|queue| queue.stall == Some(Stall::LockRefused))
    });
    stop(consumer);
    assert!(rig.seen.calls().iter().all(|call| call.queue == queues[1]));
}

#[test]
fn queues_move_between_us_and_java_in_order() {
    let rig = Rig::new("ordered", 3);
    let busy = Arc::new(Mutex::new(BTreeSet::new()));
    let join = || {
        let busy = busy.clone();
        rig.seen.start_with(orderly(&rig), move |_, message| {
            if !busy.lock().unwrap().insert(message.queue().clone()) {
                return Outcome::DeadLetter;
            }
            thread::sleep(Duration::from_millis(5));
            busy.lock().unwrap().remove(message.queue());
            Outcome::Ack
        })
    };
    let first = join();
    let load = rig.load();
    let java = rig.java_member(&["--orderly"]);
    rig.wait_for_one_owner_each(|| vec![rig.held_by(&first), java.assigned(&rig.topic)]);
    java.wait_for_messages(10);
    // What we hand to Java is not repeated.
    assert_eq!(rig.seen.ledger.tally(0..0).repeated, 0);

    let second = join();
    rig.wait_for_one_owner_each(|| {
        vec![
            rig.held_by(&first),
            rig.held_by(&second),
            java.assigned(&rig.topic),
        ]
    });
    rig.seen.wait_for_more(20);
    stop(first);
    let by_java = java.stop();
    rig.wait_until_reading(&second, 6);
    let sent = load.finish();
    rig.seen.wait_for(sent);
    rig.wait_until_committed();
    stop(second);

    let by_us: Vec<_> = rig
        .seen
        .calls()
        .into_iter()
        .map(|call| call.message)
        .collect();
    assert!(
        by_us.iter().all(|message| message.acknowledged),
        "two handlers ran on one queue"
    );
    for queue in rig.cluster.queues(&rig.topic) {
        let is_in_queue = |message: &&JavaMessage| {
            (&message.broker, message.queue_id) == (&queue.broker, queue.queue_id)
        };
        let offsets = |messages: &[JavaMessage]| -> Vec<u64> {
            messages
                .iter()
                .filter(is_in_queue)
                .map(|message| message.offset)
                .collect()
        };
        assert!(
            offsets(&by_us).is_sorted_by(|a, b| a < b),
            "{queue:?}: {:?}",
            offsets(&by_us)
        );
        assert!(
            offsets(&by_java).is_sorted(),
            "{queue:?}: {:?}",
            offsets(&by_java)
        );
    }
}
