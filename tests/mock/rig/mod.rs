//! A mock with one topic, and a ledger of what handlers saw.

use std::ops::Range;

use ringpull::{Builder, Consumer, Message, Outcome, StartFrom};
use ringpull_mock::Mock;
use ringpull_tests::{Ledger, PATIENCE, numbered_body, sequence_of, wait_until};

pub(crate) const GROUP: &str = "billing";
pub(crate) const TOPIC: &str = "orders";

pub(crate) struct Rig {
    pub(crate) mock: Mock,
    pub(crate) ledger: Ledger,
}

impl Rig {
    pub(crate) fn new(queues: u32) -> Self {
        Self::with(Mock::start().unwrap(), queues)
    }

    pub(crate) fn with(mock: Mock, queues: u32) -> Self {
        mock.create_topic(TOPIC, queues).unwrap();
        Self {
            mock,
            ledger: Ledger::new(),
        }
    }

    pub(crate) fn publish(&self, sequences: Range<u64>) {
        for sequence in sequences {
            self.mock
                .publish(
                    TOPIC,
                    &ringpull_mock::Message::new(numbered_body(sequence, 32)),
                )
                .unwrap();
        }
    }

    pub(crate) fn builder(&self) -> Builder {
        Consumer::builder(GROUP)
            .name_server(self.mock.name_server())
            .subscribe(TOPIC, "*")
            .start_from(StartFrom::First)
    }

    /// Starts a consumer that records every message and acknowledges it.
    pub(crate) fn record(&self, builder: Builder) -> Consumer {
        let ledger = self.ledger.clone();
        let handler = move |message: &Message<'_>| {
            ledger.record(sequence_of(message.body()));
            Outcome::Ack
        };
        builder.start(handler).unwrap()
    }

    pub(crate) fn wait_until_committed(&self) {
        wait_until("the committed offsets reach the end", PATIENCE, || {
            self.mock.backlog(GROUP, TOPIC) == 0
        });
    }
}
