//! Back pressure, flushes and shutdowns.

use std::collections::BTreeSet;
use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use ringpull::{NewMessage, Producer, SendErrorKind};
use ringpull_mock::model::{Frame, code};
use ringpull_mock::{Action, Mock};
use ringpull_tests::{PATIENCE, wait_until};

use super::{builder, enqueue_all, mock_with, numbered, on_sends, receipts, stored};
use crate::rig::TOPIC;

const BUDGET: usize = 64 << 10;

/// Enqueues until the budget is used up, and returns how many messages that took.
fn fill(producer: &Producer) -> u64 {
    let refusal = (0..10_000).find_map(|n| Some((n, producer.try_enqueue(numbered(n)).err()?)));
    let (count, error) = refusal.expect("the budget has no end");
    assert!(
        error.kind() == SendErrorKind::Full && error.is_retryable(),
        "{error}"
    );
    count
}

#[test]
fn a_full_budget_holds_senders_back_until_the_broker_takes_messages() {
    let mock = mock_with(1, 2);
    mock.change_settings(|settings| settings.refuse_stores = true);
    let producer = builder(&mock).memory_budget(BUDGET).start().unwrap();
    let count = fill(&producer);
    assert!((BUDGET..BUDGET + 300).contains(&producer.stats().pending_bytes));

    // One that gives up in the line must not keep those behind it waiting.
    let mut quitter = Box::pin(producer.enqueue(numbered(9999)));
    assert!(
        quitter
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    thread::scope(|scope| {
        let sender = scope.spawn(|| enqueue_all(&producer, (count..3000).map(numbered)));
        mock.change_settings(|settings| settings.refuse_stores = false);
        producer.flush_blocking().unwrap();
        assert_eq!(producer.stats().stored, count);
        drop(quitter);
        receipts(sender.join().unwrap());
    });
    assert_eq!(
        BTreeSet::from_iter(stored(&mock)),
        BTreeSet::from_iter(0..3000)
    );
    // A message that is larger than the whole budget still gets its turn.
    producer
        .send_blocking(NewMessage::new(TOPIC, vec![1; 2 * BUDGET]))
        .unwrap();
}

#[test]
fn waiting_behind_a_slow_broker_is_no_time_out() {
    let mock = mock_with(1, 1);
    on_sends(&mock, Action::Delay(Duration::from_millis(100)));
    let producer = builder(&mock)
        .send_timeout(Duration::from_secs(3))
        .start()
        .unwrap();
    let alone = |sequence| numbered(sequence).sharding_key("k").delay_level(1);
    receipts(enqueue_all(&producer, (0..40).map(alone)));
}

#[test]
fn no_more_replies_are_due_on_a_connection_than_a_proxy_keeps() {
    let mock = Mock::builder().behind_proxy(PATIENCE).start().unwrap();
    mock.create_topic(TOPIC, 64).unwrap();
    let (seen, sizes) = std::sync::mpsc::channel();
    mock.intercept(move |_, request| match request.code {
        code::SEND | code::SEND_BATCH => {
            let messages = ringpull_core::wire::BatchEntries::new(&request.body).count();
            seen.send(200 + 33 * messages)
                .map_or(Action::Pass, |()| Action::Drop)
        }
        _ => Action::Pass,
    });
    let producer = builder(&mock).start().unwrap();
    enqueue_all(
        &producer,
        (0..20_000).map(|n| numbered(n).sharding_key(n.to_string())),
    );
    let mut due = 0;
    while due < 32 << 10 {
        due += sizes.recv_timeout(PATIENCE).unwrap();
        // Should the first requests have been small, unordered ones fill the window.
        enqueue_all(&producer, (0..256).map(numbered));
    }
    assert!(producer.shutdown(Duration::from_millis(300)).is_err());
    assert!(due + sizes.try_iter().sum::<usize>() < 64 << 10);
}

#[test]
fn a_flush_reports_once_each_failure_that_nobody_heard_of() {
    let mock = mock_with(1, 1);
    on_sends(&mock, Action::Reply(Frame::new(code::NO_PERMISSION)));
    let producer = builder(&mock).start().unwrap();
    let [heard, dropped_late] = [0, 1].map(|n| producer.try_enqueue(numbered(n)).unwrap());
    enqueue_all(&producer, (2..600).map(numbered));
    let error = producer.flush_blocking().unwrap_err();
    assert_eq!(
        (error.messages, error.first.kind()),
        (598, SendErrorKind::Denied)
    );

    assert!(heard.wait().is_err());
    producer.flush_blocking().unwrap();
    drop(dropped_late);
    assert_eq!(producer.flush_blocking().unwrap_err().messages, 1);
    assert_eq!(producer.stats().failed, 600);
}

#[test]
fn a_shutdown_stores_all_that_was_accepted_and_refuses_the_rest() {
    let mock = mock_with(2, 2);
    on_sends(&mock, Action::Delay(Duration::from_millis(20)));
    let producer = builder(&mock).start().unwrap();
    enqueue_all(&producer, (0..3000).map(numbered));
    producer.clone().shutdown(PATIENCE).unwrap();
    assert_eq!(stored(&mock).len(), 3000);

    let errors = [
        producer.send_blocking(numbered(0)).unwrap_err(),
        producer.queues_blocking(TOPIC).unwrap_err(),
    ];
    assert!(errors.iter().all(|it| it.kind() == SendErrorKind::Stopped));
    producer.flush_blocking().unwrap();
    producer.shutdown(Duration::MAX).unwrap();
}

#[test]
fn dropping_the_last_clone_flushes_too() {
    let mock = mock_with(1, 1);
    let producer = builder(&mock).start().unwrap();
    producer.send_blocking(numbered(0)).unwrap();
    on_sends(&mock, Action::Delay(Duration::from_millis(50)));
    drop(producer.clone());
    producer.try_enqueue(numbered(1)).unwrap();
    drop(producer);
    assert_eq!(stored(&mock), [0, 1]);
}

#[test]
fn a_shutdown_that_runs_out_of_time_tells_every_sender() {
    let mock = mock_with(1, 1);
    on_sends(&mock, Action::DropReply);
    let producer = builder(&mock).memory_budget(BUDGET).start().unwrap();
    let keyed = |sequence| numbered(sequence).sharding_key("k");
    let under_way = producer.try_enqueue(keyed(0)).unwrap();
    wait_until("the first message", PATIENCE, || stored(&mock) == [0]);
    let behind = producer.try_enqueue(keyed(1)).unwrap();
    let count = 2 + fill(&producer);
    let context = &mut Context::from_waker(Waker::noop());
    let mut in_line = pin!(producer.send(numbered(2)));
    assert!(in_line.as_mut().poll(context).is_pending());

    assert_eq!(
        producer.shutdown(Duration::ZERO).unwrap_err().messages,
        count
    );
    let std::task::Poll::Ready(refused) = in_line.poll(context) else {
        panic!("a sender still waits for room");
    };
    for (outcome, may_be_stored) in [
        (under_way.wait(), true),
        (behind.wait(), false),
        (refused, false),
    ] {
        let error = outcome.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_be_stored()),
            (SendErrorKind::Stopped, may_be_stored)
        );
    }
    assert_eq!(producer.stats().pending_bytes, 0);
}
