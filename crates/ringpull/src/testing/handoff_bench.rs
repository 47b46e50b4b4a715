//! The handoff without a pull loop, for the benchmarks. Not part of the stable API.

use std::sync::Arc;

use ringpull_core::unstable::Millis;
use ringpull_core::unstable::wire::{Layout, Record};

use crate::api::consumer::Consumer;
use crate::api::stream::Messages;
use crate::base::error::Error;
use crate::base::queue::MessageQueue;
use crate::delivery::runner::{Runner, runner_factory};
use crate::handoff::handler::Outcome;
use crate::handoff::job::Job;
use crate::handoff::message::Message;
use crate::handoff::reply::{Entry, SharedReply, Span, Tenure};
use crate::handoff::state::Stage;
use crate::observe::timing::{QueueRecorder, Recorder, Stopwatch};
use crate::runtime::handles::Runtime;

/// One reply that is offered again and again.
pub struct Handoff {
    runtime: Arc<Runtime>,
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
        let builder = Consumer::builder("bench").name_server("127.0.0.1:9876");
        let runtime = Runtime::new(builder.workers(1).options.check()?, None);
        runtime.pool.roster().add();
        let content = (
            0,
            Span::new(0, Layout::of(record).body_range(), false),
            Span::default(),
        );
        let queue = MessageQueue::new("", "bench", "broker-a", 0);
        let mut reply = SharedReply::default();
        reply.buffer = record.as_bytes().into();
        reply
            .entries
            .extend((0..messages).map(|sequence| Entry::new(sequence, record, 0, content)));
        let inbox = runtime.mail.loops[0].inbox().clone();
        reply.tenure = Some(Tenure::new(queue, Some(0), inbox, None));
        Ok(Self {
            reply: Arc::new(reply),
            runner: runner_factory(|| acknowledge)(),
            stopwatch: Stopwatch::default(),
            recorder: QueueRecorder::new(&Recorder::new()),
            runtime,
        })
    }

    /// Gives the one worker's place to a worker thread.
    pub fn spawn_worker(&self) -> Result<(), Error> {
        self.runtime.spawn_worker(runner_factory(|| acknowledge), 0)
    }

    /// Gives the one worker's place to a stream.
    pub fn stream(&self) -> Messages {
        Messages::new(self.runtime.clone())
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
        let job = Job::shared(self.reply.clone());
        assert!(self.runtime.pool.offer(job).is_ok());
        self.runtime.pool.roster().call_worker();
    }

    /// Does a worker's part on this thread.
    pub fn work(&mut self) {
        while let Some(job) = self.runtime.pool.take(1) {
            self.runner.run(job, 0, self.runtime.pool.roster());
        }
    }

    /// Takes the completion, and returns whether every message is acknowledged.
    pub fn collect(&self) -> bool {
        self.runtime.mail.loops[0].inbox().take_completion();
        self.reply.tenure().begin_collecting();
        self.reply.has_completions.lower()
            && self
                .reply
                .entries
                .iter()
                .all(|entry| entry.state.stage() == Stage::Acked)
    }
}

impl Drop for Handoff {
    fn drop(&mut self) {
        self.runtime.stop(Ok(()));
    }
}
