//! ringpull as a contestant. It is a program of its own, so that its memory is its own.

use std::time::Duration;

use ringpull::{Consumer, Driver, Message, Outcome, StartFrom};
use ringpull_perf::contestant::{Failure, Job, Tally};

fn main() -> Result<(), Failure> {
    let mut job = Job::from_args()?;
    let tally = &*Box::leak(Box::new(Tally::begin(&mut job)?));
    let mut builder = Consumer::builder(job.require::<String>("group")?)
        .name_server(job.require::<String>("name-server")?)
        .subscribe(&job.require::<String>("topic")?, "*")
        .start_from(StartFrom::First);
    if let Some(count) = job.take("threads")? {
        builder = builder.workers(count);
    }
    if job.take("inline")? == Some(true) {
        builder = builder.inline();
    }
    if job.take("epoll")? == Some(true) {
        builder = builder.driver(Driver::Epoll);
    }
    if let Some(micros) = job.take("spin-us")? {
        builder = builder.spin(Duration::from_micros(micros));
    }
    if let Some(messages) = job.take("pull-batch")? {
        builder = builder.pull_batch(messages);
    }
    if let Some(mebibytes) = job.take::<usize>("budget-mib")? {
        builder = builder.memory_budget(mebibytes << 20);
    }
    job.finish()?;

    let consumer = builder.start(|message: &Message<'_>| {
        tally.record(message.body());
        Outcome::Ack
    })?;
    tally.report_when_asked()?;
    Ok(consumer.shutdown(Duration::from_secs(5))?)
}
