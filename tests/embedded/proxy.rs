//! The firmware with a serial modem, given the address of Apache's proxy as its name server's.

use std::collections::BTreeSet;

use ringpull_tests::Cluster;

use crate::backlog::{self, TOPIC, crc_of};
use crate::uart;

pub(crate) fn consume_and_retry(cluster: &Cluster) {
    cluster.create_topic(TOPIC, 4, &[]);
    let runs = [
        (0..1, "--size 32 --tags open --property fail-once=yes"),
        (6..66, "--size 32 --tags other,open,close"),
    ];
    backlog::send(cluster, &runs);
    let wanted = (6..66).filter(|number| number % 3 != 0).chain([0]);
    let wanted = BTreeSet::from_iter(wanted.map(crc_of));

    let mut board = uart::boot(cluster);
    board.wait_until("every message", || board.crcs().len() >= wanted.len());
    cluster.wait_until_committed(board.group(), TOPIC);
    board.leave(cluster);
    assert_eq!(board.crcs().len(), wanted.len());
    assert_eq!(BTreeSet::from_iter(board.crcs()), wanted);
    println!("uart behind a proxy: {} messages, 1 retried", wanted.len());
}
