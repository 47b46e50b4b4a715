//! A slave takes its master's place: elected by a controller, or acting until the master is back.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use ringpull::{Order, Outcome, Stall, StartFrom};
use ringpull_core::unstable::wire::code::{request, response};
use ringpull_tests::{Cluster, Ledger, PATIENCE, Queue, sequence_of, wait_until};

use crate::rig::{Rig, stop};

const FIRST: &str = "broker-a";
const SECOND: &str = "broker-a-slave";
const REPLICA_INFO: i32 = 1004;
const QUEUES: u32 = 4;
const PER_ROUND: u64 = 800;

/// The ids and addresses of `broker-a` in a topic's route.
fn replicas(cluster: &Cluster, topic: &str) -> Vec<(String, String)> {
    let reply = cluster.request("namesrv", request::ROUTE, &[("topic", topic)], &[]);
    if reply.code != response::SUCCESS {
        return Vec::new();
    }
    let route = reply.json();
    let listed = route["brokerDatas"][0]["brokerAddrs"].as_object().unwrap();
    let pair = |(id, address): (&String, &serde_json::Value)| {
        (id.clone(), address.as_str().unwrap().to_owned())
    };
    listed.iter().map(pair).collect()
}

#[track_caller]
fn wait_until_master(rig: &Rig<'_>, server: &str) {
    let master = ("0".to_owned(), rig.cluster.address(server).to_string());
    wait_until(&format!("{server} to be master"), PATIENCE, || {
        replicas(rig.cluster, &rig.topic).contains(&master)
    });
}

/// Waits until the controller may elect either replica.
#[track_caller]
fn wait_until_in_step(cluster: &Cluster) {
    wait_until("two replicas in step", PATIENCE, || {
        let reply = cluster.request("controller", REPLICA_INFO, &[("brokerName", FIRST)], &[]);
        reply.code == response::SUCCESS && reply.json()["syncStateSet"][1].is_number()
    });
}

/// Gives each queue of `server` a quarter of `numbers`.
#[track_caller]
fn send(rig: &Rig<'_>, server: &str, numbers: Range<u64>) {
    let each = (numbers.end - numbers.start) / u64::from(QUEUES);
    for queue_id in 0..QUEUES {
        let queue = Queue {
            broker: server.to_owned(),
            queue_id,
            ..rig.first_queue()
        };
        let first = numbers.start + u64::from(queue_id) * each;
        rig.send_batches(&queue, first..first + each);
    }
}

#[test]
fn an_elected_master_is_followed_after_a_kill_and_after_a_freeze() {
    let cluster = Cluster::builder().slave().controller().start();
    let rig = Rig::without_topic(&cluster, "elected");
    rig.configure_topic(FIRST, QUEUES, 6);
    let members = [Order::Concurrent, Order::Orderly].map(|order| {
        let (group, ledger) = (rig.another_group(), Ledger::new());
        let (builder, seen) = (group.impatient_via(&cluster.name_server()), ledger.clone());
        // Slow enough for each fault to find a backlog.
        let consumer = builder.order(order).workers(2).start(move |message| {
            thread::sleep(Duration::from_millis(5));
            seen.record_in(message.queue().id(), sequence_of(message.body()));
            Outcome::Ack
        });
        (order, ledger, consumer.unwrap())
    });
    let wait_for_all = |end| {
        (members.iter()).for_each(|(_, ledger, _)| ledger.wait_for_all(0..end, PATIENCE));
    };
    let send_and_interrupt = |server, round: u64| {
        wait_until_in_step(&cluster);
        send(&rig, server, round * PER_ROUND..(round + 1) * PER_ROUND);
        wait_until("the round to begin", PATIENCE, || {
            (members.iter()).all(|(_, ledger, _)| ledger.distinct() > round * PER_ROUND)
        });
    };
    wait_until("the slave to copy the topic", PATIENCE, || {
        let fields = [("topic", &*rig.topic)];
        let config = cluster.request(SECOND, request::TOPIC_CONFIG, &fields, &[]);
        config.code == response::SUCCESS
    });

    send_and_interrupt(FIRST, 0);
    cluster.kill(FIRST);
    wait_until_master(&rig, SECOND);
    send(&rig, SECOND, PER_ROUND..2 * PER_ROUND);
    wait_for_all(2 * PER_ROUND);

    cluster.start(FIRST);
    send_and_interrupt(SECOND, 2);
    cluster.freeze(SECOND);
    wait_until_master(&rig, FIRST);
    send(&rig, FIRST, 3 * PER_ROUND..4 * PER_ROUND);
    wait_for_all(4 * PER_ROUND);
    cluster.thaw(SECOND);

    for (order, ledger, consumer) in members {
        stop(consumer);
        let tally = ledger.tally(0..4 * PER_ROUND);
        println!("{order:?}: {tally:?}");
        assert_eq!((tally.lost, tally.unexpected), (0, 0));
        match order {
            Order::Concurrent => assert_eq!(tally.repeated, 0),
            // A lock that lapses with the frozen master takes the uncommitted progress with it.
            _ => assert_eq!(tally.out_of_order, 0),
        }
    }
}

#[test]
fn a_slave_that_acts_as_master_starts_no_queue_for_want_of_an_offset() {
    let builder = Cluster::builder().slave();
    let cluster = builder.set("enableSlaveActingMaster", "true").start();
    cluster.run(&[
        "restart",
        "namesrv",
        "--kill",
        "--set=supportActingMaster=true",
    ]);
    let rig = Rig::without_topic(&cluster, "acting");
    cluster.create_topic(&rig.topic, 1, &[]);
    cluster.create_group(&rig.group, &[]);
    let (queue, newcomers) = (rig.first_queue(), rig.another_group());
    rig.send_batches(&queue, 0..100);
    let copy = cluster.wait_for_copy(&queue, 100);

    // A read-only topic of a real master looks the same in its route, and must not keep anyone waiting.
    rig.configure_topic(FIRST, 1, 4);
    newcomers.finish(newcomers.seen.start(newcomers.builder()), 0..100);
    rig.configure_topic(FIRST, 1, 6);

    // The master keeps the offset at an orderly stop, which comes before the slave could copy it.
    cluster.freeze(SECOND);
    cluster.store_offset(&rig.group, &queue, 40);
    cluster.stop(FIRST);
    cluster.thaw(SECOND);
    wait_until_master(&rig, SECOND);
    assert_eq!(cluster.stored_offset(&rig.group, &copy), None);

    let member = rig.impatient_via(&cluster.name_server());
    let consumer = rig.seen.start(member.start_from(StartFrom::Last));
    rig.wait_for_queue(&consumer, "the queue to wait for the master", |stats| {
        stats.stall == Some(Stall::Refused(response::OFFSET_NOT_FOUND))
    });
    assert_eq!(cluster.stored_offset(&rig.group, &copy), None);

    cluster.start(FIRST);
    rig.finish(consumer, 40..100);
}
