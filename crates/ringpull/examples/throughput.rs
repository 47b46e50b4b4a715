//! Drains a backlog, and prints the rate and where the time went.
//!
//! `cargo run --release -p ringpull --example throughput`

use std::error::Error;
use std::time::{Duration, Instant};

use ringpull::{Consumer, Message, Outcome, StartFrom};
use ringpull_mock::Mock;

const MESSAGES: u64 = 200_000;

fn main() -> Result<(), Box<dyn Error>> {
    let mock = Mock::start()?;
    mock.create_topic("orders", 8)?;
    let order = ringpull_mock::Message::new([b'x'; 128]);
    for _ in 0..MESSAGES {
        mock.publish("orders", &order)?;
    }

    let began = Instant::now();
    let consumer = Consumer::builder("benchmark")
        .name_server(mock.name_server())
        .subscribe("orders", "*")
        .start_from(StartFrom::First)
        .start(|_: &Message<'_>| Outcome::Ack)?;
    let acked = || -> u64 {
        consumer
            .stats()
            .queues
            .iter()
            .map(|queue| queue.acked)
            .sum()
    };
    while acked() < MESSAGES {
        if began.elapsed() > Duration::from_secs(60) {
            return Err(format!("the backlog did not drain: {}", consumer.health()).into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    println!(
        "{:.0} messages/s",
        MESSAGES as f64 / began.elapsed().as_secs_f64()
    );

    let times = consumer.stats().times;
    for (stage, histogram) in [
        ("pull", times.pull),
        ("wait", times.wait),
        ("handler", times.handler),
    ] {
        let [p50, p99] = [0.5, 0.99].map(|share| histogram.quantile(share).unwrap_or_default());
        println!("{stage}: p50 {p50:?}, p99 {p99:?}");
    }
    Ok(consumer.shutdown(Duration::from_secs(5))?)
}
