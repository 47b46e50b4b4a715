//! Servers that die, move, go silent or lose track of us.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringpull::{Outcome, Stall};
use ringpull_mock::{Action, Mock, QueueId, code};
use ringpull_tests::{PATIENCE, Proxy, wait_until};

use crate::rig::sync::{Latch, Notes, pair};
use crate::rig::wire::{DeadPort, pull_reply, pulled_offset, refusal};
use crate::rig::{GROUP, Rig, log, number, numbered, queue};

const SHORT_TIMEOUT: Duration = Duration::from_millis(1500);
/// Only a pull's reply is this large.
const LARGE_FRAME: usize = 2000;

#[test]
fn a_broker_that_goes_silent_is_reconnected_while_the_other_is_read() {
    let rig = Rig::with(Mock::builder().brokers(2).start().unwrap(), 1);
    let route = rig.proxied(&["broker-a", "broker-b"]);
    let (latch, hold) = pair::<Latch>();
    let builder = rig.builder_at(&route.name_server());
    let consumer = rig.start(builder.request_timeout(SHORT_TIMEOUT), move |message| {
        if number(message) == 0 {
            hold.pass();
        }
        Outcome::Ack
    });
    rig.publish_to(&queue(0), 0..1);
    latch.wait_for_arrivals(1);

    let silent = route.broker("broker-a");
    let connections = silent.accepted_connections();
    silent.stall();
    latch.open();
    rig.publish_to(&queue(0), 100..200);
    rig.publish_to(&QueueId::new("broker-b", 0), 1..100);
    rig.ledger.wait_for_all(0..100, PATIENCE);
    wait_until("a new connection", PATIENCE, || {
        silent.accepted_connections() > connections
    });
    silent.resume();
    rig.wait_until_committed();
    rig.finish(consumer, 0..200);
}

fn recovers_from_half_a_frame(set_trap: fn(&Proxy, usize)) {
    let rig = Rig::new(2);
    rig.publish(0..1000);
    let route = rig.proxied(&["broker-a"]);
    set_trap(route.broker("broker-a"), LARGE_FRAME);
    let builder = rig.builder_at(&route.name_server());
    let consumer = rig.record(builder.request_timeout(SHORT_TIMEOUT));
    rig.finish(consumer, 0..1000);
    assert_eq!(route.broker("broker-a").broken_frames(), 1);
}

#[test]
fn silence_in_mid_frame_loses_nothing() {
    recovers_from_half_a_frame(Proxy::stall_mid_frame);
}

#[test]
fn a_close_in_mid_frame_loses_nothing() {
    recovers_from_half_a_frame(Proxy::cut_mid_frame);
}

#[test]
fn a_broker_that_moves_is_followed_though_its_old_address_is_only_silent() {
    let rig = Rig::new(2);
    let route = rig.proxied(&["broker-a"]);
    let consumer = rig.record(rig.builder_at(&route.name_server()));
    rig.publish(0..50);
    rig.wait_until_committed();
    route.broker("broker-a").stall();
    let broker = rig.mock.broker("broker-a");
    rig.mock.restart_on_new_port(broker).unwrap();
    rig.publish(50..100);
    rig.finish(consumer, 0..100);
}

#[test]
fn a_slave_serves_the_backlog_and_the_master_returns_to_no_step_back() {
    let mock = Mock::builder().settings(|settings| settings.slave_reads = true);
    let rig = Rig::with(mock.start().unwrap(), 2);
    rig.mock.add_broker("broker-a", 1).unwrap();
    let consumer = rig.record(rig.builder());
    rig.publish(0..100);
    rig.wait_until_committed();

    let master = rig.mock.broker("broker-a");
    rig.mock.crash(master);
    rig.publish(100..500);
    rig.ledger.wait_for_all(0..500, PATIENCE);
    rig.mock.restart(master).unwrap();
    wait_until("the member to join the master again", PATIENCE, || {
        rig.mock
            .with_model(|model, _| model.members(master, GROUP).len() == 1)
    });
    rig.publish(500..600);
    rig.finish(consumer, 0..600);

    let successor = rig.record(rig.builder());
    rig.publish(600..610);
    rig.finish(successor, 0..610);
}

#[test]
fn a_slave_that_does_not_advance_is_left_for_the_master() {
    let mock = Mock::builder().settings(|settings| {
        (settings.slave_reads, settings.suggested_replica) = (true, 1);
    });
    let rig = Rig::with(mock.start().unwrap(), 1);
    let slave = rig.mock.add_broker("broker-a", 1).unwrap();
    let (slave_pulls, note) = pair::<Notes<u64>>();
    rig.mock.intercept(move |server, request| {
        let Some(offset) = pulled_offset(request).filter(|_| server == slave) else {
            return Action::Pass;
        };
        note.push(offset);
        let reply = pull_reply(code::PULL_RETRY, offset, 5000);
        Action::Reply(reply.with("suggestWhichBrokerId", 1))
    });
    rig.publish(0..5000);
    rig.finish(rig.record(rig.builder()), 0..5000);
    // The backlog takes 157 pulls, of which 16 are in flight at a time.
    let asked = slave_pulls.len();
    assert!((1..=64).contains(&asked), "{asked}");
}

#[test]
fn a_broker_that_forgot_the_subscription_gets_a_heartbeat_at_once() {
    for answer in [code::SUBSCRIPTION_NOT_FOUND, code::SUBSCRIPTION_STALE] {
        let rig = Rig::new(1);
        rig.publish(0..10);
        let (refused, note) = pair::<Notes<()>>();
        let mut has_heard = false;
        rig.mock.intercept(move |_, request| {
            has_heard |= request.code == code::HEARTBEAT && note.len() > 0;
            if has_heard || pulled_offset(request).is_none() {
                return Action::Pass;
            }
            note.push(());
            refusal(answer, "the consumer's subscription not exist")
        });
        rig.finish(rig.record(rig.builder()), 0..10);
        // Waiting for the regular heartbeat would take 14 attempts.
        assert!((1..10).contains(&refused.len()), "{}", refused.len());
    }
}

#[test]
fn a_dead_an_empty_and_a_silent_name_server_are_passed_over() {
    let (rig, dead) = (Rig::new(2), DeadPort::new());
    let empty = rig.mock.add_name_server().unwrap();
    (rig.mock).with_model(|model, _| model.set_registered(empty, false));
    let good = rig.mock.address(rig.mock.name_server_id());
    let silent = Proxy::new(good);
    silent.stall();
    let (dead_at, empty_at) = (dead.address(), rig.mock.address(empty));
    let list = format!("{dead_at};{empty_at};{};{good}", silent.address());
    rig.publish(0..50);
    rig.finish(rig.record(rig.builder_at(&list)), 0..50);
    log::wait_for_line(&["unreachable", &dead_at.to_string()]);
}

#[test]
fn the_last_good_route_serves_while_no_name_server_has_one() {
    let rig = Rig::new(2);
    let consumer = rig.record(rig.builder());
    rig.wait_until_reading(&consumer, 2);
    let name_server = rig.mock.name_server_id();
    (rig.mock).with_model(|model, _| model.set_registered(name_server, false));
    let asked = rig.mock.request_count(code::ROUTE);
    wait_until("empty answers", PATIENCE, || {
        rig.mock.request_count(code::ROUTE) >= asked + 4
    });
    rig.publish(0..50);
    rig.ledger.wait_for_all(0..50, PATIENCE);

    rig.mock.intercept(|_, request| match request.code {
        code::ROUTE => Action::Close,
        _ => Action::Pass,
    });
    log::wait_for_line(&["unreachable", &rig.mock.name_server()]);
    rig.publish(50..100);
    rig.finish(consumer, 0..100);
}

#[test]
fn each_address_of_a_host_name_is_tried_and_the_name_is_looked_up_again() {
    let (rig, dead) = (Rig::new(1), [DeadPort::new(), DeadPort::new()]);
    let first = Proxy::new(rig.mock.address(rig.mock.name_server_id()));
    let records = vec![dead[0].address(), first.address(), dead[1].address()];
    let records: Arc<Mutex<Vec<SocketAddr>>> = Arc::new(Mutex::new(records));
    let dns = records.clone();
    let builder = rig.builder_at("mq.test:9876").resolver(move |host, port| {
        assert_eq!((host, port), ("mq.test", 9876));
        Ok(dns.lock().unwrap().clone())
    });
    let consumer = rig.record(builder);
    rig.wait_until_reading(&consumer, 1);

    let second = rig.mock.add_name_server().unwrap();
    *records.lock().unwrap() = vec![rig.mock.address(second)];
    first.stall();
    first.cut();
    rig.mock.create_topic("refunds", 1).unwrap();
    rig.mock.publish("refunds", &numbered(0)).unwrap();
    consumer.subscribe("refunds", "*").unwrap();
    rig.finish(consumer, 0..1);
}

#[test]
fn delivery_does_not_wait_for_a_slow_look_up() {
    let rig = Rig::new(2);
    let name_server = rig.mock.name_server_id();
    let address = rig.mock.address(name_server);
    let ((latch, slow_dns), look_ups) = (pair::<Latch>(), Notes::default());
    let builder = rig.builder_at("mq.test:9876").resolver(move |_, _| {
        if look_ups.push(()) > 1 {
            slow_dns.pass();
        }
        Ok(vec![address])
    });
    let consumer = rig.record(builder);
    rig.mock.cut_connections(name_server);
    // Wants a route now, and so a new connection.
    consumer.subscribe("refunds", "*").unwrap();
    latch.wait_for_arrivals(1);
    rig.publish(0..50);
    rig.finish(consumer, 0..50);
    latch.open();
}

#[test]
fn a_queue_says_that_its_broker_is_unreachable() {
    let rig = Rig::logged(1);
    let consumer = rig.record(rig.builder());
    rig.wait_until_reading(&consumer, 1);
    let broker = rig.mock.broker("broker-a");
    rig.mock.intercept(move |server, _| match server == broker {
        true => Action::Close,
        false => Action::Pass,
    });
    rig.mock.cut_connections(broker);
    rig.wait_for_queue(&consumer, |queue| queue.stall == Some(Stall::Unreachable));
    log::wait_for_line(&["unreachable", &rig.broker_address().to_string()]);
    rig.mock.stop_intercepting();
    rig.publish(0..10);
    rig.finish(consumer, 0..10);
}

#[test]
fn retry_start_waits_for_a_name_server() {
    let rig = Rig::new(1);
    rig.publish(0..10);
    rig.mock.intercept(|_, _| Action::Close);
    let consumer = rig.record(rig.builder().retry_start(true));
    assert!(consumer.stats().queues.is_empty());
    rig.mock.stop_intercepting();
    rig.finish(consumer, 0..10);
}
