//! The firmwares on smoltcp and on embassy-net. Each has a TAP device, so its TCP meets the kernel's.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::process::Command;

use ringpull_core::unstable::filter::java_hash;
use ringpull_tests::{Child, Cluster, JavaConsumer, PATIENCE};

use crate::backlog::{self, EXPANDABLE, TOPIC, crc_of};
use crate::board::{Board, image};

pub(crate) const REPORTS: &str = "reports";
const HOST_NAME: &str = "mq.test";
/// Each firmware, which is also its group and its TAP device, with its gateway.
const FIRMWARES: [(&str, &str); 2] = [("smoltcp", "10.0.1.1"), ("embassy", "10.0.2.1")];
/// The one that also expands bodies and publishes.
const FULL: &str = "embassy";

fn ip(arguments: &str) -> String {
    let output = Command::new("ip")
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "ip {arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Makes the TAP devices, and starts a DNS server that knows only the name server.
fn lay_cables() -> Child {
    let links = ip("-oneline link show up");
    assert_eq!(
        links.lines().count(),
        1,
        "this needs a network namespace of its own"
    );
    for (tap, gateway) in FIRMWARES {
        ip(&format!("tuntap add {tap} mode tap"));
        ip(&format!("address add {gateway}/24 dev {tap}"));
        // The cluster listens on 127.0.0.1, to which the kernel otherwise routes nothing from outside.
        fs::write(format!("/proc/sys/net/ipv4/conf/{tap}/route_localnet"), "1").unwrap();
    }
    set_links("up");
    let mut dnsmasq = Command::new("dnsmasq");
    dnsmasq.args([
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
    ]);
    Child::spawn(dnsmasq.arg(format!("--host-record={HOST_NAME},127.0.0.1")))
}

fn set_links(state: &str) {
    for (tap, _) in FIRMWARES {
        ip(&format!("link set {tap} {state}"));
    }
}

fn boot(firmware: &'static str, cluster: &Cluster) -> Board {
    let mut qemu = Command::new("qemu-system-arm");
    qemu.args([
        "-machine",
        "mps2-an386",
        "-no-reboot",
        "-kernel",
        &image(firmware),
    ])
    .args([
        "-nodefaults",
        "-display",
        "none",
        "-serial",
        "stdio",
        "-nic",
    ])
    .arg(format!("tap,ifname={firmware},script=no,downscript=no"));
    let mut board = Board::boot(firmware, &mut qemu);
    board.type_in(&format!(
        "{HOST_NAME}:{}\n",
        cluster.address("namesrv").port()
    ));
    board
}

struct Boards<'a> {
    cluster: &'a Cluster,
    boards: [Board; 2],
    /// The numbers that both must have handled.
    wanted: Vec<u64>,
    valves: usize,
}

impl Boards<'_> {
    fn wanted_by(&self, board: &Board) -> Vec<u32> {
        let expanded = EXPANDABLE.iter().filter(|_| board.group() == FULL);
        Vec::from_iter(self.wanted.iter().chain(expanded).copied().map(crc_of))
    }

    /// Sends a slow message to the first queue, and one behind it. Then 20 go to the second queue.
    fn send_round(&mut self) {
        let first = 100_000 + 100 * self.valves as u64;
        let runs = [
            (
                first..first + 1,
                "--size 32 --tags open --queue 0 --property slow=yes",
            ),
            (first + 1..first + 2, "--size 32 --tags close --queue 0"),
            (
                first + 2..first + 22,
                "--size 32 --tags open --queue 1 --batch 20",
            ),
        ];
        backlog::send(self.cluster, &runs);
        self.wanted.extend(first..first + 22);
        self.valves += 1;
    }

    fn wait_until_done(&self) {
        for board in &self.boards {
            let count = self.wanted_by(board).len();
            board.wait_until(&format!("{count} messages"), || board.crcs().len() >= count);
            board.wait_until("each valve", || {
                assert_eq!(board.lines("error:"), [""; 0]);
                let last_step = if board.group() == FULL {
                    "published"
                } else {
                    "moved"
                };
                board.lines(last_step).len() >= self.valves
            });
            for topic in [TOPIC, &format!("%RETRY%{}", board.group())] {
                self.cluster.wait_until_committed(board.group(), topic);
            }
        }
    }

    /// Runs `fault`, and waits until each board has failed to connect anew.
    fn suffer(&self, fault: impl FnOnce()) {
        let failures = |board: &Board| {
            board
                .lines("warning: no connection could be made broker")
                .len()
        };
        let before = self.boards.each_ref().map(failures);
        fault();
        for (board, before) in self.boards.iter().zip(before) {
            board.wait_until("a failure to connect", || failures(board) > before);
        }
    }
}

/// The message behind the first valve must have waited for it.
fn check_late_answer(board: &Board) {
    let lines = board.lines("");
    let at = |start: &str| {
        lines
            .iter()
            .position(|line| line.starts_with(start))
            .unwrap()
    };
    assert!(at(&format!("message {} ", crc_of(100_001))) > at("moved"));
}

/// Java must read each report from the queue that its own selector picks, at the offset of its receipt.
fn check_reports(cluster: &Cluster, board: &Board) {
    let java = JavaConsumer::start(cluster, "audit", REPORTS, &[]);
    java.wait_for_messages(2);
    let (reports, mut places) = (java.stop(), BTreeSet::new());
    for report in &reports {
        assert_eq!(report.body_crc, crc32fast::hash(b"valve 1"));
        assert_eq!(
            (report.tag.as_deref(), report.keys.as_deref()),
            (Some("moved"), Some("valve-1"))
        );
        let key = &report.properties["__SHARDINGKEY"];
        assert_eq!(report.queue_id, (java_hash(key) % 4).unsigned_abs());
        places.insert(format!("{} at {}", report.queue_id, report.offset));
    }
    assert_eq!(places, BTreeSet::from_iter(board.lines("published")));
    assert_ne!(reports[0].id, reports[1].id);
    println!("{FULL}: Java read both of its reports where their receipts said");
}

/// `shared` are the numbers that were sent after the backlog. Returns each firmware's most stack.
pub(crate) fn consume_through_faults(
    cluster: &Cluster,
    shared: Range<u64>,
) -> [(&'static str, usize); 2] {
    let dns = lay_cables();
    dns.wait_for("dnsmasq", PATIENCE, || {
        dns.stderr().contains("started").then_some(())
    });
    let mut boards = Boards {
        cluster,
        boards: FIRMWARES.map(|(firmware, _)| boot(firmware, cluster)),
        wanted: Vec::from_iter(backlog::plain().chain(shared)),
        valves: 0,
    };
    boards.wait_until_done();

    boards.suffer(|| set_links("down"));
    boards.send_round();
    set_links("up");
    boards.wait_until_done();

    // By now the producer has a connection to lose too.
    boards.suffer(|| cluster.stop("broker-a"));
    cluster.start("broker-a");
    boards.send_round();
    boards.wait_until_done();
    check_reports(cluster, &boards.boards[1]);

    let wanted = boards
        .boards
        .each_ref()
        .map(|board| boards.wanted_by(board));
    let mut wanted = wanted.into_iter();
    boards.boards.map(|mut board| {
        let (stack, wanted) = (board.leave(cluster), wanted.next().unwrap());
        let (count, checksum) = (wanted.len(), wanted.into_iter().fold(0, u32::wrapping_add));
        assert_eq!(board.lines("left"), [format!("{count} {checksum}")]);
        assert_eq!(board.lines("moved"), ["true"; 2]);
        check_late_answer(&board);
        let (name, expands) = (board.group(), board.group() == FULL);
        let dead: u64 = cluster.end_offsets(&format!("%DLQ%{name}")).values().sum();
        assert_eq!(
            (dead, board.lines("failed-once").len()),
            if expands { (3, 2) } else { (5, 1) }
        );
        println!("{name}: {count} messages with checksum {checksum}, 2 answered late");
        (name, stack)
    })
}
