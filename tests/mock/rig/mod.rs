//! A mock with one topic, and a ledger of what handlers saw.

pub(crate) mod process;
pub(crate) mod sync;
pub(crate) mod wire;

use std::ops::Range;
use std::time::Duration;

use ringpull::{Builder, Consumer, Message, Outcome, QueueStats, StartFrom};
use ringpull_mock::{Mock, QueueId};
pub(crate) use ringpull_tests::log;
use ringpull_tests::{
    Ledger, PATIENCE, ProxiedRoute, numbered_body, sequence_of, unique_name, wait_until,
};

pub(crate) const GROUP: &str = "billing";
pub(crate) const TOPIC: &str = "orders";
pub(crate) const RETRIES: &str = "%RETRY%billing";
pub(crate) const DEAD_LETTERS: &str = "%DLQ%billing";

pub(crate) struct Rig {
    pub(crate) mock: Mock,
    pub(crate) ledger: Ledger,
    pub(crate) topic: String,
}

/// A queue of `broker-a`.
pub(crate) fn queue(id: u32) -> QueueId {
    QueueId::new("broker-a", id)
}

pub(crate) fn numbered(sequence: u64) -> ringpull_mock::Message {
    ringpull_mock::Message::new(numbered_body(sequence, 32))
}

pub(crate) fn number(message: &Message<'_>) -> u64 {
    sequence_of(message.body())
}

pub(crate) fn retry_if(fails: bool) -> Outcome {
    if fails { Outcome::Retry } else { Outcome::Ack }
}

impl Rig {
    pub(crate) fn new(queues: u32) -> Self {
        Self::with(Mock::start().unwrap(), queues)
    }

    pub(crate) fn with(mock: Mock, queues: u32) -> Self {
        Self::on_topic(mock, TOPIC.to_owned(), queues)
    }

    /// With a topic of its own, by which [`Rig::wait_for_log`] tells its lines from other tests'.
    pub(crate) fn logged(queues: u32) -> Self {
        Self::on_topic(Mock::start().unwrap(), unique_name(TOPIC) + "_", queues)
    }

    fn on_topic(mock: Mock, topic: String, queues: u32) -> Self {
        log::capture_warnings();
        mock.create_topic(&topic, queues).unwrap();
        let ledger = Ledger::new();
        Self {
            mock,
            ledger,
            topic,
        }
    }

    pub(crate) fn send(&self, message: &ringpull_mock::Message) {
        self.mock.publish(&self.topic, message).unwrap();
    }

    pub(crate) fn publish(&self, sequences: Range<u64>) {
        sequences.for_each(|sequence| self.send(&numbered(sequence)));
    }

    pub(crate) fn publish_to(&self, queue: &QueueId, sequences: Range<u64>) {
        for message in sequences.map(numbered) {
            self.mock.publish_to(&self.topic, queue, &message).unwrap();
        }
    }

    pub(crate) fn builder(&self) -> Builder {
        self.builder_at(&self.mock.name_server())
    }

    /// A member that has yet to subscribe.
    pub(crate) fn member(&self) -> Builder {
        let builder = Consumer::builder(GROUP).name_server(self.mock.name_server());
        builder.start_from(StartFrom::First)
    }

    pub(crate) fn builder_at(&self, name_servers: &str) -> Builder {
        member_of(name_servers, &self.topic)
    }

    /// Proxies before the name server and these brokers.
    pub(crate) fn proxied(&self, brokers: &[&str]) -> ProxiedRoute {
        let mock = &self.mock;
        let locate = |name: &&str| (name.to_string(), mock.address(mock.broker(name)));
        let name_server = mock.address(mock.name_server_id());
        ProxiedRoute::new(name_server, brokers.iter().map(locate))
    }

    /// Starts a consumer that records every message and acknowledges it.
    pub(crate) fn record(&self, builder: Builder) -> Consumer {
        self.start(builder, |_| Outcome::Ack)
    }

    /// Starts a consumer that records the messages which `decide` acknowledges.
    pub(crate) fn start(
        &self,
        builder: Builder,
        decide: impl Fn(&Message<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Consumer {
        let ledger = self.ledger.clone();
        let handler = move |message: &Message<'_>| {
            let outcome = decide(message);
            if outcome == Outcome::Ack {
                ledger.record(number(message));
            }
            outcome
        };
        builder.start(handler).unwrap()
    }

    /// The numbers of the messages in a topic, sorted.
    pub(crate) fn numbers_in(&self, topic: &str) -> Vec<u64> {
        let messages = self.mock.messages(topic);
        let mut numbers: Vec<_> = messages.iter().map(|m| sequence_of(m.body())).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The stored offset of the first queue.
    pub(crate) fn committed(&self) -> Option<u64> {
        let offsets = self.mock.committed_offsets(GROUP, &self.topic);
        offsets.get(&queue(0)).copied()
    }

    pub(crate) fn set_committed(&self, offset: u64) {
        self.mock
            .with_model(|model, now| {
                model.set_committed(GROUP, &self.topic, &queue(0), offset, now)
            })
            .unwrap();
    }

    /// The member's queues of the topic.
    pub(crate) fn queues(&self, consumer: &Consumer) -> Vec<QueueStats> {
        let mut queues = consumer.stats().queues;
        queues.retain(|stats| stats.queue.topic() == self.topic);
        queues
    }

    /// Waits until the member holds just `count` queues of the topic, and has pulled each or is about to.
    #[track_caller]
    pub(crate) fn wait_until_reading(&self, consumer: &Consumer, count: usize) {
        wait_until("the member to read its queues", PATIENCE, || {
            let queues = self.queues(consumer);
            let is_read =
                |stats: &QueueStats| stats.stall.is_none() && stats.committed_offset.is_some();
            queues.len() == count && queues.iter().all(is_read)
        });
    }

    #[track_caller]
    pub(crate) fn wait_for_queue(&self, consumer: &Consumer, holds: impl Fn(&QueueStats) -> bool) {
        wait_until("a queue's figures", PATIENCE, || {
            self.queues(consumer).iter().any(&holds)
        });
    }

    #[track_caller]
    pub(crate) fn wait_for_deliveries(&self, distinct: u64) {
        wait_until("deliveries", PATIENCE, || {
            self.ledger.distinct() >= distinct
        });
    }

    #[track_caller]
    pub(crate) fn wait_for_commit(&self, offset: u64) {
        wait_until("a commit", PATIENCE, || self.committed() == Some(offset));
    }

    #[track_caller]
    pub(crate) fn wait_until_committed(&self) {
        wait_until("the committed offsets reach the end", PATIENCE, || {
            self.mock.backlog(GROUP, &self.topic) == 0
        });
    }

    /// Waits until the group is empty. A member whose heartbeat crosses its shutdown leaves by closing
    /// its connection, which the broker may see only after the shutdown has returned.
    #[track_caller]
    pub(crate) fn wait_until_left(&self) {
        // A broker would drop a silent member by itself after 120 s.
        wait_until("the members to leave", Duration::from_secs(60), || {
            self.mock.members(GROUP).is_empty()
        });
    }

    /// Waits for a warning about the topic that holds all of `parts`.
    #[track_caller]
    pub(crate) fn wait_for_log(&self, parts: &[&str]) {
        assert_ne!(self.topic, TOPIC, "use Rig::logged");
        log::wait_for_line(&[parts, &[&self.topic]].concat());
    }

    /// Waits for `sent`, shuts down cleanly, and asserts that each came once and nothing else did.
    #[track_caller]
    pub(crate) fn finish(&self, consumer: Consumer, sent: Range<u64>) {
        self.ledger.wait_for_all(sent.clone(), PATIENCE);
        consumer.shutdown(PATIENCE).unwrap();
        self.ledger.assert_exactly_once(sent);
    }
}

fn member_of(name_servers: &str, topic: &str) -> Builder {
    Consumer::builder(GROUP)
        .name_server(name_servers)
        .subscribe(topic, "*")
        .start_from(StartFrom::First)
}
