//! The cost per message of offering a reply, claiming and answering its messages, and collecting.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use criterion::{Criterion, Throughput};
use futures_core::Stream;
use ringpull::testing::handoff_bench::Handoff;
use ringpull_core::unstable::wire::{NewRecord, Record};

const MESSAGES: u64 = 32;
/// At 6.4 million messages a second.
const REPLIES_PER_MS: u64 = 200;

fn handoff() -> Handoff {
    let host = ([127, 0, 0, 1], 10911).into();
    let record = NewRecord {
        topic: "orders",
        queue_id: 0,
        queue_offset: 0,
        commit_log_offset: 0,
        flag: 0,
        sys_flag: 0,
        born_ms: 0,
        born_host: host,
        store_ms: 0,
        store_host: host,
        reconsume_times: 0,
        prepared_transaction_offset: 0,
        body: &[b'x'; 128],
        body_crc: None,
        properties: &[],
        force_v2: false,
    };
    let mut bytes = Vec::new();
    record.encode(&mut bytes).expect("a Vec has room");
    Handoff::new(Record::parse(&bytes).expect("it is whole"), MESSAGES)
        .expect("the names are valid")
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let mut group = criterion.benchmark_group("handoff");
    group.throughput(Throughput::Elements(MESSAGES));

    for (name, is_sampled) in [("one_thread", false), ("one_thread_sampled", true)] {
        let (mut handoff, mut replies) = (handoff(), 0);
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                replies += 1;
                handoff.offer(is_sampled.then_some(replies / REPLIES_PER_MS));
                handoff.work();
                assert!(handoff.collect());
            });
        });
    }

    let mut streamed = handoff();
    let (mut messages, mut context) = (streamed.stream(), Context::from_waker(Waker::noop()));
    group.bench_function("stream", |bencher| {
        bencher.iter(|| {
            streamed.offer(None);
            while let Poll::Ready(Some(ticket)) = Pin::new(&mut messages).poll_next(&mut context) {
                std::hint::black_box(ticket.message().body());
                ticket.ack();
            }
            assert!(streamed.collect());
        });
    });

    let mut threaded = handoff();
    threaded.spawn_worker().expect("a thread starts");
    group.bench_function("worker_round_trip", |bencher| {
        bencher.iter(|| {
            threaded.offer(None);
            while !threaded.collect() {
                std::thread::yield_now();
            }
        });
    });
    group.finish();
    criterion.final_summary();
}
