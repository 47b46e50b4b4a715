//! The firmware with a serial modem.

use std::collections::BTreeSet;
use std::ops::Range;
use std::process::Command;

use ringpull_tests::{Child, Cluster, PATIENCE, Signal, ringpull_binary, sequence_of};

use crate::backlog::{self, TOPIC, crc_of, producer};
use crate::board::{Board, image};

const GROUP: &str = "devices";
const FILTER: &str = "open || close";

pub(crate) fn boot(cluster: &Cluster) -> Board {
    let bridge = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../examples/firmware/bridge.py"
    );
    Board::boot(
        GROUP,
        Command::new(bridge).args([image("uart"), cluster.name_server()]),
    )
}

/// Returns the stack's high-water mark.
pub(crate) fn consume_alone(cluster: &Cluster) -> usize {
    let wanted = Vec::from_iter(backlog::plain());
    assert_eq!(wanted.len(), 1000);

    let mut board = boot(cluster);
    // The emulated line is slow on a busy host, so each step gets the whole bound.
    for count in (100..=wanted.len()).step_by(100) {
        board.wait_until(&format!("{count} messages"), || board.crcs().len() >= count);
    }
    cluster.wait_until_committed(GROUP, TOPIC);
    let stack = board.leave(cluster);

    let checksum = wanted.into_iter().map(crc_of).fold(0, u32::wrapping_add);
    assert_eq!(board.lines("left"), [format!("1000 {checksum}")]);
    assert_eq!(board.lines("failed-once"), [crc_of(0).to_string()]);
    assert_eq!(board.lines(&format!("message {} ", crc_of(0))), ["1"]);
    assert_eq!(board.lines("undeliverable too-large").len(), 1);
    assert_eq!(board.lines("undeliverable compressed").len(), 4);
    let dead_letters: u64 = cluster.end_offsets("%DLQ%devices").values().sum();
    assert_eq!(dead_letters, 5);
    let retries = "%RETRY%devices";
    assert_eq!(
        cluster.stored_offsets(GROUP, retries),
        cluster.end_offsets(retries)
    );
    println!("uart alone: 1000 messages with checksum {checksum}, 1 retried, 5 dead-lettered");
    stack
}

/// Returns that too, and the numbers that were sent.
pub(crate) fn share_with_linux(cluster: &Cluster) -> (usize, Range<u64>) {
    let mut board = boot(cluster);
    let options = "--until-stopped --rate 8 --size 32 --tags open";
    let producer = producer(cluster, 10_000, options);
    board.wait_until_it_holds(4);
    board.wait_for_more_messages();

    let mut command = Command::new(ringpull_binary());
    command.args(["consume", "-g", GROUP, "-t", TOPIC, "--filter", FILTER]);
    let linux = Child::spawn(command.args(["-n", &cluster.name_server()]));
    linux.wait_for("messages on Linux", PATIENCE, || {
        (linux.stdout_lines().len() >= 10).then_some(())
    });
    board.wait_until_it_holds(2);
    board.wait_for_more_messages();

    linux.signal(Signal::TERM);
    linux.wait_for_success(PATIENCE);
    board.wait_until_it_holds(4);
    board.wait_for_more_messages();
    let sent = producer.finish();
    cluster.wait_until_committed(GROUP, TOPIC);
    let stack = board.leave(cluster);

    let on_linux = linux.stdout_lines();
    let mut all = board.crcs();
    all.extend(
        on_linux
            .iter()
            .map(|body| crc_of(sequence_of(body.as_bytes()))),
    );
    let wanted = BTreeSet::from_iter(sent.range().map(crc_of));
    assert_eq!(BTreeSet::from_iter(all.iter().copied()), wanted);
    assert_eq!(all.len(), wanted.len(), "a handover repeated messages");
    let (total, on_linux) = (all.len(), on_linux.len());
    println!("uart shared: {total} messages, {on_linux} of them on Linux, none lost or repeated");
    (stack, sent.range())
}
