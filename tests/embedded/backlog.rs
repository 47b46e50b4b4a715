//! The messages that Apache's producer sends to the boards.

use std::ops::Range;

use ringpull_core::wire::body_crc;
use ringpull_tests::{Cluster, JavaProducer};

pub(crate) const TOPIC: &str = "commands";
const BODY_BYTES: u64 = 32;
/// Java would compress a body of this size unasked.
const LONG_BODY_BYTES: u64 = 6000;
/// The long messages that a board with both codecs can expand.
pub(crate) const EXPANDABLE: [u64; 2] = [2, 3];

/// The checksum of the producer's body, which a firmware prints for each message.
pub(crate) fn crc_of(number: u64) -> u32 {
    let size = match EXPANDABLE.contains(&number) {
        true => LONG_BODY_BYTES,
        false => BODY_BYTES,
    };
    let mut body = number.to_string().into_bytes();
    body.extend((body.len() as u64..size).map(|at| b'a' + ((number + at) % 26) as u8));
    body_crc(&body)
}

pub(crate) fn producer(cluster: &Cluster, first: u64, options: &str) -> JavaProducer {
    let options = format!("--text --first {first} {options}");
    JavaProducer::start(cluster, TOPIC, &Vec::from_iter(options.split(' ')))
}

/// Sends each range with its options, from one JVM.
pub(crate) fn send(cluster: &Cluster, runs: &[(Range<u64>, &str)]) {
    let words = |(numbers, options): &(Range<u64>, &str)| {
        let (first, count) = (numbers.start, numbers.end - numbers.start);
        format!("--text --first {first} --count {count} {options}")
    };
    let options = Vec::from_iter(runs.iter().map(words)).join(&format!(" --then --topic {TOPIC} "));
    JavaProducer::start(cluster, TOPIC, &Vec::from_iter(options.split(' '))).finish();
}

/// What waits for each board when it first boots.
pub(crate) fn store(cluster: &Cluster) {
    let runs = [
        (0..1, "--size 32 --tags open --property fail-once=yes"),
        // Larger than a board's RAM.
        (1..2, "--size 70000 --tags open"),
        (
            2..3,
            "--size 6000 --tags open --compression zlib --property fail-once=yes",
        ),
        (3..4, "--size 6000 --tags open --compression lz4"),
        (4..5, "--size 6000 --tags open --compression zstd"),
        (5..6, "--size 70000 --tags open --compression zlib"),
        (6..1505, "--size 32 --tags other,open,close --batch 25"),
    ];
    send(cluster, &runs);
}

/// The numbers among those that any board handles.
pub(crate) fn plain() -> impl Iterator<Item = u64> {
    (6..1505).filter(|number| number % 3 != 0).chain([0])
}
