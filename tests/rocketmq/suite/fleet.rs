//! What the restart and chaos tests share: members as processes, steady load, and their figures.

use std::fs::OpenOptions;
use std::io::Write;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use ringpull::Order;
use ringpull_tests::{Cluster, JavaProducer, Journal, Member, Sent, Tally, unique_name};

/// With six queues this keeps each about half busy, so that most faults find work in progress.
const LOAD: &str = "--until-stopped --rate 300 --batch 3 --size 256 --resend-seconds 180";
const HANDLER_MS: &str = "10";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Client {
    Ringpull,
    Java,
}

/// A consumer group whose members are processes.
pub(crate) struct Fleet<'a> {
    cluster: &'a Cluster,
    topic: &'a str,
    pub(crate) group: String,
    pub(crate) client: Client,
    order: Order,
    pub(crate) name_server: String,
    /// For ringpull's members only.
    pub(crate) lock_renewal_ms: Option<u64>,
    pub(crate) journal: Journal,
}

impl<'a> Fleet<'a> {
    pub(crate) fn new(cluster: &'a Cluster, topic: &'a str, client: Client, order: Order) -> Self {
        Self {
            cluster,
            topic,
            group: unique_name("fleet"),
            client,
            order,
            name_server: cluster.name_server(),
            lock_renewal_ms: None,
            journal: Journal::default(),
        }
    }

    pub(crate) fn start_member(&self) -> Member {
        let mut command = match self.client {
            Client::Ringpull => Command::new(env!("CARGO_BIN_EXE_member")),
            Client::Java => self.cluster.java("Consumer"),
        };
        command.args(["--name-server", &self.name_server, "--sleep-ms", HANDLER_MS]);
        command.args(["--group", &self.group, "--topic", self.topic]);
        command.args((self.order == Order::Orderly).then_some("--orderly"));
        if let Some(period) = self.lock_renewal_ms {
            command.args(["--lock-renewal-ms", &period.to_string()]);
        }
        self.journal.start(&mut command)
    }

    /// Waits until all is handled and committed, stops the members, and counts.
    pub(crate) fn finish(&self, sent: &Sent, members: &[Member]) -> Tally {
        self.journal.wait_for_all(sent.range());
        // Java's members commit on a timer, and again as they stop.
        if self.client == Client::Ringpull {
            self.cluster.wait_until_committed(&self.group, self.topic);
        }
        members.iter().for_each(Member::stop);
        let tally = self.journal.ledger().tally(sent.range());
        assert_eq!((tally.lost, tally.unexpected), (0, 0), "{tally:?}");
        if (self.client, self.order) == (Client::Ringpull, Order::Orderly) {
            self.assert_no_offset_is_skipped();
        }
        tally
    }

    /// An orderly queue may go back after a fault, but never ahead.
    fn assert_no_offset_is_skipped(&self) {
        for (queue, handlings) in self.journal.history() {
            let mut next = 0;
            for handling in handlings {
                assert!(
                    handling.offset <= next,
                    "{queue:?}: {handling:?} came before offset {next}"
                );
                next = next.max(handling.offset + 1);
            }
        }
    }
}

pub(crate) fn start_load(cluster: &Cluster, topic: &str) -> JavaProducer {
    JavaProducer::start(cluster, topic, &LOAD.split(' ').collect::<Vec<_>>())
}

/// The median, the 95th percentile and the longest of some times.
pub(crate) fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let Some(longest) = times.last() else {
        return "none".into();
    };
    format!(
        "median {} ms, 95% {} ms, longest {} ms, of {}",
        times[times.len() / 2].as_millis(),
        times[times.len() * 95 / 100].as_millis(),
        longest.as_millis(),
        times.len()
    )
}

/// Prints a test's figures, and appends them to a file, because a passing test's output is hidden.
pub(crate) fn publish(cluster: &Cluster, lines: &[String]) {
    let driver = env::var("RINGPULL_DRIVER").unwrap_or_else(|_| "default".into());
    let text = format!(
        "{} (RocketMQ {}, {driver} driver)\n  {}\n",
        thread::current().name().unwrap_or("a test"),
        cluster.version(),
        lines.join("\n  ")
    );
    print!("{text}");
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/reliability.txt");
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .unwrap_or_else(|error| panic!("{path}: {error}"));
}
