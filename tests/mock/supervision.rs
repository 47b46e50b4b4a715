//! The life cycle as a service sees it: awaited start and shutdown, health, and failure.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use ringpull::{Consumer, Error, Health, Message, Outcome, Problem};
use ringpull_mock::{Action, Frame, code};
use ringpull_tests::{PATIENCE, wait_for, wait_until};

use crate::rig::{GROUP, Rig, TOPIC, retry_if};
use crate::stream::block_on;

fn ack(_: &Message<'_>) -> Outcome {
    Outcome::Ack
}

#[track_caller]
fn wait_for_problem(consumer: &Consumer, is_it: impl Fn(&Problem) -> bool) -> String {
    wait_for("the problem", PATIENCE, || match consumer.health() {
        Health::Degraded(problems) => problems
            .iter()
            .find(|problem| is_it(problem))
            .map(Problem::to_string),
        _ => None,
    })
}

#[track_caller]
fn wait_until_ready(consumer: &Consumer) {
    wait_until("readiness", PATIENCE, || consumer.health().is_ready());
}

fn refuse_heartbeats(rig: &Rig) {
    rig.mock.intercept(|_, request| match request.code {
        code::HEARTBEAT => {
            Action::Reply(Frame::new(code::NO_PERMISSION).with_remark("unknown key"))
        }
        _ => Action::Pass,
    });
}

#[test]
fn an_awaited_shutdown_leaves_the_runtime_free() {
    let rig = Rig::new(1);
    rig.publish(0..1);
    let ((started, has_started), (release, released)) = (mpsc::channel(), mpsc::channel());
    let released = Mutex::new(released);
    let handler = move |_: &Message<'_>| {
        started.send(()).unwrap();
        released.lock().unwrap().recv().unwrap()
    };
    block_on(async {
        let consumer = tokio::spawn(rig.builder().start_async(handler))
            .await
            .unwrap()
            .unwrap();
        let monitor = consumer.monitor();
        assert_eq!(monitor.health().to_string(), "ready");
        has_started.recv_timeout(PATIENCE).unwrap();
        let shutdown = tokio::spawn(consumer.shutdown_async(PATIENCE));
        tokio::task::yield_now().await;
        assert!(matches!(monitor.health(), Health::Stopping));
        assert!(monitor.wait(Duration::ZERO).is_none());
        release.send(Outcome::Ack).unwrap();
        monitor.stopped().await.unwrap();
        shutdown.await.unwrap().unwrap();
        assert!(matches!(monitor.health(), Health::Stopped));
    });
    assert_eq!(rig.mock.backlog(GROUP, TOPIC), 0);
}

#[test]
fn an_awaited_start_gives_its_error() {
    let rig = Rig::new(1);
    refuse_heartbeats(&rig);
    let error = block_on(rig.builder().start_with_async(|| ack)).unwrap_err();
    assert!(matches!(error, Error::CredentialsRefused(_)), "{error}");
}

#[test]
fn it_waits_for_a_name_server_and_outlives_one() {
    let rig = Rig::new(1);
    let name_server = rig.mock.name_server_id();
    let silence = || {
        rig.mock.intercept(move |server, _| {
            if server == name_server {
                Action::Close
            } else {
                Action::Pass
            }
        })
    };
    silence();
    let consumer = rig.record(rig.builder().retry_start(true));
    let text = consumer.health().to_string();
    assert!(
        text.starts_with("starting: no name server answers")
            && text.contains(&rig.mock.name_server()),
        "{text}"
    );
    rig.mock.stop_intercepting();
    wait_until_ready(&consumer);

    silence();
    wait_for_problem(&consumer, |problem| {
        matches!(problem, Problem::NoNameServer(_))
    });
    rig.mock.stop_intercepting();
    wait_until_ready(&consumer);
}

#[test]
fn a_missing_topic_is_reported_until_it_appears_and_is_no_reason_to_be_unready() {
    let rig = Rig::new(1);
    let consumer = rig.record(rig.builder().subscribe("refunds", "*"));
    assert_eq!(
        consumer.health().to_string(),
        "ready: topic \"refunds\" does not exist"
    );
    assert!(consumer.health().is_ready());
    refuse_heartbeats(&rig);
    rig.mock.cut_connections(rig.mock.broker("broker-a"));
    wait_until("a real fault", PATIENCE, || !consumer.health().is_ready());
    rig.mock.stop_intercepting();
    rig.mock.create_topic("refunds", 1).unwrap();
    wait_until("no problem", PATIENCE, || {
        matches!(consumer.health(), Health::Ready)
    });
}

#[test]
fn a_later_refusal_is_a_problem_until_it_is_lifted() {
    let rig = Rig::new(1);
    let consumer = rig.record(rig.builder());
    refuse_heartbeats(&rig);
    rig.mock.cut_connections(rig.mock.broker("broker-a"));
    let text = wait_for_problem(&consumer, |problem| matches!(problem, Problem::Refused(_)));
    assert_eq!(text, "the broker refuses the credentials: unknown key");
    wait_for_problem(
        &consumer,
        |problem| matches!(problem, Problem::BrokerUnavailable(name) if name == "broker-a"),
    );
    rig.mock.stop_intercepting();
    wait_until_ready(&consumer);
}

#[test]
fn a_refusal_after_a_retried_start_is_a_failure_for_good() {
    let rig = Rig::new(1);
    rig.mock.intercept(|_, _| Action::Close);
    block_on(async {
        let (consumer, mut messages) = rig
            .builder()
            .retry_start(true)
            .start_stream()
            .await
            .unwrap();
        let monitor = consumer.monitor();
        let stopped = tokio::spawn(async move { monitor.stopped().await });
        tokio::task::yield_now().await;
        refuse_heartbeats(&rig);
        assert!(messages.recv().await.is_none());
        assert!(matches!(
            stopped.await.unwrap(),
            Err(Error::CredentialsRefused(_))
        ));
        assert!(matches!(consumer.health(), Health::Failed(_)));
        assert!(consumer.shutdown_async(PATIENCE).await.is_err());
    });
}

#[test]
fn a_thread_that_dies_is_a_failure_for_good() {
    let rig = Rig::new(1);
    let (release, released) = mpsc::channel::<()>();
    let database = Mutex::new(Some(released));
    // The first handler hangs, and the worker that replaces it cannot make another. On a busy machine
    // that one may be replaced in its turn before it has died, so later ones must not die too.
    let make = move || {
        assert_ne!(
            std::thread::current().name(),
            Some("ringpull-w1"),
            "no database"
        );
        let database = database.lock().unwrap().take();
        move |_: &Message<'_>| retry_if(database.as_ref().is_none_or(|it| it.recv().is_err()))
    };
    let builder = rig.builder().workers(1);
    let builder = builder.consume_timeout(Duration::from_millis(100));
    let consumer = builder.start_with(make).unwrap();
    rig.send(&ringpull_mock::Message::new("order"));
    let error = consumer.monitor().wait(PATIENCE).unwrap().unwrap_err();
    drop(release);
    assert_eq!(
        error.to_string(),
        "the consumer has failed: thread ringpull-w1 panicked"
    );
    rig.wait_until_left();
}
