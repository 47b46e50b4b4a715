//! One member's share of 1,600 queues on 16 brokers, in a group of 50.

use std::{hint::black_box, time::Duration};

use criterion::Criterion;
use ringpull_core::allocation::{
    Average, Circle, Configured, ConsistentHash, MachineRoom, NearbyRoom, Queue, Rooms, Share,
    Strategy,
};

/// Names start with a room of five characters.
struct Named;

impl Rooms for Named {
    fn of_queue<'a>(&'a self, queue: Queue<'a>) -> &'a str {
        &queue.broker()[..5]
    }

    fn of_member<'a>(&'a self, id: &'a str) -> &'a str {
        &id[..5]
    }
}

fn strategies(criterion: &mut Criterion) {
    let names = |count: usize, per_room: usize| -> Vec<String> {
        let name = |n| format!("room{}@{n:02}", n / per_room);
        (0..count).map(name).collect()
    };
    let (brokers, members) = (names(16, 4), names(50, 17));
    let queues: Vec<Queue<'_>> = brokers
        .iter()
        .flat_map(|broker| (0..100).map(move |id| Queue::new("orders", broker, id)))
        .collect();
    let share = Share::new("billing", &queues, &members, 25);
    let all: [&dyn Strategy; 6] = [
        &Average,
        &Circle,
        &Configured::new(queues[..32].to_vec()),
        &MachineRoom::new(["room0", "room1"]),
        &NearbyRoom::new(Average, Named),
        &ConsistentHash::default(),
    ];
    for strategy in all {
        criterion.bench_function(&format!("allocation/{}", strategy.name()), |bencher| {
            bencher.iter(|| {
                let mut sum = 0;
                let done = strategy.allocate(black_box(&share), &mut |index| sum += index);
                done.map(|()| sum).expect("the input is valid")
            });
        });
    }
}

fn main() {
    let quick = Criterion::default().sample_size(20);
    let quick = quick.warm_up_time(Duration::from_millis(100));
    let quick = quick.measurement_time(Duration::from_millis(500));
    strategies(&mut quick.configure_from_args());
}
