//! Something to consume: the cluster that the first argument names, or else a mock.

use std::error::Error;

use ringpull::{Builder, Consumer, StartFrom};
use ringpull_mock::{Message, Mock};

/// The mock, if there is one, runs until it is dropped.
pub(crate) fn orders() -> Result<(Builder, Option<Mock>), Box<dyn Error>> {
    let builder = Consumer::builder("ringpull-example")
        .subscribe("orders", "*")
        .start_from(StartFrom::First);
    if let Some(address) = std::env::args().nth(1) {
        return Ok((builder.name_server(address), None));
    }
    let mock = Mock::start()?;
    mock.create_topic("orders", 4)?;
    for number in 1..=20 {
        mock.publish("orders", &Message::new(format!("order {number}")))?;
    }
    Ok((builder.name_server(mock.name_server()), Some(mock)))
}
