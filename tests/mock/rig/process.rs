//! A member in a process of its own, which can be killed and measured.
//!
//! The test runs itself again. There [`as_member`] gives it a builder, and it ends in [`serve`].

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use ringpull::{Builder, Consumer, Message, Outcome};
use ringpull_tests::{Child, PATIENCE};

use super::{Rig, TOPIC, log, member_of, number};

const NAME_SERVER: &str = "RINGPULL_TEST_NAME_SERVER";
const OFFSET_DIR: &str = "RINGPULL_TEST_OFFSET_DIR";

/// Starts the test called `test` as a member. What it passes to [`ack`] goes into the ledger.
/// With `offset_dir` it broadcasts.
pub(crate) fn spawn(test: &str, rig: &Rig, offset_dir: Option<&Path>) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", test, "--nocapture"])
        .env(NAME_SERVER, rig.mock.name_server())
        .envs(offset_dir.map(|dir| (OFFSET_DIR, dir)));
    let ledger = rig.ledger.clone();
    Child::spawn_with(&mut command, move |line| {
        if let Some((_, sequence)) = line.split_once("acked ") {
            ledger.record(sequence.parse().unwrap());
        }
    })
}

pub(crate) fn as_member() -> Option<Builder> {
    let builder = member_of(&env::var(NAME_SERVER).ok()?, TOPIC);
    log::capture_warnings();
    Some(match env::var_os(OFFSET_DIR) {
        Some(dir) => builder.broadcast().offset_dir(dir),
        None => builder,
    })
}

pub(crate) fn ack(message: &Message<'_>) -> Outcome {
    println!("acked {}", number(message));
    Outcome::Ack
}

/// Runs until the test closes our stdin, or ends.
pub(crate) fn serve(consumer: Consumer) {
    io::stdin().lines().for_each(drop);
    consumer.shutdown(PATIENCE).unwrap();
}

/// A size in `/proc/self/status`, such as `VmRSS`, in bytes.
pub(crate) fn own_memory(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    let kib: usize = line.split_whitespace().nth(1).unwrap().parse().unwrap();
    kib << 10
}

pub(crate) fn cpu_time(child: &Child) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    let user_and_system = fields.skip(11).take(2);
    let ticks: u64 = user_and_system.map(|n| n.parse::<u64>().unwrap()).sum();
    Duration::from_millis(10 * ticks)
}
