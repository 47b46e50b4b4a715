//! A master and its readable slave.

use ringpull::Stall;
use ringpull_core::unstable::wire::code::request;
use ringpull_tests::{Cluster, PATIENCE, wait_until};

use crate::rig::{Rig, stop};

const SLAVE: &str = "broker-a-slave";

#[test]
fn the_slave_is_read_when_suggested_and_when_the_master_is_gone() {
    // At this ratio every backlog counts as cold, for which the master suggests its slave.
    let cluster = Cluster::builder()
        .slave()
        .set("accessMessageInMemoryMaxRatio", "0")
        .start();
    let rig = Rig::without_topic(&cluster, "copied");
    cluster.create_topic(&rig.topic, 1, &[]);
    cluster.create_group(&rig.group, &[]);
    let queue = cluster.queues(&rig.topic).remove(0);
    rig.send(0..500);
    let copy = cluster.wait_for_copy(&queue, 500);
    if !cluster.is_5x() {
        // 4.9 copies topics and groups on a timer, and offsets just after them.
        cluster.store_offset(&rig.group, &cluster.queues(&rig.topic)[0], 1);
        wait_until("the slave's settings", PATIENCE, || {
            cluster.stored_offset(&rig.group, &copy) == Some(1)
        });
        cluster.store_offset(&rig.group, &cluster.queues(&rig.topic)[0], 0);
    }

    let route = cluster.proxied();
    let member = || {
        rig.member_via(&route.name_server())
            .subscribe(&rig.topic, "*")
    };
    let consumer = rig.seen.start(member());
    rig.seen.wait_for(0..500);
    rig.wait_until_committed();
    assert!(route.broker(SLAVE).requests(request::PULL) > 1);

    consumer.pause();
    wait_until("the pause", PATIENCE, || {
        let mut queues = consumer.stats().queues.into_iter();
        queues.all(|queue| queue.stall == Some(Stall::Paused))
    });
    rig.send(500..1000);
    cluster.wait_for_copy(&queue, 1000);
    cluster.kill("broker-a");
    assert!(rig.seen.ledger.distinct() < 1000);
    consumer.resume();
    rig.seen.wait_for(0..1000);
    wait_until("the slave to take the commit", PATIENCE, || {
        cluster.stored_offset(&rig.group, &copy) == Some(1000)
    });

    // A member that starts now has only the slave to ask.
    stop(consumer);
    let consumer = rig.seen.start(member());
    rig.wait_until_reading(&consumer, 1);

    // The master comes back with an older offset, to which nothing must step back.
    cluster.start("broker-a");
    rig.send(1000..1100);
    rig.finish(consumer, 0..1100);
}
