//! Consumers come and go, and leave nothing behind.

use std::fs;

use ringpull::{Builder, Consumer, Driver, Message, Outcome};
use ringpull_tests::{PATIENCE, wait_until};

use crate::containers::in_own_process;
use crate::rig::Rig;

fn count(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn leaves_nothing(rounds: usize, start: impl Fn(Builder) -> Consumer) {
    let body = || {
        let rig = Rig::new(1);
        let cycle = || {
            start(rig.builder().driver(Driver::IoUring))
                .shutdown(PATIENCE)
                .unwrap()
        };
        let held = || [count("/proc/self/fd"), count("/proc/self/task")];
        // The first leaves its loop's thread for the next.
        cycle();
        let before = held();
        (0..rounds).for_each(|_| cycle());
        // A shutdown does not wait long for a thread that is slow, and the next start then needs another.
        wait_until("descriptors and threads to go", PATIENCE, || {
            held()
                .iter()
                .zip(before)
                .all(|(&now, then)| now <= then + 8)
        });
    };
    in_own_process(&[], body, |_| {});
}

#[test]
fn more_consumers_than_a_process_has_descriptors_start_and_stop() {
    leaves_nothing(1100, |builder| {
        builder
            .inline()
            .start(|_: &Message<'_>| Outcome::Ack)
            .unwrap()
    });
}

#[test]
fn so_do_those_with_async_handlers() {
    leaves_nothing(50, |builder| {
        builder
            .start_local(|_| async |_: &Message<'_>| Outcome::Ack)
            .unwrap()
    });
}
