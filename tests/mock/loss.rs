//! Ways to lose a message.

use std::time::Duration;

use ringpull::{Order, Outcome, StartFrom};
use ringpull_mock::{Action, Mock, QueueId, code};
use ringpull_tests::{PATIENCE, Signal, unique_name, wait_until};

use crate::rig::sync::{Notes, linger, pair};
use crate::rig::wire::{is_about_topic, refusal};
use crate::rig::{GROUP, RETRIES, Rig, log, number, numbered, process, queue, retry_if};

fn survives_a_kill_after_a_failed_copy(test: &str, fate: Action) {
    if let Some(builder) = process::as_member() {
        let builder = builder.request_timeout(Duration::from_millis(1500));
        let member = builder.start(|message| match number(message) {
            5 => Outcome::Retry,
            _ => process::ack(message),
        });
        return process::serve(member.unwrap());
    }
    let rig = Rig::new(1);
    rig.publish(0..20);
    let (commits, note) = pair::<Notes<u64>>();
    rig.mock.intercept(move |_, request| {
        if is_about_topic(request, code::COMMIT) {
            note.push(request.number("commitOffset").unwrap());
        }
        match request.code {
            code::SEND => fate.clone(),
            _ => Action::Pass,
        }
    });
    let member = process::spawn(test, &rig, None);
    member.wait_for("the copy", PATIENCE, || {
        (rig.mock.request_count(code::SEND) > 0 && rig.ledger.distinct() == 19).then_some(())
    });
    rig.wait_for_commit(5);
    linger();
    member.signal(Signal::KILL);
    member.wait(PATIENCE);
    assert_eq!(commits.all().into_iter().max(), Some(5));

    let successor = rig.record(rig.builder());
    rig.ledger.wait_for_all(0..20, PATIENCE);
    rig.wait_until_committed();
    successor.shutdown(PATIENCE).unwrap();
}

#[test]
fn a_refused_copy_holds_the_commit_through_a_kill() {
    survives_a_kill_after_a_failed_copy(
        "loss::a_refused_copy_holds_the_commit_through_a_kill",
        refusal(code::SERVICE_NOT_AVAILABLE, "the disk is full"),
    );
}

#[test]
fn an_unanswered_copy_holds_the_commit_through_a_kill() {
    survives_a_kill_after_a_failed_copy(
        "loss::an_unanswered_copy_holds_the_commit_through_a_kill",
        Action::Drop,
    );
}

#[test]
fn a_retry_is_a_copy_with_the_messages_own_properties() {
    let rig = Rig::new(1);
    rig.send(&numbered(0).with_tag("paid").with_property("shop", "7"));
    let (seen, note) = pair::<Notes<String>>();
    let consumer = rig.start(rig.builder(), move |message| {
        let (tag, shop) = (message.tag().unwrap(), message.property("shop").unwrap());
        let (topic, attempt) = (message.topic(), message.reconsume_times());
        retry_if(note.push(format!("{topic} {tag} {shop} {attempt}")) == 1)
    });
    rig.finish(consumer, 0..1);
    assert_eq!(seen.all(), ["orders paid 7 0", "orders paid 7 1"]);
    assert_eq!(rig.mock.request_count(code::SEND), 1);
}

#[test]
fn an_orderly_failure_is_retried_before_anything_after_it() {
    let rig = Rig::new(1);
    rig.publish(0..3);
    let (seen, note) = pair::<Notes<(u64, u32)>>();
    let builder = rig.builder().suspend(Duration::from_millis(20));
    let consumer = rig.start(builder.order(Order::Orderly), move |message| {
        retry_if(note.push((number(message), message.reconsume_times())) <= 3)
    });
    rig.finish(consumer, 0..3);
    assert_eq!(seen.all(), [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (2, 0)]);
    assert_eq!(rig.numbers_in(RETRIES), [0_u64; 0]);
}

#[test]
fn a_broadcaster_gets_what_a_broker_stored_while_out_of_the_route() {
    let rig = Rig::with(Mock::builder().brokers(2).start().unwrap(), 1);
    let dir = tempfile::tempdir().unwrap();
    let builder = rig.builder().broadcast().offset_dir(dir.path());
    let consumer = rig.record(builder.start_from(StartFrom::Last));
    rig.publish(0..10);
    rig.ledger.wait_for_all(0..10, PATIENCE);

    let broker = rig.mock.broker("broker-b");
    let set_routed = |is_routed| {
        (rig.mock).with_model(|model, _| model.set_registered(broker, is_routed));
    };
    set_routed(false);
    rig.wait_until_reading(&consumer, 1);
    rig.publish_to(&QueueId::new("broker-b", 0), 10..30);
    set_routed(true);
    rig.finish(consumer, 0..30);
}

#[test]
fn a_topic_that_appears_later_is_read_from_its_first_message() {
    let (rig, topic) = (Rig::new(1), unique_name("late") + "_");
    let builder = rig.builder().subscribe(&topic, "*");
    let consumer = rig.record(builder.start_from(StartFrom::Last));
    log::wait_for_line(&["does not exist", &topic]);
    rig.mock.create_topic(&topic, 4).unwrap();
    for sequence in 0..8 {
        rig.mock.publish(&topic, &numbered(sequence)).unwrap();
    }
    rig.finish(consumer, 0..8);
}

#[test]
fn a_queue_that_is_added_later_is_read_from_its_first_message() {
    let rig = Rig::new(1);
    let consumer = rig.record(rig.builder().start_from(StartFrom::Last));
    rig.wait_until_reading(&consumer, 1);
    rig.mock.create_topic(&rig.topic, 3).unwrap();
    rig.publish_to(&queue(1), 0..5);
    rig.publish_to(&queue(2), 5..10);
    rig.finish(consumer, 0..10);
}

#[test]
fn commits_that_a_broker_crash_forgets_are_written_again() {
    let rig = Rig::new(2);
    let consumer = rig.record(rig.builder());
    let broker = rig.mock.broker("broker-a");
    let stored = || rig.mock.committed_offsets(GROUP, &rig.topic);
    let mut sent = 0;
    // The broker saves its offsets every 5 s. A crash just after that forgets one queue's commit, or
    // none, so the test goes on until a crash has forgotten both.
    wait_until("a crash that forgets both commits", PATIENCE, || {
        rig.publish(sent..sent + 100);
        sent += 100;
        rig.wait_until_committed();
        let committed = stored();
        rig.mock.crash(broker);
        let kept = stored();
        rig.mock.restart(broker).unwrap();
        wait_until("the commits to be written again", PATIENCE, || {
            stored() == committed
        });
        (committed.iter()).all(|(queue, offset)| kept.get(queue) < Some(offset))
    });
    rig.finish(consumer, 0..sent);
}
