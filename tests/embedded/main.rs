//! The example firmware under QEMU, against a real broker. `tests/embedded/run` builds and runs it.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::process::{ChildStdin, Command};
use std::{env, fs, thread};

use ringpull_core::unstable::wire::body_crc;
use ringpull_tests::{
    Child, Cluster, ClusterBuilder, JavaProducer, PATIENCE, Signal, ringpull_binary, sequence_of,
};

const GROUP: &str = "devices";
const TOPIC: &str = "commands";
const FILTER: &str = "open || close";
const BODY_BYTES: u64 = 32;

/// The checksum of the producer's body, which the firmware prints for each message.
fn crc_of(number: u64) -> u32 {
    let mut body = number.to_string().into_bytes();
    body.extend((body.len() as u64..BODY_BYTES).map(|at| b'a' + ((number + at) % 26) as u8));
    body_crc(&body)
}

fn producer(cluster: &Cluster, first: u64, options: &str) -> JavaProducer {
    let options = format!("--text --first {first} {options}");
    JavaProducer::start(cluster, TOPIC, &Vec::from_iter(options.split(' ')))
}

fn send(cluster: &Cluster, numbers: Range<u64>, options: &str) {
    let options = format!("--count {} {options}", numbers.end - numbers.start);
    producer(cluster, numbers.start, &options).finish();
}

struct Board {
    qemu: Child,
    console: ChildStdin,
}

impl Board {
    fn boot(cluster: &Cluster) -> Self {
        let bridge = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../examples/firmware/bridge.py"
        );
        let firmware = env::var("RINGPULL_FIRMWARE").expect("run this with tests/embedded/run");
        let qemu = Child::spawn(Command::new(bridge).args([firmware, cluster.name_server()]));
        let console = qemu.take_stdin().unwrap();
        Self { qemu, console }
    }

    /// The rest of each line that starts with `start`.
    fn lines(&self, start: &str) -> Vec<String> {
        let lines = self.qemu.stdout_lines();
        let rests = lines.iter().filter_map(|line| line.strip_prefix(start));
        rests.map(|rest| rest.trim().to_owned()).collect()
    }

    fn crcs(&self) -> Vec<u32> {
        let crc = |line: &String| line.split(' ').next().unwrap().parse().unwrap();
        self.lines("message").iter().map(crc).collect()
    }

    fn wait_until(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        self.qemu
            .wait_for(what, PATIENCE, || is_done().then_some(()));
    }

    fn wait_until_it_holds(&self, queues: usize) {
        self.wait_until(&format!("{queues} queues on the board"), || {
            self.lines("taken commands").len() == self.lines("released commands").len() + queues
        });
    }

    fn wait_for_more_messages(&self) {
        let before = self.crcs().len();
        self.wait_until("messages on the board", || self.crcs().len() >= before + 10);
    }

    /// Returns the stack's high-water mark.
    fn leave(&mut self, cluster: &Cluster) -> usize {
        self.console.write_all(b"q").unwrap();
        self.qemu.wait_for_success(PATIENCE);
        for warning in self.lines("warning:") {
            println!("the board warned: {warning}");
        }
        assert_eq!(self.lines("error:"), [""; 0]);
        assert_eq!(cluster.members(GROUP), [""; 0]);
        let committed = cluster.stored_offsets(GROUP, TOPIC);
        assert_eq!(committed, cluster.end_offsets(TOPIC));
        self.lines("stack")[0].parse().unwrap()
    }
}

impl Drop for Board {
    /// A killed bridge would leave QEMU behind.
    fn drop(&mut self) {
        self.qemu.signal(Signal::TERM);
        self.qemu.wait(PATIENCE);
        if thread::panicking() {
            let mut lines = self.qemu.stdout_lines();
            lines.retain(|line| !line.starts_with("message"));
            println!(
                "the board had {} messages, and said {lines:#?}",
                self.crcs().len()
            );
        }
    }
}

fn consume_alone(cluster: &Cluster) -> usize {
    send(
        cluster,
        0..1,
        "--size 32 --tags open --property fail-once=yes",
    );
    // Larger than the board's RAM.
    send(cluster, 1..2, "--size 20000 --tags open");
    send(cluster, 2..3, "--size 32 --tags open --compression zlib");
    send(
        cluster,
        3..1502,
        "--size 32 --tags other,open,close --batch 25",
    );
    let wanted = Vec::from_iter((3..1502).filter(|number| number % 3 != 0).chain([0]));
    assert_eq!(wanted.len(), 1000);

    let mut board = Board::boot(cluster);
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
    assert_eq!(board.lines("undeliverable compressed").len(), 1);
    let dead_letters: u64 = cluster.end_offsets("%DLQ%devices").values().sum();
    assert_eq!(dead_letters, 2);
    let retries = "%RETRY%devices";
    assert_eq!(
        cluster.stored_offsets(GROUP, retries),
        cluster.end_offsets(retries)
    );
    println!("alone: 1000 messages with checksum {checksum}, 1 retried, 2 dead-lettered");
    stack
}

fn share_with_linux(cluster: &Cluster) -> usize {
    let mut board = Board::boot(cluster);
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
    println!("shared: {total} messages, {on_linux} of them on Linux, none lost or repeated");
    stack
}

/// One test, because the firmware's group and topic are fixed.
#[test]
fn the_firmware_consumes_alone_and_beside_a_linux_member() {
    let variable = |name| env::var(name).expect("run this with tests/embedded/run");
    let cluster = ClusterBuilder::new(&variable("RINGPULL_VERSION")).start();
    cluster.create_topic(TOPIC, 4, &[]);
    let stack = consume_alone(&cluster).max(share_with_linux(&cluster));
    fs::write(variable("RINGPULL_STACK_FILE"), stack.to_string()).unwrap();
}
