//! The producer. The tally counts each message when its receipt comes.

use std::collections::VecDeque;
use std::time::Duration;

use ringpull::{Driver, NewMessage, Producer};
use ringpull_perf::contestant::{Failure, Job, Tally, now_ns};
use ringpull_perf::digits;

const LONE_PAUSE: Duration = Duration::from_micros(100);

pub(crate) fn run(mut job: Job, tally: &'static Tally, size: usize) -> Result<(), Failure> {
    let topic: String = job.require("topic")?;
    job.take::<String>("group")?;
    let mut builder = Producer::builder().name_server(job.require::<String>("name-server")?);
    if job.take("epoll")? == Some(true) {
        builder = builder.driver(Driver::Epoll);
    }
    let window = job.take("window-bytes")?.unwrap_or(4usize << 20) / size;
    job.finish()?;

    let producer = builder.start()?;
    let mut body = vec![b'x'; size];
    let mut pending = VecDeque::new();
    for sequence in 0..tally.count() {
        body[..8].copy_from_slice(&digits(sequence));
        if tally.is_timed() {
            body[8..16].copy_from_slice(&now_ns().to_be_bytes());
            producer.send_blocking(NewMessage::new(&topic, &body))?;
            tally.record(&body);
            std::thread::sleep(LONE_PAUSE);
            continue;
        }
        let receipt = producer.enqueue_blocking(NewMessage::new(&topic, &body))?;
        pending.push_back((sequence, receipt));
        let kept = if sequence + 1 == tally.count() {
            0
        } else {
            window
        };
        while pending.len() > kept
            && let Some((sequence, receipt)) = pending.pop_front()
        {
            receipt.wait()?;
            tally.record(&digits(sequence));
        }
    }
    tally.report_when_asked()?;
    Ok(producer.shutdown(Duration::from_secs(5))?)
}
