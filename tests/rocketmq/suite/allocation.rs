//! The six strategies, and the sort order before them, against Apache's own classes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::Write;

use fastrand::Rng;
use ringpull_core::allocation::{
    AsQueue, Average, Circle, Configured, ConsistentHash, MachineRoom, NearbyRoom, Queue, Rooms,
    Share, Strategy, java_order,
};
use ringpull_core::unstable::filter::java_hash;
use ringpull_tests::{Child, Cluster, PATIENCE};

const CASES: u64 = 10_000;
/// `weak` is the ring with a hash that collides often, and can be negative.
const KINDS: [&str; 10] = [
    "average",
    "circle",
    "configured",
    "room",
    "hash",
    "weak",
    "nearby-average",
    "nearby-circle",
    "nearby-room",
    "nearby-hash",
];
/// The last two sort one way in UTF-8 and the other way in UTF-16.
const ROOMS: [&str; 5] = ["a", "b", "é", "\u{FF21}", "😀"];

type OwnedQueue = (String, String, u32);

/// The same rule as the oracle's: the first character, unless that is `?`.
struct Initials;

impl Rooms for Initials {
    fn of_queue<'a>(&'a self, queue: Queue<'a>) -> &'a str {
        self.of_member(queue.broker())
    }

    fn of_member<'a>(&'a self, id: &'a str) -> &'a str {
        let initial = id.chars().next().filter(|&initial| initial != '?');
        &id[..initial.map_or(0, char::len_utf8)]
    }
}

struct Case {
    kind: &'static str,
    points: u32,
    rooms: Vec<&'static str>,
    configured: Vec<OwnedQueue>,
    own_id: String,
    members: Vec<String>,
    queues: Vec<OwnedQueue>,
}

/// Mostly `room@number`, with the shapes that Java's `split` treats specially.
fn name(rng: &mut Rng) -> String {
    let (room, number) = (rng.choice(ROOMS).unwrap(), rng.u32(..12));
    match rng.u32(..200) {
        0 => String::new(),
        1 => format!("?@{number}"),
        2..8 => format!("@{number}"),
        8..14 => format!("{room}@"),
        14..20 => format!("{room}@{number}@@"),
        20..26 => format!("{room}@@{number}"),
        26..32 => room.to_owned(),
        _ => format!("{room}@{number}"),
    }
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("{item},")).collect()
}

impl Case {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let topic = rng.choice(["T", "orders", "%RETRY%g"]).unwrap();
        let widest = if rng.u32(..10) == 0 { 70 } else { 12 };
        let brokers: BTreeSet<_> = (0..rng.u32(..8)).map(|_| name(rng)).collect();
        let mut queues = Vec::new();
        for broker in brokers {
            queues.extend((0..rng.u32(1..=widest)).map(|id| (topic.into(), broker.clone(), id)));
        }
        rng.shuffle(&mut queues);
        let mut configured: Vec<_> = queues.iter().filter(|_| rng.bool()).cloned().collect();
        configured.push(("elsewhere".into(), "a@0".into(), 0));
        let members: Vec<_> = (0..rng.u32(..16)).map(|_| name(rng)).collect();
        let listed = rng.choice(&members).filter(|_| rng.u32(..20) != 0);
        Self {
            kind: KINDS[seed as usize % KINDS.len()],
            points: rng.choice([0, 1, 2, 3, 10, 10, 10, 10, 10, 70]).unwrap(),
            rooms: (ROOMS.into_iter().chain([""]).filter(|_| rng.bool())).collect(),
            own_id: listed.map_or("absent", String::as_str).to_owned(),
            configured,
            members,
            queues,
        }
    }

    fn question(&self) -> String {
        let argument = match self.kind.trim_start_matches("nearby-") {
            "configured" => list(self.configured.iter().map(AsQueue::as_queue)),
            "room" => list(&self.rooms),
            _ => self.points.to_string(),
        };
        let queues = list(self.queues.iter().map(AsQueue::as_queue));
        let members = list(&self.members);
        [self.kind, &argument, &self.own_id, &members, &queues].join("\t")
    }

    fn answer(&self) -> String {
        let ring = ConsistentHash::new(self.points);
        let inner: &dyn Strategy = match self.kind.trim_start_matches("nearby-") {
            "average" => &Average,
            "circle" => &Circle,
            "configured" => &Configured::new(&self.configured[..]),
            "room" => &MachineRoom::new(&self.rooms[..]),
            "hash" => &ring,
            _ => &ring.with_hash(|key| (java_hash(&key.concat()) % 50).into()),
        };
        let nearby = NearbyRoom::new(inner, Initials);
        let is_nearby = self.kind.starts_with("nearby-");
        let strategy = if is_nearby { &nearby } else { inner };

        let mut queues: Vec<_> = self.queues.iter().map(AsQueue::as_queue).collect();
        let mut members = self.members.clone();
        queues.sort_unstable();
        members.sort_unstable_by(|a, b| java_order(a, b));
        let own_index = members.iter().position(|id| *id == self.own_id);
        let share = Share::new("g", &queues, &members, own_index.unwrap_or(usize::MAX));
        let mut ours = Vec::new();
        match strategy.allocate(&share, &mut |index| ours.push(queues[index])) {
            Ok(()) => format!("{}\t{}", strategy.name(), list(ours)),
            Err(_) => format!("{}\terror", strategy.name()),
        }
    }
}

/// Java returns a configured list as given, other topics included. We take this topic's, in order.
fn comparable(answer: &str) -> String {
    let Some(queues) = answer.strip_prefix("CONFIG\t") else {
        return answer.to_owned();
    };
    let queues = queues.split_terminator(',');
    let mut queues: Vec<_> = queues.filter(|q| !q.starts_with("elsewhere/")).collect();
    queues.sort_unstable();
    list(queues)
}

#[test]
fn strategies_agree_with_java() {
    let cases: Vec<_> = (0..CASES).map(Case::new).collect();
    let oracle = Child::spawn(&mut Cluster::shared().java("AllocationOracle"));
    let questions: String = cases.iter().map(|case| case.question() + "\n").collect();
    let written = oracle.take_stdin().unwrap().write_all(questions.as_bytes());
    oracle.wait_for_success(PATIENCE * 3);
    written.unwrap();
    let answers = oracle.stdout_lines();
    assert_eq!(answers.len(), cases.len());

    let mut with_queues = BTreeMap::<_, u64>::new();
    for (seed, (case, java)) in cases.iter().zip(&answers).enumerate() {
        let (ours, java) = (comparable(&case.answer()), comparable(java));
        assert_eq!(ours, java, "seed {seed}: {}", case.question());
        *with_queues.entry(case.kind).or_default() += u64::from(java.ends_with(','));
    }
    // Agreeing on errors and empty shares alone would show little.
    assert!(with_queues.values().all(|&n| n >= 200), "{with_queues:?}");
}
