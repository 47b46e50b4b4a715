//! The handoff without a pull loop, for the benchmarks. Not part of the stable API.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringpull_core::unstable::wire::Record;
use ringpull_core::unstable::{Identity, Millis};

use crate::api::consumer::Consumer;
use crate::api::stream::Messages;
use crate::base::error::Error;
use crate::handoff::handler::Outcome;
use crate::handoff::message::{Message, MessageQueue};
use crate::handoff::{
    Entry, Job, Runner, SharedReply, Span, Stage, Tenure, runner_factory, spawn_worker,
};
use crate::observe::timing::{QueueRecorder, Stopwatch};
use crate::runtime::launch::failed;
use crate::runtime::shared::Shared;

/// One reply that is offered again and again.
pub struct Handoff {
    shared: Arc<Shared>,
    reply: Arc<SharedReply>,
    runner: Box<dyn Runner>,
    stopwatch: Stopwatch,
    recorder: Arc<QueueRecorder>,
}

fn acknowledge(message: &Message<'_>) -> Outcome {
    std::hint::black_box(message.body());
    Outcome::Ack
}

impl Handoff {
    /// The reply holds `record` this many times, at least once.
    pub fn new(record: Record<'_>, messages: u64) -> Result<Self, Error> {
        let mut config = Consumer::builder("bench").config;
        (config.cores, config.workers) = (vec![None], 1);
        let shared = Arc::new(Shared::new(
            config,
            Identity::new("bench", "bench").map_err(failed)?,
            None,
        ));
        shared.pool.add_worker();
        let content = (0, Span::new(0, record.body_range(), false), Span::default());
        let queue = MessageQueue::new("", "bench", "broker-a", 0);
        let reply = SharedReply {
            buffer: record.as_bytes().into(),
            entries: (0..messages)
                .map(|offset| Entry::new(offset, record, 0, content))
                .collect(),
            tenure: Some(Arc::new(Tenure::new(
                queue,
                0,
                shared.loops[0].clone(),
                None,
            ))),
            ..SharedReply::default()
        };
        Ok(Self {
            reply: Arc::new(reply),
            runner: runner_factory(|| acknowledge)(),
            stopwatch: Stopwatch::default(),
            recorder: QueueRecorder::new(&shared.recorder),
            shared,
        })
    }

    /// Gives the one slot to a worker thread.
    pub fn spawn_worker(&self) -> Result<(), Error> {
        spawn_worker(&self.shared, &runner_factory(|| acknowledge), 0)
    }

    /// Gives the one slot to a stream.
    pub fn stream(&self) -> Messages {
        Messages::new(self.shared.clone())
    }

    /// Offers the reply, once the last round has let go of it. With a time, it may be sampled.
    pub fn offer(&mut self, now: Option<Millis>) {
        while Arc::strong_count(&self.reply) > 1 {
            std::thread::yield_now();
        }
        let reply = Arc::get_mut(&mut self.reply).expect("nobody else holds it");
        reply
            .entries
            .iter()
            .for_each(|entry| entry.state.set(Stage::Waiting));
        reply.cursor = Default::default();
        reply.probe = now.and_then(|now| {
            self.stopwatch
                .probe(now, reply.entries.len(), &self.recorder)
        });
        assert!(
            self.shared
                .pool
                .offer(Job::shared(self.reply.clone()))
                .is_ok()
        );
        self.shared.pool.call_worker();
    }

    /// Does a worker's part on this thread.
    pub fn work(&mut self) {
        while let Some(job) = self.shared.pool.take(1) {
            self.runner.run(job, 0, &self.shared.pool);
        }
    }

    /// Takes the news, and returns whether every message is acknowledged.
    pub fn collect(&self) -> bool {
        self.shared.loops[0].take_completion();
        self.reply.tenure().begin_collecting();
        self.reply.has_completions.swap(false, Ordering::AcqRel)
            && self
                .reply
                .entries
                .iter()
                .all(|entry| entry.state.stage() == Stage::Acked)
    }
}

impl Drop for Handoff {
    fn drop(&mut self) {
        self.shared.stop(Ok(()));
    }
}
