//! Worked examples of each strategy. The real-broker suite compares them with Java's classes.

use ringpull_core::allocation::{
    AllocationError, Average, Circle, Configured, ConsistentHash, MachineRoom, NearbyRoom, Queue,
    Rooms, Share, Strategy, java_order,
};

fn queues(brokers: &[&'static str], each: u32) -> Vec<Queue<'static>> {
    let of = |&broker| (0..each).map(move |id| Queue::new("T", broker, id));
    brokers.iter().flat_map(of).collect()
}

fn share(
    strategy: &dyn Strategy,
    queues: &[Queue<'_>],
    members: &[&str],
    own: usize,
) -> Result<Vec<usize>, AllocationError> {
    let mut taken = Vec::new();
    let share = Share::new("g", &queues, &members, own);
    strategy.allocate(&share, &mut |index| taken.push(index))?;
    Ok(taken)
}

fn shares(strategy: &dyn Strategy, queues: &[Queue<'_>], members: &[&str]) -> Vec<Vec<usize>> {
    let of = |own| share(strategy, queues, members, own).unwrap();
    (0..members.len()).map(of).collect()
}

/// The room is whatever precedes `@`.
struct Prefix;

impl Rooms for Prefix {
    fn of_queue<'a>(&'a self, queue: Queue<'a>) -> &'a str {
        self.of_member(queue.broker())
    }

    fn of_member<'a>(&'a self, id: &'a str) -> &'a str {
        id.split_once('@').map_or("", |(room, _)| room)
    }
}

#[test]
fn names_sort_by_utf16_unit() {
    let names = ["", "a", "ab", "é", "\u{D7FF}", "\u{E000}", "\u{FFFF}", "😀"];
    for a in names {
        for b in names {
            assert_eq!(java_order(a, b), a.encode_utf16().cmp(b.encode_utf16()));
        }
    }
    assert!(Queue::new("T", "b", 9) < Queue::new("T", "b", 10));
    assert!(Queue::new("T", "b10", 1) < Queue::new("T", "b9", 0));
}

#[test]
fn average_gives_blocks_and_circle_deals() {
    let (five, members) = (queues(&["b"], 5), ["x", "y", "z"]);
    let blocks = [&[0, 1][..], &[2, 3], &[4]];
    assert_eq!(shares(&Average, &five, &members), blocks);
    let hands = [&[0, 3][..], &[1, 4], &[2]];
    assert_eq!(shares(&Circle, &five, &members), hands);
    let scarce = [&[0][..], &[1], &[]];
    assert_eq!(shares(&Average, &five[..2], &members), scarce);
}

#[test]
fn configured_ignores_membership_and_other_topics() {
    let listed = Configured::new([("T", "b", 2), ("U", "b", 1), ("T", "b", 0)]);
    assert_eq!(share(&listed, &queues(&["b"], 4), &[], 0), Ok(vec![0, 2]));
}

#[test]
fn machine_room_divides_only_its_rooms() {
    let all = queues(&["east", "east@a", "east@b@", "east@c@d", "west@a"], 2);
    let found = shares(&MachineRoom::new(["east"]), &all, &["x", "y", "z"]);
    assert_eq!(found, [&[2, 5][..], &[3], &[4]]);
}

#[test]
fn nearby_shares_a_room_without_members_among_all() {
    let nearby = NearbyRoom::new(Average, Prefix);
    assert_eq!(nearby.name(), "MACHINE_ROOM_NEARBY-AVG");
    let all = queues(&["east@a", "north@a", "west@a"], 2);
    let found = shares(&nearby, &all, &["east@1", "west@1", "west@2"]);
    assert_eq!(found, [&[0, 1, 2][..], &[4, 3], &[5]]);
    let homeless = share(&nearby, &all, &["east@1", "nowhere"], 0);
    assert_eq!(homeless, Err(AllocationError::MemberWithoutRoom(1)));
}

#[test]
fn the_ring_covers_every_queue_and_a_joiner_only_takes() {
    let (ring, all) = (ConsistentHash::default(), queues(&["a", "b"], 100));
    let before = shares(&ring, &all, &["x", "y"]);
    let after = shares(&ring, &all, &["x", "y", "z"]);
    let mut owned = after.concat();
    owned.sort_unstable();
    assert_eq!(owned, (0..200).collect::<Vec<_>>());
    assert!(!after[2].is_empty());
    for (before, after) in before.iter().zip(&after) {
        assert!(after.iter().all(|index| before.contains(index)));
    }
}

#[test]
fn empty_input_is_an_error_and_an_absent_member_gets_nothing() {
    let all = queues(&["east@a"], 2);
    let strategies: [&dyn Strategy; 5] = [
        &Average,
        &Circle,
        &MachineRoom::new(["east"]),
        &NearbyRoom::new(Circle, Prefix),
        &ConsistentHash::default(),
    ];
    for strategy in strategies {
        let error = |queues, members| share(strategy, queues, members, 0).unwrap_err();
        assert_eq!(error(&[], &["x"]), AllocationError::NoQueues);
        assert_eq!(error(&all, &[]), AllocationError::NoMembers);
        assert_eq!(error(&all, &[""]), AllocationError::EmptyId);
        assert_eq!(share(strategy, &all, &["x"], usize::MAX), Ok(vec![]));
    }
}
