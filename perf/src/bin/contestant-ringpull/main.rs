//! ringpull as a contestant. It is a program of its own, so that its memory is its own.

mod sending;

use std::num::NonZeroU32;
use std::time::Duration;

use ringpull::{Builder, Consumer, Driver, Message, Mode, Order, Outcome, StartFrom, Tls};
use ringpull_perf::contestant::{Failure, Job, Tally, contribution};
use rustix::thread::{CpuSet, sched_getaffinity};

fn main() -> Result<(), Failure> {
    let mut job = Job::from_args()?;
    let tally = &*Box::leak(Box::new(Tally::begin(&mut job)?));
    if let Some(size) = job.take("send")? {
        return sending::run(job, tally, size);
    }
    let topic: String = job.require("topic")?;
    let mut builder = Consumer::builder(job.require::<String>("group")?)
        .name_server(job.require::<String>("name-server")?)
        .subscribe(
            &topic,
            job.take::<String>("tags")?.as_deref().unwrap_or("*"),
        )
        .start_from(StartFrom::First);
    for number in 1..job.take("topics")?.unwrap_or(1u32) {
        builder = builder.subscribe(&format!("{topic}-{number}"), "*");
    }
    if let Some(messages) = job.take("max-buffered")? {
        builder = builder.max_buffered(messages).max_span(messages);
    }
    if job.take("in-place")? == Some(true) {
        // In per-key order a retry is in place, and without keys no message waits for another.
        builder = builder.order_by_key(|_| None);
    }
    if let Some(count) = job.take("threads")? {
        builder = builder.workers(count);
    }
    if let Some(count) = job.take("loops")? {
        let allowed = sched_getaffinity(None)?;
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        builder = builder.cores(cpus.take(count));
    }
    if let Some(millis) = job.take("pop-ms")? {
        builder = builder
            .mode(Mode::Pop)
            .invisible_time(Duration::from_millis(millis));
    }
    if job.take("tls")? == Some(true) {
        // No peer verifies the server either, and the handshake is not measured.
        builder = builder.tls(Tls::dangerous_without_verification()?);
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
    if job.take("orderly")? == Some(true) {
        builder = builder.order(Order::Orderly);
    }
    if let Some(count) = job.take("keys")? {
        builder = with_keys(builder, count);
    }
    let is_stream = job.take("stream")? == Some(true);
    let fails_once = job.take("fail-once")? == Some(true);
    let failing_topic = job.take::<String>("failing-topic")?;
    let awaited = job.take("await-us")?.map(Duration::from_micros);
    job.finish()?;

    let consumer = if is_stream {
        stream(builder, tally)?
    } else if let Some(awaited) = awaited {
        start_local(builder, tally, awaited)?
    } else if fails_once {
        start_failing(builder, tally, |message| message.reconsume_times() == 0)?
    } else if let Some(topic) = failing_topic {
        let builder = builder.subscribe(&topic, "*");
        start_failing(builder, tally, move |message| message.topic() == topic)?
    } else {
        builder.start(|message: &Message<'_>| {
            tally.record(message.body());
            Outcome::Ack
        })?
    };
    tally.report_when_asked()?;
    Ok(consumer.shutdown(Duration::from_secs(5))?)
}

/// An async handler on the loop. A message is timed after its await, so its latency includes that.
fn start_local(
    builder: Builder,
    tally: &'static Tally,
    awaited: Duration,
) -> Result<Consumer, Failure> {
    Ok(builder.start_local(move |_| {
        async move |message: &Message<'_>| {
            if !awaited.is_zero() {
                glommio::timer::sleep(awaited).await;
            }
            tally.record(message.body());
            Outcome::Ack
        }
    })?)
}

/// Only the calls that succeed are counted.
fn start_failing(
    builder: Builder,
    tally: &'static Tally,
    fails: impl Fn(&Message<'_>) -> bool + Send + Sync + 'static,
) -> Result<Consumer, Failure> {
    Ok(builder.start(move |message: &Message<'_>| {
        if fails(message) {
            return Outcome::Retry;
        }
        tally.record(message.body());
        Outcome::Ack
    })?)
}

/// Gives each message one of `count` keys, by a hash of its sequence number.
fn with_keys(builder: Builder, count: NonZeroU32) -> Builder {
    let keys: &[[u8; 4]] = Vec::leak((0..count.get()).map(u32::to_be_bytes).collect());
    builder.order_by_key(move |message| {
        let hash = contribution(u64::from_be_bytes(*message.body().first_chunk()?)) >> 32;
        Some(&keys[hash as usize % keys.len()])
    })
}

/// One tokio task on one thread takes every message.
fn stream(builder: Builder, tally: &'static Tally) -> Result<Consumer, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (consumer, mut messages) = runtime.block_on(builder.start_stream())?;
    let task = runtime.spawn(async move {
        while let Some(ticket) = messages.recv().await {
            tally.record(ticket.message().body());
            ticket.ack();
        }
    });
    std::thread::spawn(move || runtime.block_on(task));
    Ok(consumer)
}
