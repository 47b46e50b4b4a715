//! The requests that a broker relays from `mqadmin` and dashboards.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::wire::code::{request, response};
use ringpull_core::unstable::wire::operator::{
    QueueReport, RunningInfo, TopicRates, write_consumer_status, write_direct_result,
};
use ringpull_core::unstable::wire::{Format, FrameWriter, Head, Header, Record};
use ringpull_core::unstable::{Millis, NEVER, wire};

use super::Control;
use crate::handoff::message::MessageQueue;
use crate::handoff::{Job, SharedReply, Stage, Tenure};
use crate::observe::stats::{Counts, QueueMetrics, QueueSnapshot};
use crate::observe::timing::{Total, Totals};
use crate::pull_loop::{LoopCommand, single_reply};
use crate::runtime::shared::lock;
use ringpull_core::Stall;

/// Rates are those of the last one to two such periods.
const RATE_PERIOD_MS: Millis = 30_000;
/// The broker waits 10 s for the result of a direct consumption.
const DIRECT_TIMEOUT_MS: Millis = 9000;
const DIRECT_POLL_MS: Millis = 5;
const MAX_DIRECT: usize = 4;
/// No queue has this slot, so the loop ignores news of it.
const NO_SLOT: u16 = u16::MAX;

/// A request to consume one message, whose record is still coming.
pub(super) struct DirectRequest {
    opaque: i32,
    broker: String,
}

struct Direct {
    peer: Peer,
    opaque: i32,
    reply: Arc<SharedReply>,
    began_at: Millis,
}

/// For each queue, when it was assigned and what has been counted since.
type Sample = BTreeMap<MessageQueue, (Millis, Counts, Totals)>;

#[derive(Default)]
pub(super) struct Operators {
    direct: Vec<Direct>,
    /// Each queue's counts at the last two turns of the period, and when those were.
    samples: [(Millis, Sample); 2],
}

impl Control {
    /// Answers at once, or returns what to do with the body.
    pub(super) fn serve_operator(
        &mut self,
        peer: Peer,
        header: &Header<'_>,
        body_len: usize,
    ) -> Option<DirectRequest> {
        let text = |name| {
            header
                .field(name)
                .map(|value| value.to_string())
                .unwrap_or_default()
        };
        let (opaque, group) = (header.opaque(), text("consumerGroup") + &text("group"));
        let mut body = Vec::new();
        let answer = match header.code() {
            _ if header.is_oneway() => return None,
            request::RUNNING_INFO | request::CONSUMER_STATUS | request::CONSUME_DIRECTLY
                if group != self.group.identity().group =>
            {
                Err((
                    response::SYSTEM_ERROR,
                    "this client is not a member of that group".to_owned(),
                ))
            }
            request::RUNNING_INFO => self.describe(None, &mut body).map_err(refusal),
            request::CONSUMER_STATUS => self
                .describe(Some(&text("topic")), &mut body)
                .map_err(refusal),
            request::CONSUME_DIRECTLY
                if body_len > self.effects.shared.config.max_message_size + 64 * 1024 =>
            {
                Err(refusal("the message exceeds max_message_size"))
            }
            request::CONSUME_DIRECTLY => {
                return Some(DirectRequest {
                    opaque,
                    broker: text("brokerName"),
                });
            }
            _ => Err((
                response::UNSUPPORTED,
                "ringpull does not support this request".to_owned(),
            )),
        };
        self.answer(peer, opaque, answer.map(|()| body));
        None
    }

    /// The message runs beside the queues: no offset moves, and a failure is not retried.
    pub(super) fn consume_directly(&mut self, peer: Peer, request: DirectRequest, bytes: &[u8]) {
        let shared = &self.effects.shared;
        let reply = Record::parse(bytes).map_err(refusal).and_then(|record| {
            if self.operators.direct.len() >= MAX_DIRECT {
                return Err(refusal("too many messages are being consumed directly"));
            }
            let topic = String::from_utf8_lossy(record.topic());
            let queue = MessageQueue::new(
                &shared.config.namespace,
                &topic,
                &request.broker,
                record.queue_id(),
            );
            let mut reply =
                single_reply(record, shared.config.max_message_size).map_err(refusal)?;
            reply.tenure = Some(Arc::new(Tenure::new(
                queue,
                NO_SLOT,
                shared.loops[0].clone(),
                None,
            )));
            Ok(Arc::new(reply))
        });
        match reply {
            Ok(reply) => {
                shared.loops[0].post(LoopCommand::Run(Job::one(reply.clone(), 0)));
                self.operators.direct.push(Direct {
                    peer,
                    opaque: request.opaque,
                    reply,
                    began_at: self.effects.now,
                });
            }
            Err(refusal) => self.answer(peer, request.opaque, Err(refusal)),
        }
    }

    /// Returns when to be called again at the latest.
    pub(super) fn poll_operators(&mut self) -> Millis {
        let now = self.effects.now;
        if now >= self.operators.samples[1].0 + RATE_PERIOD_MS {
            let sample = |metrics: &Arc<QueueMetrics>| {
                (
                    metrics.queue.clone(),
                    (
                        metrics.assigned_at,
                        metrics.read().counts,
                        metrics.recorder.totals(),
                    ),
                )
            };
            let newest = (
                now,
                lock(&self.effects.shared.queue_metrics)
                    .values()
                    .map(sample)
                    .collect(),
            );
            self.operators.samples[0] = std::mem::replace(&mut self.operators.samples[1], newest);
        }
        for direct in std::mem::take(&mut self.operators.direct) {
            let (spent, mut body) = (now - direct.began_at, Vec::new());
            let answer = match direct.reply.entries[0].state.stage() {
                Stage::Queued | Stage::Running(_) | Stage::Deferred
                    if spent < DIRECT_TIMEOUT_MS =>
                {
                    self.operators.direct.push(direct);
                    continue;
                }
                Stage::Queued | Stage::Running(_) | Stage::Deferred => {
                    direct.reply.tenure().gate.shut();
                    Err(refusal("no handler answered in time"))
                }
                stage => write_direct_result(
                    stage == Stage::Acked,
                    self.group.settings().keeps_order(),
                    spent,
                    &mut body,
                )
                .map_err(refusal),
            };
            self.answer(direct.peer, direct.opaque, answer.map(|()| body));
        }
        if self.operators.direct.is_empty() {
            NEVER
        } else {
            now + DIRECT_POLL_MS
        }
    }

    /// Writes the offsets of one topic, or without a topic the whole running info.
    fn describe(&self, topic: Option<&str>, out: &mut Vec<u8>) -> Result<(), wire::Error> {
        let config = &self.effects.shared.config;
        let queue_metrics: Vec<_> = lock(&self.effects.shared.queue_metrics)
            .values()
            .map(|metrics| (metrics.clone(), metrics.read()))
            .collect();
        let queues: Vec<_> = queue_metrics
            .iter()
            .map(|(metrics, snapshot)| self.report(&metrics.queue, snapshot))
            .collect();
        if let Some(topic) = topic {
            return write_consumer_status(topic, &queues, out);
        }
        let subscriptions: Vec<_> = self
            .group
            .subscriptions()
            .map(|known| (known, self.rates(known.topic, &queue_metrics)))
            .collect();
        let info = RunningInfo {
            name_servers: &config.name_servers.join(";"),
            is_orderly: config.machine.keeps_order(),
            threads: if config.workers == 0 {
                config.cores.len()
            } else {
                config.workers
            },
            started_at: self.started_at,
            subscriptions: &subscriptions,
            queues: &queues,
        };
        info.write(out)
    }

    fn report<'a>(&self, queue: &'a MessageQueue, snapshot: &QueueSnapshot) -> QueueReport<'a> {
        let epoch_ms = |time: Millis| self.started_at + time as i64;
        QueueReport {
            topic: queue.wire_topic(),
            broker: queue.broker(),
            queue_id: queue.id(),
            offset: snapshot.finished,
            unfinished: snapshot
                .oldest
                .zip(snapshot.cursor)
                .map(|((lowest, _), cursor)| (lowest, cursor - 1)),
            unfinished_count: snapshot.in_flight,
            bytes: snapshot.bytes as u64,
            is_locked: snapshot.locked_at.is_some() && self.group.settings().keeps_order(),
            is_leaving: snapshot.stall == Some(Stall::Draining),
            locked_at: snapshot.locked_at.map_or(0, epoch_ms),
            pulled_at: epoch_ms(snapshot.counts.pulled_at),
            consumed_at: epoch_ms(snapshot.counts.consumed_at),
        }
    }

    fn rates(
        &self,
        topic: &str,
        queue_metrics: &[(Arc<QueueMetrics>, QueueSnapshot)],
    ) -> TopicRates {
        let (sampled_at, sample) = &self.operators.samples[0];
        let mut rates = TopicRates::default();
        let (mut pulling, mut handling) = (Total::default(), Total::default());
        for (metrics, QueueSnapshot { counts, .. }) in queue_metrics
            .iter()
            .filter(|(metrics, _)| metrics.queue.wire_topic() == topic)
        {
            // Counts start afresh when a queue is assigned again.
            let before = sample
                .get(&metrics.queue)
                .filter(|(assigned_at, ..)| *assigned_at == metrics.assigned_at);
            let (since, before, earlier) = before.map_or(
                (metrics.assigned_at, Counts::default(), Totals::default()),
                |(_, counts, totals)| (*sampled_at, *counts, *totals),
            );
            let totals = metrics.recorder.totals();
            let rate = |now: u64, then: u64| {
                (now - then).saturating_mul(1_000_000) / (self.effects.now - since).max(1)
            };
            rates.pulled += rate(counts.received, before.received);
            rates.acked += rate(counts.acked, before.acked);
            rates.failed += rate(counts.failed, before.failed);
            rates.failed_total += counts.failed;
            pulling.add_between(earlier.pull, totals.pull);
            handling.add_between(earlier.handler, totals.handler);
        }
        (rates.pull_time, rates.consume_time) = (pulling.mean_micros(), handling.mean_micros());
        rates
    }

    fn answer(&mut self, peer: Peer, opaque: i32, answer: Result<Vec<u8>, (i32, String)>) {
        let Some(output) = self
            .effects
            .links
            .get_mut(&peer)
            .and_then(|peer| peer.link.output())
        else {
            return;
        };
        let (code, remark, body) = match &answer {
            Ok(body) => (response::SUCCESS, "", &body[..]),
            Err((code, remark)) => (*code, &remark[..], &[][..]),
        };
        let mut frame = FrameWriter::new(
            output,
            Head::response(Format::Binary, code, opaque).remark(remark),
        );
        frame.body(body);
        // If it cannot be written, the broker tells the operator that we did not answer.
        let _ = frame.finish();
    }
}

fn refusal(cause: impl ToString) -> (i32, String) {
    (response::SYSTEM_ERROR, cause.to_string())
}
