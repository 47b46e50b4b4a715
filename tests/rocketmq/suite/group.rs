//! Groups of several members, with Java among them.

use ringpull::allocation::{
    AllocationError, Average, Circle, Configured, ConsistentHash, NearbyRoom, Queue, Rooms, Share,
    Strategy,
};
use ringpull::{Builder, Consumer, Outcome};
use ringpull_tests::{JavaConsumer, PATIENCE, full_run, wait_until};

use crate::log;
use crate::rig::{Rig, stop};

/// Waits until the broker lists exactly these members, and they share the queues out.
#[track_caller]
fn settle(rig: &Rig<'_>, java: Option<&JavaConsumer>, ours: &[Consumer]) {
    wait_until("the member list", PATIENCE, || {
        rig.cluster.members(&rig.group).len() == ours.len() + usize::from(java.is_some())
    });
    rig.wait_for_one_owner_each(|| {
        let shares = ours.iter().map(|consumer| rig.held_by(consumer));
        shares
            .chain(java.map(|java| java.assigned(&rig.topic)))
            .collect()
    });
}

#[test]
fn members_join_and_leave_beside_java_under_load() {
    let rig = Rig::new("mixed", 12);
    let join = || {
        rig.seen.start_with(rig.builder(), |sequence, message| {
            match (sequence % 20, message.reconsume_times()) {
                (0, 0) => Outcome::Retry,
                _ => Outcome::Ack,
            }
        })
    };
    let mut ours = vec![join()];
    let java = rig.java_member(&["--fail-every", "20"]);
    let load = rig.load();
    let step = if full_run() { 1 } else { 5 };
    for count in (1..=6)
        .step_by(step)
        .chain((1..6).rev().step_by(step.min(4)))
    {
        ours.drain(count.min(ours.len())..).for_each(stop);
        ours.resize_with(count, join);
        settle(&rig, Some(&java), &ours);
        java.wait_for_messages(java.messages().len() + 5);
        rig.seen.wait_for_more(5);
    }
    java.stop();
    settle(&rig, None, &ours);

    let sent = load.finish();
    rig.seen.wait_for(sent.clone());
    rig.wait_until_committed();
    ours.into_iter().for_each(stop);
    assert_eq!(rig.seen.ledger.tally(sent).unexpected, 0);
}

#[test]
fn handovers_between_our_members_repeat_nothing() {
    let rig = Rig::new("fenced", 4);
    let join = || {
        rig.seen.start_with(rig.builder(), |_, _| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            Outcome::Ack
        })
    };
    let mut ours = vec![join()];
    let load = rig.load();
    for count in [2, 3, 1] {
        rig.seen.wait_for_more(20);
        ours.drain(..ours.len().saturating_sub(count))
            .for_each(stop);
        ours.resize_with(count, join);
        settle(&rig, None, &ours);
    }
    rig.finish(ours.remove(0), load.finish());
}

/// The shares of an agreed strategy fit together, and differ from those of the default.
#[track_caller]
fn share_with_java(name: &str, strategy: impl Strategy + Send + Sync + 'static) {
    let rig = Rig::new(name, 16);
    let consumer = rig.seen.start(rig.builder().strategy(strategy));
    let java = rig.java_member(&["--strategy", name]);
    let shares =
        rig.wait_for_one_owner_each(|| vec![rig.held_by(&consumer), java.assigned(&rig.topic)]);
    let queues = rig.cluster.queues(&rig.topic);
    assert!(
        queues.chunks(16).all(|half| half != shares[0]),
        "{shares:?}"
    );

    rig.send(0..64);
    rig.seen.wait_for(0..64);
    assert_eq!(rig.seen.calls().len(), 2 * shares[0].len());
    assert_eq!(java.kill().len(), 2 * shares[1].len());
}

#[test]
fn the_circle_is_shared_with_java() {
    share_with_java("circle", Circle);
}

#[test]
fn the_hash_ring_is_shared_with_java() {
    share_with_java("consistent-hash", ConsistentHash::new(10));
}

struct OddQueues;

impl Strategy for OddQueues {
    fn name(&self) -> &str {
        "ODD"
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        (1..share.queues().len()).step_by(2).for_each(take);
        Ok(())
    }
}

/// A room for each broker. A member's instance name is that of its broker.
struct BrokerRooms;

impl Rooms for BrokerRooms {
    fn of_queue<'a>(&'a self, queue: Queue<'a>) -> &'a str {
        queue.broker()
    }

    fn of_member<'a>(&'a self, id: &'a str) -> &'a str {
        id.split_once("@ringpull-").map_or("", |(_, name)| name)
    }
}

#[test]
fn configured_nearby_and_own_strategies_choose_the_queues() {
    let rig = Rig::new("chosen", 2);
    let queues = rig.cluster.queues(&rig.topic);
    let expect = |builder: Builder, indices: &[usize]| {
        let consumer = rig.seen.start(builder);
        let share: Vec<_> = indices.iter().map(|&index| queues[index].clone()).collect();
        wait_until("the share", PATIENCE, || rig.held_by(&consumer) == share);
        consumer
    };
    let listed = Configured::new([(rig.topic.clone(), "broker-b", 0)]);
    stop(expect(rig.builder().strategy(listed), &[2]));
    stop(expect(rig.builder().strategy(OddQueues), &[1, 3]));

    let near = |room| {
        rig.builder()
            .strategy(NearbyRoom::new(Average, BrokerRooms))
            .instance_name(room)
    };
    // "broker-b" sorts before "broker-c", so the default would give it the first half.
    let _roomless = expect(near("broker-c"), &[0, 1, 2, 3]);
    stop(expect(near("broker-b"), &[0, 2, 3]));
}

#[test]
fn equal_ids_and_different_subscriptions_are_reported() {
    let rig = Rig::single("twins");
    let twin = || rig.seen.start(rig.builder().instance_name(&rig.group));
    let twins = [twin(), twin()];
    log::wait_for_line(&["WARN", "listed twice", twins[0].client_id()]);
    drop(twins);

    let differing =
        ["paid", "due"].map(|tag| rig.seen.start(rig.member().subscribe(&rig.topic, tag)));
    assert_ne!(differing[0].client_id(), differing[1].client_id());
    log::wait_for_line(&["WARN", "subscribe differently", &rig.topic, "paid", "due"]);
}
