//! The producer that sends a consumer's traces.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::block_on;
use ringpull_core::unstable::wire::operator::TRACE_TOPIC;

use super::producer::{ProducerOptions, start_send_loop};
use crate::base::config::Driver;
use crate::base::error::Error;
use crate::observe::trace::TraceSink;
use crate::send_loop::draft::Draft;
use crate::send_loop::intake::Intake;
use crate::send_loop::message::NewMessage;
use crate::transport::connection::Dialer;
use crate::transport::credentials::Credentials;

/// A consumer's shutdown waits for its last traces, so they are not tried for long.
const SEND_TIMEOUT: Duration = Duration::from_secs(3);
/// As many as Java's producer asks for.
const NEW_TOPIC_QUEUES: u8 = 4;

pub(super) struct TraceProducer(Arc<Intake>);

impl TraceProducer {
    pub(super) fn start(name_servers: Vec<String>, dialer: Dialer) -> Result<Self, Error> {
        let options = ProducerOptions {
            new_topic_queues: Some(NEW_TOPIC_QUEUES),
            send_timeout: SEND_TIMEOUT,
            memory_budget: 1 << 20,
            ..ProducerOptions::default()
        };
        // The trace topic belongs to no namespace.
        let config = options.check(String::new(), name_servers)?;
        start_send_loop(config, dialer, Driver::Epoll).map(Self)
    }
}

impl TraceSink for TraceProducer {
    fn set_credentials(&self, credentials: Credentials) {
        self.0.set_credentials(credentials);
    }

    fn send(&self, keys: &str, body: &[u8]) -> Result<(), String> {
        let message = NewMessage::new(TRACE_TOPIC, body).key(keys);
        let draft = Draft::new(self.0.config(), message.parts());
        let accepted = draft.and_then(|draft| block_on(self.0.enqueue(&draft)));
        accepted.map(drop).map_err(|error| error.to_string())
    }

    fn flush(&self) -> Result<(), String> {
        block_on(self.0.flush()).map_err(|error| error.first.to_string())
    }
}

impl Drop for TraceProducer {
    fn drop(&mut self) {
        self.0.close(Duration::ZERO);
        // Each round was flushed, and the tracer has reported its failures.
        let _ = block_on(self.0.stopped());
    }
}
