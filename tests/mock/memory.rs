//! The resident memory of a member whose handlers stall under a backlog.

use std::thread::sleep;
use std::time::Duration;

use ringpull::{Builder, Stall};
use ringpull_core::unstable::wire::sys_flag;
use ringpull_mock::{Message, Mock};
use ringpull_tests::{PATIENCE, full_run, wait_until};

use crate::rig::sync::{Latch, pair};
use crate::rig::wire::{compressed, large_body};
use crate::rig::{GROUP, Rig, TOPIC, process};

const MIB: usize = 1 << 20;

struct Load {
    budget: usize,
    queues: u32,
    messages: u64,
    body_bytes: usize,
    is_compressed: bool,
}

impl Load {
    /// The bound of `docs/limits.md`.
    fn bound(&self) -> usize {
        let overhead = 12 * MIB + self.queues as usize * 4096;
        self.budget + self.budget / 8 + 2 * self.body_bytes + overhead
    }

    fn be_the_member(&self, builder: Builder) {
        let before = process::own_memory("VmRSS");
        let (latch, stall) = pair::<Latch>();
        let member = builder
            .memory_budget(self.budget)
            .request_timeout(PATIENCE)
            .start(move |message| {
                stall.pass();
                process::ack(message)
            });
        let member = member.unwrap();
        wait_until("the budget to be spent", PATIENCE, || {
            let stats = member.stats();
            let is_spent = |queue: &ringpull::QueueStats| queue.stall == Some(Stall::BudgetSpent);
            stats.memory_used >= self.budget / 2 && stats.queues.iter().any(is_spent)
        });
        sleep(Duration::from_millis(500));
        latch.open();
        process::serve(member);
        let growth = process::own_memory("VmHWM") - before;
        eprintln!("grew by {} KiB of {}", growth >> 10, self.bound() >> 10);
        assert!(growth <= self.bound());
    }

    /// Every queue drains afterwards, so none has starved.
    fn stays_within_the_budget(&self, test: &str) {
        if let Some(builder) = process::as_member() {
            return self.be_the_member(builder);
        }
        let mock = Mock::builder().retention_bytes(usize::MAX / 2);
        let rig = Rig::with(mock.start().unwrap(), self.queues);
        for sequence in 0..self.messages {
            let body = large_body(sequence, self.body_bytes);
            rig.send(&match self.is_compressed {
                true => compressed(sys_flag::ZSTD, &body),
                false => Message::new(body),
            });
        }
        let member = process::spawn(test, &rig, None);
        member.wait_for("every queue to drain", PATIENCE, || {
            let is_drained = rig.ledger.distinct() == self.messages;
            (is_drained && rig.mock.backlog(GROUP, TOPIC) == 0).then_some(())
        });
        drop(member.take_stdin());
        member.wait_for_success(PATIENCE);
        println!("{}", member.stderr());
        rig.ledger.assert_exactly_once(0..self.messages);
    }
}

#[test]
fn a_stalled_handler_keeps_within_64_mib() {
    let load = Load {
        budget: 64 * MIB,
        queues: 160,
        messages: if full_run() { 40_000 } else { 8000 },
        body_bytes: 16 << 10,
        is_compressed: false,
    };
    load.stays_within_the_budget("memory::a_stalled_handler_keeps_within_64_mib");
}

#[test]
fn a_backlog_of_ten_budgets_on_1600_queues_keeps_within_one() {
    let load = Load {
        budget: 4 * MIB,
        queues: 1600,
        messages: 10_240,
        body_bytes: 4 << 10,
        is_compressed: false,
    };
    load.stays_within_the_budget(
        "memory::a_backlog_of_ten_budgets_on_1600_queues_keeps_within_one",
    );
}

#[test]
fn bodies_that_expand_a_thousandfold_keep_within_the_budget() {
    let load = Load {
        budget: 4 * MIB,
        queues: 8,
        messages: 64,
        body_bytes: MIB,
        is_compressed: true,
    };
    load.stays_within_the_budget(
        "memory::bodies_that_expand_a_thousandfold_keep_within_the_budget",
    );
}

#[test]
fn records_larger_than_the_budget_arrive_in_turn() {
    let load = Load {
        budget: MIB,
        queues: 8,
        messages: 16,
        body_bytes: 3 * MIB,
        is_compressed: false,
    };
    load.stays_within_the_budget("memory::records_larger_than_the_budget_arrive_in_turn");
}
