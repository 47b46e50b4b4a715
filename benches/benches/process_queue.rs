//! The cost of tracking offsets, per message, for three orders of finishing.

use std::{hint::black_box, time::Duration};

use criterion::{Criterion, Throughput};
use ringpull_core::process_queue::{OffsetRange, ProcessQueue};

const WINDOW: u64 = 1024;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let mut group = criterion.benchmark_group("process_queue");
    group.throughput(Throughput::Elements(WINDOW));
    // An odd stride visits every offset of the window once.
    for (name, run, stride) in [
        ("in_order", 1, 1),
        ("batches", 32, 1),
        ("scattered", 1, 389),
    ] {
        let mut queue = ProcessQueue::<Vec<OffsetRange>>::new(0);
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let base = queue.cursor();
                queue.admit(base..base + WINDOW).expect("a vector grows");
                for step in 0..WINDOW / run {
                    let start = base + step * run * stride % WINDOW;
                    queue.finish(black_box(start..start + run));
                    black_box(queue.committable());
                }
                assert!(queue.is_empty());
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
