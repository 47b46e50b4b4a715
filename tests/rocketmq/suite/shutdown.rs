//! Giving queues up during a backlog, with handlers that are slow or an output that is blocked.

use std::io::Read;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ringpull::{Order, Outcome};
use ringpull_tests::{Child, PATIENCE, Signal, sequence_of, wait_until};

use crate::fleet::publish;
use crate::rig::{BODY_BYTES, Rig, side_by_side};
use crate::tools::ringpull;

/// Bodies are lines of text: the number, and letters up to 100 bytes.
fn send_lines(rig: &Rig<'_>, count: u64) {
    let mut producer = rig.producer();
    for sequence in 0..count {
        let line = format!("{sequence:x<100}");
        producer.send(line.as_bytes());
    }
    producer.flush();
    rig.wait_until_stored(&rig.topic, count);
}

fn consume(rig: &Rig<'_>, options: &str) -> Command {
    let (group, topic) = (&rig.group, &rig.topic);
    ringpull(
        rig.cluster,
        &format!("consume -g {group} -t {topic} --from first {options}"),
    )
}

#[test]
fn sigterm_starts_at_most_two_more_handlers_for_each_worker() {
    // With fewer queues than workers, the workers are in different replies of one queue.
    side_by_side([1, 16], terminate_during_a_backlog);
}

fn terminate_during_a_backlog(queues: u32) {
    const WORKERS: usize = 4;
    const COUNT: u64 = 4000;
    let rig = Rig::on_one_broker("sigterm", queues);
    send_lines(&rig, COUNT);
    let mut command = consume(&rig, &format!("--workers {WORKERS}"));
    let child = Child::spawn(command.args(["--exec", r#"echo "$(cat)"; sleep 0.5"#]));
    // The workers are past the first reply by then. A handler prints as it starts, so just after a
    // whole wave none is about to.
    let before = child.wait_for("twelve waves", PATIENCE, || {
        let started = child.stdout_lines().len();
        (started >= 12 * WORKERS).then_some(started)
    });
    child.signal(Signal::TERM);
    let status = child.wait(PATIENCE);
    let lines = child.stdout_lines();
    let more = lines.len() - before;
    assert!(
        more <= 2 * WORKERS && status.success(),
        "{more} more handlers; {status}\n{}",
        child.stderr()
    );
    publish(
        rig.cluster,
        &[format!(
            "{more} more handlers after SIGTERM, on {queues} queues"
        )],
    );

    for line in lines {
        rig.seen.ledger.record(sequence_of(line.as_bytes()));
    }
    rig.finish(rig.seen.start(rig.builder()), 0..COUNT);
}

#[test]
fn a_shutdown_catches_up_with_a_hot_key() {
    const COUNT: u64 = 4000;
    let is_hot = |sequence: u64| sequence.is_multiple_of(4);
    let rig = Rig::single("hot");
    rig.send_sized(0..COUNT, BODY_BYTES, |sequence| {
        if is_hot(sequence) { 0 } else { sequence }
    });
    let builder = rig.builder().order(Order::PerKey).workers(16);
    let consumer = rig.seen.start_with(builder, |_, _| {
        thread::sleep(Duration::from_millis(20));
        Outcome::Ack
    });
    // Unchecked, the other keys would by now be ahead by more than the hot one can do in 5 s.
    rig.seen.wait_for(0..4 * 200);
    consumer.shutdown(Duration::from_secs(5)).unwrap();

    let handled = rig.seen.ledger.distinct();
    assert!(
        handled < COUNT,
        "the shutdown came too late to show anything"
    );
    assert_eq!(
        rig.cluster.stored_offset(&rig.group, &rig.first_queue()),
        Some(handled)
    );
    rig.finish(rig.seen.start(rig.builder()), 0..COUNT);
}

#[test]
fn an_orderly_command_with_a_blocked_stdout_hands_its_queue_over() {
    const COUNT: u64 = 5000;
    let rig = Rig::single("blocked");
    send_lines(&rig, COUNT);
    let mut command = consume(&rig, "--orderly --drain-timeout 3 --instance b");
    let mut blocked = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut pipe = blocked.stdout.take().unwrap();
    pipe.read_exact(&mut [0]).unwrap();

    // The queue goes to the member whose name sorts first.
    let joiner = Child::spawn(&mut consume(
        &rig,
        &format!("--orderly --instance a --count {COUNT}"),
    ));
    wait_until("two members", PATIENCE, || {
        rig.cluster.members(&rig.group).len() == 2
    });
    let joined = Instant::now();
    joiner.wait_for("the handover", PATIENCE, || joiner.stdout_lines().pop());
    publish(
        rig.cluster,
        &[format!("handed over in {:.1?} of 3 s", joined.elapsed())],
    );
    joiner.wait_for_success(PATIENCE);
    for line in joiner.stdout_lines() {
        rig.seen.ledger.record_in((), sequence_of(line.as_bytes()));
    }
    rig.seen.ledger.assert_exactly_once(0..COUNT);

    assert!(blocked.try_wait().unwrap().is_none());
    drop(pipe);
    assert!(blocked.wait().unwrap().success());
    rig.wait_until_committed();
}
