//! A handler, and its tests: by itself, and against `ringpull-mock`.
//!
//! `cargo test -p ringpull --example handler_test`

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ringpull::{Builder, Consumer, Message, Outcome, StartFrom};

/// Adds up payments. One that is not a number will never be, so it is not retried.
pub fn add_payment(total: &AtomicU64, message: &Message<'_>) -> Outcome {
    match str::from_utf8(message.body()).map(str::parse) {
        Ok(Ok(cents)) => {
            total.fetch_add(cents, Ordering::Relaxed);
            Outcome::Ack
        }
        _ => Outcome::DeadLetter,
    }
}

/// Starts the service's consumer on a builder that knows its name server.
pub fn start(builder: Builder, total: Arc<AtomicU64>) -> Result<Consumer, ringpull::Error> {
    builder
        .subscribe("orders", "paid")
        .start_from(StartFrom::First)
        .start(move |message: &Message<'_>| add_payment(&total, message))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ringpull::TestMessage;
    use ringpull_mock::{Action, Message, Mock, code};

    use super::*;

    #[test]
    fn a_payment_is_added() {
        let (total, batch) = (
            AtomicU64::new(50),
            TestMessage::new("orders", "250").build(),
        );
        assert_eq!(add_payment(&total, &batch.message(0)), Outcome::Ack);
        assert_eq!(total.into_inner(), 300);
    }

    /// Consumes messages, given as tag and body, and returns the mock and the total.
    fn consume(messages: &[(&str, &str)]) -> (Mock, u64) {
        let mock = Mock::start().unwrap();
        mock.create_topic("orders", 2).unwrap();
        for &(tag, body) in messages {
            mock.publish("orders", &Message::new(body).with_tag(tag))
                .unwrap();
        }
        let total = Arc::<AtomicU64>::default();
        let builder = Consumer::builder("billing").name_server(mock.name_server());
        let _consumer = start(builder, total.clone()).unwrap();
        assert!(mock.wait_until(
            Duration::from_secs(60),
            |mock| mock.backlog("billing", "orders") == 0
        ));
        (mock, total.load(Ordering::Relaxed))
    }

    #[test]
    fn only_payments_count() {
        let (_, total) = consume(&[("paid", "250"), ("browsed", "999"), ("paid", "50")]);
        assert_eq!(total, 300);
    }

    #[test]
    fn an_outage_loses_no_payment() {
        let mock = Mock::start().unwrap();
        mock.create_topic("orders", 2).unwrap();
        let total = Arc::<AtomicU64>::default();
        let builder = Consumer::builder("billing").name_server(mock.name_server());
        let _consumer = start(builder, total.clone()).unwrap();

        let broker = mock.broker("broker-a");
        mock.crash(broker);
        mock.publish("orders", &Message::new("250").with_tag("paid"))
            .unwrap();
        mock.intercept_once(code::PULL, Action::Close);
        mock.restart(broker).unwrap();
        assert!(
            mock.wait_until(Duration::from_secs(60), |_| total.load(Ordering::Relaxed)
                == 250)
        );
    }

    #[test]
    fn nonsense_is_dead_lettered() {
        let (mock, total) = consume(&[("paid", "lots"), ("paid", "50")]);
        assert_eq!(total, 50);
        assert_eq!(mock.messages("%DLQ%billing")[0].body(), b"lots");
    }
}
