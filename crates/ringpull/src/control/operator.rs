//! The requests that a broker relays from `mqadmin` and dashboards.

use std::sync::Arc;

use ringpull_core::Stall;
use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::wire::code::{request, response};
use ringpull_core::unstable::wire::operator::{
    QueueReport, Reasons, RunningInfo, write_consumer_status, write_direct_result,
};
use ringpull_core::unstable::wire::{Format, FrameWriter, Head, Header, Record};
use ringpull_core::unstable::{Group, Host, Millis, NEVER, wire};

use super::links::{DirectRequest, Links};
use super::rates::Rates;
use crate::base::config::Config;
use crate::base::queue::MessageQueue;
use crate::handoff::body::single_reply;
use crate::handoff::job::Job;
use crate::handoff::reply::{SharedReply, Tenure};
use crate::handoff::state::Stage;
use crate::mail::{LoopCommand, Mail, Mailbox};
use crate::observe::registry::Registry;
use crate::observe::stats::{QueueMetrics, QueueSnapshot};

/// The broker waits 10 s for the result of a direct consumption.
const DIRECT_TIMEOUT_MS: Millis = 9000;
/// Such a message belongs to no queue, so nobody announces its outcome and we look this often.
const DIRECT_POLL_MS: Millis = 5;
const MAX_DIRECT: usize = 4;

/// A response's code and remark.
type Refusal = (i32, String);

/// A message that a handler is consuming at an operator's request.
struct Direct {
    peer: Peer,
    opaque: i32,
    reply: Arc<SharedReply>,
    began_at: Millis,
}

pub(super) struct Operators {
    config: Arc<Config>,
    registry: Arc<Registry>,
    /// The loop that gets such messages to a handler.
    runner: Arc<Mailbox<LoopCommand>>,
    /// The zero of the engines' clock, in epoch milliseconds.
    started_at: i64,
    direct: Vec<Direct>,
    rates: Rates,
}

impl Operators {
    pub(super) fn new(
        config: Arc<Config>,
        registry: Arc<Registry>,
        mail: &Mail,
        started_at: i64,
    ) -> Self {
        Self {
            config,
            registry,
            runner: mail.loops[0].clone(),
            started_at,
            direct: Vec::new(),
            rates: Rates::default(),
        }
    }

    /// Answers at once, or returns the request if its body is needed.
    pub(super) fn serve(
        &self,
        peer: Peer,
        header: &Header<'_>,
        body_len: usize,
        group: &Group<Host>,
        links: &mut Links,
        now: Millis,
    ) -> Option<DirectRequest> {
        let text = |name| {
            header
                .field(name)
                .map_or(String::new(), |it| it.to_string())
        };
        let is_ours = text("consumerGroup") + &text("group") == self.config.identity.group;
        let (opaque, mut body) = (header.opaque(), Vec::new());
        let mut describe = |topic| self.describe(topic, group, now, &mut body).map_err(refusal);
        let result = match header.code() {
            _ if header.is_oneway() => return None,
            request::RUNNING_INFO | request::CONSUMER_STATUS | request::CONSUME_DIRECTLY
                if !is_ours =>
            {
                Err(refusal("this client is not a member of that group"))
            }
            request::RUNNING_INFO => describe(None),
            request::CONSUMER_STATUS => describe(Some(text("topic"))),
            request::CONSUME_DIRECTLY if body_len > self.config.max_message_size + 64 * 1024 => {
                Err(refusal("the message exceeds max_message_size"))
            }
            request::CONSUME_DIRECTLY => {
                let broker = text("brokerName");
                return Some(DirectRequest { opaque, broker });
            }
            _ => Err((
                response::UNSUPPORTED,
                "ringpull does not support this request".to_owned(),
            )),
        };
        answer(links, peer, opaque, result.map(|()| body));
        None
    }

    /// The message runs beside the queues: no offset moves, and a failure is not retried.
    pub(super) fn consume_directly(
        &mut self,
        peer: Peer,
        request: &DirectRequest,
        record: &[u8],
        links: &mut Links,
        now: Millis,
    ) {
        match self.unpack(&request.broker, record) {
            Ok(reply) => {
                (self.runner).post(LoopCommand::Run(Job::one(reply.clone(), 0)));
                self.direct.push(Direct {
                    peer,
                    opaque: request.opaque,
                    reply,
                    began_at: now,
                });
            }
            Err(refusal) => answer(links, peer, request.opaque, Err(refusal)),
        }
    }

    fn unpack(&self, broker: &str, record: &[u8]) -> Result<Arc<SharedReply>, Refusal> {
        let record = Record::parse(record).map_err(refusal)?;
        if self.direct.len() >= MAX_DIRECT {
            return Err(refusal("too many messages are being consumed directly"));
        }
        let topic = String::from_utf8_lossy(record.topic());
        let queue = MessageQueue::new(&self.config.namespace, &topic, broker, record.queue_id());
        let mut reply = single_reply(record, self.config.max_message_size).map_err(refusal)?;
        reply.tenure = Some(Tenure::new(queue, None, self.runner.inbox().clone(), None));
        Ok(Arc::new(reply))
    }

    /// Returns when to be called again at the latest.
    pub(super) fn poll(&mut self, links: &mut Links, now: Millis) -> Millis {
        self.rates.poll(&self.registry, now);
        let is_orderly = self.config.machine.keeps_order();
        self.direct.retain(|direct| {
            let (spent, mut body) = (now - direct.began_at, Vec::new());
            let result = match direct.reply.entries[0].state.stage() {
                Stage::Queued | Stage::Running(_) | Stage::Deferred => {
                    if spent < DIRECT_TIMEOUT_MS {
                        return true;
                    }
                    direct.reply.tenure().gate().shut();
                    Err(refusal("no handler answered in time"))
                }
                stage => write_direct_result(stage == Stage::Acked, is_orderly, spent, &mut body)
                    .map_err(refusal),
            };
            answer(links, direct.peer, direct.opaque, result.map(|()| body));
            false
        });
        self.direct.first().map_or(NEVER, |_| now + DIRECT_POLL_MS)
    }

    /// Writes the offsets of one topic, or without a topic the whole running info.
    fn describe(
        &self,
        topic: Option<String>,
        group: &Group<Host>,
        now: Millis,
        out: &mut Vec<u8>,
    ) -> Result<(), wire::Error> {
        let (config, metrics) = (&self.config, self.registry.queues());
        let states = Vec::from_iter(metrics.iter().map(|it| QueueState::of(it)));
        let queues = Vec::from_iter(states.iter().map(|it| self.report(it, now)));
        if let Some(topic) = topic {
            return write_consumer_status(&topic, &queues, out);
        }
        let subscriptions = group.subscriptions();
        let subscriptions = subscriptions.map(|it| (it, self.rates.of(it.topic, &metrics, now)));
        let info = RunningInfo {
            name_servers: &config.name_servers.join(";"),
            is_orderly: config.machine.keeps_order(),
            threads: config.workers.unwrap_or(config.cores.len()),
            started_at: self.started_at,
            subscriptions: &Vec::from_iter(subscriptions),
            queues: &queues,
        };
        info.write(out)
    }

    fn report<'a>(&self, state: &'a QueueState<'_>, now: Millis) -> QueueReport<'a> {
        let (queue, snapshot) = (state.queue, &state.snapshot);
        let epoch_ms = |time: Millis| self.started_at + time as i64;
        let unfinished = snapshot.oldest.zip(snapshot.cursor);
        QueueReport {
            topic: queue.wire_topic(),
            broker: queue.broker(),
            queue_id: queue.id(),
            offset: snapshot.finished,
            unfinished: unfinished.map(|((lowest, _), cursor)| (lowest, cursor - 1)),
            unfinished_count: snapshot.in_flight,
            bytes: snapshot.bytes as u64,
            is_locked: snapshot.locked_at.is_some() && self.config.machine.keeps_order(),
            is_leaving: snapshot.stall == Some(Stall::Draining),
            locked_at: snapshot.locked_at.map_or(0, epoch_ms),
            pulled_at: epoch_ms(snapshot.counts.pulled_at),
            consumed_at: epoch_ms(snapshot.counts.consumed_at),
            reasons: Reasons {
                is_popped: snapshot.is_popped,
                stall: &state.stall,
                stall_text: &state.stall_text,
                fault: &state.fault,
                blocked_at: (snapshot.oldest)
                    .map(|(offset, since)| (offset, now.saturating_sub(since))),
            },
        }
    }
}

/// A queue at one moment, and the text that its report borrows.
struct QueueState<'a> {
    queue: &'a MessageQueue,
    snapshot: QueueSnapshot,
    stall: String,
    stall_text: String,
    fault: String,
}

impl<'a> QueueState<'a> {
    fn of(metrics: &'a QueueMetrics) -> Self {
        let (queue, snapshot, mut problems) = (&metrics.queue, metrics.read(), Vec::new());
        metrics.add_problems(&mut problems);
        // Each problem begins with its queue, which the report names anyway.
        let lead = format!("queue {queue}: ");
        let faults = problems
            .iter()
            .map(|it| it.to_string().replacen(&lead, "", 1));
        Self {
            queue,
            stall: snapshot.stall.map_or(String::new(), |it| format!("{it:?}")),
            stall_text: snapshot.stall.map_or(String::new(), |it| it.to_string()),
            fault: Vec::from_iter(faults).join("; "),
            snapshot,
        }
    }
}

/// An answer that cannot be written is dropped. The broker then tells the operator that none came.
fn answer(links: &mut Links, peer: Peer, opaque: i32, result: Result<Vec<u8>, Refusal>) {
    let (code, remark, body) = match &result {
        Ok(body) => (response::SUCCESS, "", &body[..]),
        Err((code, remark)) => (*code, &remark[..], &[][..]),
    };
    if let Some(output) = links.peers.get_mut(peer).and_then(|it| it.link.output()) {
        let head = Head::response(Format::Binary, code, opaque).remark(remark);
        let mut frame = FrameWriter::new(output, head);
        frame.body(body);
        let _ = frame.finish();
    }
}

fn refusal(cause: impl ToString) -> Refusal {
    (response::SYSTEM_ERROR, cause.to_string())
}
