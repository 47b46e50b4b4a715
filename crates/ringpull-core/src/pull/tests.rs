//! The phases of a whole queue, step by step.

use super::rig::{Rig, offset_reply, pull_reply, reply};
use super::*;
use crate::tables::Host;

struct Bench {
    rig: Rig,
    queue: Queue<Host>,
}

impl Bench {
    /// A queue without a fence that has begun at offset 0.
    fn running() -> Self {
        let mut bench = Self {
            rig: Rig::new(),
            queue: Queue::new(0),
        };
        bench.rig.settings.fenced_handover = false;
        bench.queue.phase = Phase::Acquiring;
        assert_eq!(
            (bench.poll().as_str(), bench.queue.phase),
            ("query", Phase::Locating)
        );
        bench.answer(offset_reply(0));
        assert_eq!(
            (bench.poll().as_str(), bench.queue.phase),
            ("pull 0", Phase::Running)
        );
        bench
    }

    /// Returns what was sent.
    fn poll(&mut self) -> alloc::string::String {
        self.rig.with(|caller, _| {
            self.queue
                .poll(caller.context, Allowance::Pulls(1), caller.effects)
        });
        self.rig.sent()
    }

    /// Answers the latest request.
    fn answer(&mut self, reply: Reply) -> Body {
        self.rig.with(|caller, _| {
            self.queue.handle_reply(
                caller.context,
                caller.effects.opaque,
                &reply,
                caller.effects,
            )
        })
    }

    fn admit_to(&mut self, end: u64) {
        assert!(matches!(
            self.answer(pull_reply(response::SUCCESS, end, (0, end))),
            Body::Records
        ));
        self.queue.admit_run(end, 100);
        self.rig.with(|caller, _| {
            self.queue
                .end_reply(caller.context, Ending::Complete, caller.effects)
        });
    }
}

#[test]
fn a_release_checks_the_queue_commits_what_is_finished_and_ends_idle() {
    let mut bench = Bench::running();
    bench.admit_to(10);
    bench.queue.handle_finished(bench.queue.tenure(), 0..4);
    bench.queue.handle_release(9000, false, bench.rig.log());
    assert_eq!(
        (bench.poll().as_str(), bench.queue.phase),
        ("pull 9, commit 4", Phase::Draining)
    );
    bench.rig.now += 3000;
    bench.answer(reply(response::SUCCESS));
    bench.poll();
    assert!(bench.queue.is_idle());
    assert_eq!(bench.queue.committed(), Some(4));
}

#[test]
fn a_reset_begins_a_new_tenure_and_never_past_the_end() {
    for (chosen, start) in [(3, "commit 3"), (11, "commit 10")] {
        let mut bench = Bench::running();
        bench.admit_to(10);
        let tenure = bench.queue.tenure();
        assert_eq!(bench.poll(), "pull 10");
        let reset = pull_reply(response::OFFSET_MOVED, chosen, (0, 10));
        bench.answer(Reply {
            is_reset: true,
            ..reset
        });
        bench.queue.handle_finished(tenure, 0..10);
        assert_eq!(bench.poll(), start);
        assert_eq!(
            (bench.queue.phase, bench.queue.tenure()),
            (Phase::Running, tenure + 1)
        );
    }
}

#[test]
fn a_pull_outlasts_its_deadline_while_the_link_is_busy() {
    let mut bench = Bench::running();
    bench.rig.log().is_link_busy = true;
    bench.rig.now += 200_000;
    assert_eq!(bench.poll(), "query");
    assert_eq!(bench.queue.pulls_in_flight(), 1);
    bench.rig.log().is_link_busy = false;
    bench.poll();
    assert_eq!(bench.queue.stall(), Some(Stall::Unreachable));
}

#[test]
fn sparse_progress_is_committed_once_a_second_and_dense_progress_at_the_interval() {
    for (end, due) in [(10, 1000), (50, 100)] {
        let mut bench = Bench::running();
        bench.admit_to(end);
        bench.poll();
        bench.queue.handle_finished(bench.queue.tenure(), 0..1);
        assert_eq!(bench.poll(), "commit 1");
        bench.answer(reply(response::SUCCESS));
        bench.queue.handle_finished(bench.queue.tenure(), 1..end);
        bench.rig.now += due - 1;
        assert!(!bench.poll().contains("commit"));
        bench.rig.now += 1;
        assert!(bench.poll().contains("commit"));
    }
}

#[test]
fn a_queue_with_unfinished_messages_probes_for_a_reset() {
    let mut bench = Bench::running();
    bench.admit_to(10);
    assert_eq!(bench.poll(), "pull 10");
    bench.queue.continuity = Continuity::default();
    bench.queue.continuity.note_record(9, 100);
    bench.rig.now += 4000;
    bench.poll();
    assert!(bench.queue.fetch.probe.is_in_flight());
}
