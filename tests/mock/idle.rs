//! A member of 64 empty queues must not spin. What it costs in a release build is for `perf/`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ringpull_mock::{Action, Mock, code};
use ringpull_tests::PATIENCE;

use crate::rig::sync::{Notes, pair};
use crate::rig::wire::{pull_reply, pulled_offset};
use crate::rig::{GROUP, Rig, TOPIC, process};

const QUEUES: u32 = 64;

/// Measures for a while after `change`. `rate` is the most requests a second for one queue.
fn stays_quiet(test: &str, rate: f64, change: fn(&ringpull_mock::Frame) -> Action) {
    if let Some(builder) = process::as_member() {
        return process::serve(builder.start(process::ack).unwrap());
    }
    let rig = Rig::with(Mock::start().unwrap(), QUEUES);
    let member = process::spawn(test, &rig, None);
    member.wait_for("every queue to start", PATIENCE, || {
        (rig.mock.committed_offsets(GROUP, TOPIC).len() == QUEUES as usize).then_some(())
    });
    let (requests, note) = pair::<Notes<i32>>();
    let broker = rig.mock.broker("broker-a");
    rig.mock.intercept(move |server, request| {
        note.push(request.code);
        match server == broker {
            true => change(request),
            false => Action::Pass,
        }
    });
    // Ends the pulls that are parked.
    rig.mock.cut_connections(broker);
    sleep(Duration::from_millis(800));

    let (began, cpu_before) = (Instant::now(), process::cpu_time(&member));
    requests.take();
    sleep(Duration::from_millis(1200));
    let (asked, cpu) = (requests.len(), process::cpu_time(&member) - cpu_before);
    let spent = began.elapsed();
    println!("{asked} requests and {cpu:?} of CPU in {spent:?}");
    // A slow machine may put the reconnection here: a lock, a commit and two pulls for each queue.
    let allowed = f64::from(QUEUES) * (4.0 + rate * spent.as_secs_f64());
    assert!(asked as f64 <= allowed, "{asked} requests");
    assert!(cpu < spent / 4, "{cpu:?} of CPU");

    rig.mock.stop_intercepting();
    rig.publish(0..QUEUES.into());
    rig.ledger.wait_for_all(0..QUEUES.into(), PATIENCE);
}

#[test]
fn with_the_broker_up() {
    stays_quiet("idle::with_the_broker_up", 0.5, |_| Action::Pass);
}

#[test]
fn with_the_broker_down() {
    stays_quiet("idle::with_the_broker_down", 3.0, |_| Action::Close);
}

#[test]
fn with_a_broker_that_holds_no_pull() {
    stays_quiet("idle::with_a_broker_that_holds_no_pull", 4.5, |request| {
        // Slow enough that a queue's second look is sent before its pull is answered.
        sleep(Duration::from_millis(1));
        let empty = |offset| Action::Reply(pull_reply(code::PULL_NOT_FOUND, offset, offset));
        pulled_offset(request).map_or(Action::Pass, empty)
    });
}
