//! A ringpull member as a process of its own, for tests that restart or kill it.
//!
//! It takes some of the Java driver's options and a few of its own, and prints a subset of that
//! driver's reports. Each line is written before its message is acknowledged, so `kill -9` loses no
//! evidence. It shuts down at the end of stdin.

use std::error::Error;
use std::time::Duration;
use std::{env, io, thread};

use ringpull::{Consumer, Message, Order, Outcome, StartFrom};
use ringpull_tests::{PATIENCE, epoch_micros, sequence_of};
use serde_json::json;

fn text(name: &str) -> Option<String> {
    env::args().skip_while(|word| word != name).nth(1)
}

fn required(name: &str) -> Result<String, String> {
    text(name).ok_or_else(|| format!("{name} is required"))
}

fn number(name: &str) -> Result<Option<u64>, String> {
    let parsed = text(name).map(|value| value.parse()).transpose();
    parsed.map_err(|error| format!("{name}: {error}"))
}

fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let work = Duration::from_millis(number("--sleep-ms")?.unwrap_or(0));
    let fail_every = number("--fail-every")?;
    let start = match text("--from").as_deref() {
        None | Some("first") => StartFrom::First,
        Some("last") => StartFrom::Last,
        Some(other) => return Err(format!("--from: {other:?} is neither first nor last").into()),
    };
    let mut builder = Consumer::builder(required("--group")?)
        .name_server(required("--name-server")?)
        .subscribe(&required("--topic")?, "*")
        .start_from(start)
        .retry_start(true)
        .pin(false)
        .workers(4);
    for (flag, order) in [
        ("--serial", Order::Serial),
        ("--orderly", Order::Orderly),
        ("--per-key", Order::PerKey),
    ] {
        if env::args().any(|word| word == flag) {
            builder = builder.order(order);
        }
    }
    if let Some(period) = number("--lock-renewal-ms")? {
        builder = builder.lock_renewal(Duration::from_millis(period));
    }
    if let Some(time) = number("--invisible-ms")? {
        builder = builder.invisible_time(Duration::from_millis(time));
    }
    let consumer = builder.start(move |message: &Message<'_>| {
        thread::sleep(work);
        let sequence = sequence_of(message.body());
        let is_chosen = fail_every.is_some_and(|every| sequence.is_multiple_of(every));
        if is_chosen && message.reconsume_times() == 0 {
            return Outcome::Retry;
        }
        let report = json!({"message": {
            "topic": message.queue().topic(),
            "broker": message.queue().broker(),
            "queue_id": message.queue().id(),
            "offset": message.queue_offset(),
            "sequence": sequence,
            "acknowledged": true,
            "handled_us": epoch_micros(),
        }});
        println!("{report}");
        Outcome::Ack
    })?;
    println!("{}", json!({"started": consumer.client_id()}));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(consumer.shutdown(PATIENCE)?)
}
