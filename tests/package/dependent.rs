//! A program outside the workspace that depends on the published crates.

use std::sync::mpsc;
use std::time::Duration;

use ringpull::{Consumer, Message, Outcome, StartFrom};
use ringpull_mock::Mock;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let patience = Duration::from_secs(60);
    let mock = Mock::start()?;
    mock.create_topic("orders", 2)?;
    mock.publish("orders", &ringpull_mock::Message::new("order 1"))?;

    let (bodies, received) = mpsc::channel();
    let consumer = Consumer::builder("billing")
        .name_server(mock.name_server())
        .subscribe("orders", "*")
        .start_from(StartFrom::First)
        .start(
            move |message: &Message<'_>| match bodies.send(message.body().to_vec()) {
                Ok(()) => Outcome::Ack,
                Err(_) => Outcome::Retry,
            },
        )?;
    assert_eq!(received.recv_timeout(patience)?, b"order 1");
    consumer.shutdown(patience)?;
    assert_eq!(mock.backlog("billing", "orders"), 0);
    println!("a dependent program consumed and committed a message");
    Ok(())
}
