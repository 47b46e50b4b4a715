//! What the processes of one group handled, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use crate::{Child, Ledger, PATIENCE, Queue, Signal, wait_for};

/// The clock that the processes of a group share.
pub fn epoch_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

#[derive(Deserialize)]
struct Line {
    started: Option<String>,
    message: Option<Report>,
}

#[derive(Deserialize)]
struct Report {
    #[serde(flatten)]
    queue: Queue,
    offset: u64,
    sequence: u64,
    acknowledged: bool,
    handled_us: u64,
}

/// One acknowledged message.
#[derive(Clone, Copy, Debug)]
pub struct Handling {
    /// Who handled it, counted in the order of starting.
    pub member: usize,
    /// Its offset in its queue.
    pub offset: u64,
    /// The number in its body.
    pub sequence: u64,
    /// When the handler ended, by [`epoch_micros`].
    pub at_us: u64,
}

/// Collects the reports of a group's members: the `member` program, or the Java consumer.
#[derive(Clone, Default)]
pub struct Journal {
    pages: Arc<Mutex<Pages>>,
    ledger: Ledger,
}

#[derive(Default)]
struct Pages {
    /// In the order of handling, which is not the order in which the members' pipes are read.
    queues: BTreeMap<Queue, Vec<Handling>>,
    handled_by: Vec<u64>,
    started: BTreeSet<usize>,
}

impl Journal {
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap()
    }

    /// Starts a member, without waiting for it to join.
    pub fn start(&self, command: &mut Command) -> Member {
        let number = {
            let mut pages = self.pages();
            pages.handled_by.push(0);
            pages.handled_by.len() - 1
        };
        let journal = self.clone();
        let child = Child::spawn_with(command, move |line| {
            if !line.starts_with('{') {
                return eprintln!("member {number}: {line}");
            }
            let Line { started, message } = serde_json::from_str(&line).expect("a report parses");
            if started.is_some() {
                journal.pages().started.insert(number);
            }
            if let Some(report) = message.filter(|report| report.acknowledged) {
                journal.record(number, report);
            }
        });
        Member {
            child,
            number,
            journal: self.clone(),
        }
    }

    fn record(&self, member: usize, report: Report) {
        let mut pages = self.pages();
        pages.handled_by[member] += 1;
        let handling = Handling {
            member,
            offset: report.offset,
            sequence: report.sequence,
            at_us: report.handled_us,
        };
        let page = pages.queues.entry(report.queue).or_default();
        let place = page.partition_point(|earlier| earlier.at_us <= handling.at_us);
        page.insert(place, handling);
        self.ledger.record(handling.sequence);
    }

    /// Waits until every number in `sent` was handled.
    #[track_caller]
    pub fn wait_for_all(&self, sent: Range<u64>) {
        self.ledger.wait_for_all(sent, PATIENCE);
    }

    /// All deliveries so far, with a lane for each queue.
    pub fn ledger(&self) -> Ledger {
        let ledger = Ledger::new();
        for (queue, page) in self.history() {
            page.iter()
                .for_each(|handling| ledger.record_in(&queue, handling.sequence));
        }
        ledger
    }

    /// Each queue's messages, in the order in which they were handled.
    pub fn history(&self) -> BTreeMap<Queue, Vec<Handling>> {
        self.pages().queues.clone()
    }

    /// Whether the message of `queue` that was handled last is at or past `offset`.
    pub fn has_reached(&self, queue: &Queue, offset: u64) -> bool {
        let pages = self.pages();
        let latest = pages.queues.get(queue).and_then(|page| page.last());
        latest.is_some_and(|handling| handling.offset >= offset)
    }

    /// For each change of a queue's reader, the time from one's last message to the other's first.
    pub fn handover_pauses(&self) -> Vec<Duration> {
        let mut pauses = Vec::new();
        for page in self.pages().queues.values() {
            let changes = page.windows(2).filter(|two| two[0].member != two[1].member);
            pauses.extend(changes.map(|two| Duration::from_micros(two[1].at_us - two[0].at_us)));
        }
        pauses
    }
}

/// A process that reports to a [`Journal`]. Dropping it kills it.
pub struct Member {
    child: Child,
    number: usize,
    journal: Journal,
}

impl Member {
    /// Its process.
    pub fn child(&self) -> &Child {
        &self.child
    }

    /// Waits until its consumer's `start` has returned.
    #[track_caller]
    pub fn wait_until_started(&self) {
        let has_started = || self.journal.pages().started.get(&self.number).copied();
        self.child.wait_for("its start", PATIENCE, has_started);
    }

    /// The queues whose latest message it handled.
    pub fn queues(&self) -> BTreeSet<Queue> {
        let pages = self.journal.pages();
        let is_reader = |page: &[Handling]| page.last().unwrap().member == self.number;
        let read = pages.queues.iter().filter(|(_, page)| is_reader(page));
        read.map(|(queue, _)| queue.clone()).collect()
    }

    /// Waits until another member reads `queue`, and returns how long after `since_us` that began.
    #[track_caller]
    pub fn wait_for_successor(&self, queue: &Queue, since_us: u64) -> Duration {
        wait_for(&format!("a new reader of {queue:?}"), PATIENCE, || {
            let pages = self.journal.pages();
            let page = &pages.queues[queue];
            let later = &page[page.partition_point(|handling| handling.at_us <= since_us)..];
            let first = later.iter().find(|each| each.member != self.number)?;
            Some(Duration::from_micros(first.at_us - since_us))
        })
    }

    /// Waits until it has handled `count` more messages.
    #[track_caller]
    pub fn wait_for_more(&self, count: u64) {
        let handled = || self.journal.pages().handled_by[self.number];
        let goal = handled() + count;
        let reached = || (handled() >= goal).then_some(());
        self.child.wait_for("more messages", PATIENCE, reached);
    }

    /// Shuts it down, and asserts that it reports success.
    #[track_caller]
    pub fn stop(&self) {
        drop(self.child.take_stdin());
        self.child.wait_for_success(PATIENCE);
    }

    /// Ends it with `kill -9`, and asserts that it was running.
    #[track_caller]
    pub fn kill(&self) {
        self.child.signal(Signal::KILL);
        let status = self.child.wait(PATIENCE);
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        assert!(
            signal == Some(Signal::KILL.as_raw()),
            "it ended by itself: {status}\n{}",
            self.child.stderr()
        );
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("log of member {}:\n{}", self.number, self.child.stderr());
        }
    }
}
