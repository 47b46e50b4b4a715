//! What the producer's machine asks of the engine, and the words for what it reports.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ringpull_core::unstable::group::Peer;
use ringpull_core::unstable::name::without_namespace;
use ringpull_core::unstable::send::{self, Attempt, Effects, Form, SendFault, Unwritten};
use ringpull_core::unstable::{MASTER, Millis, Unsent};
use ringpull_core::wire::code::response;

use super::intake::Intake;
use super::links::Links;
use super::outbox::{Job, Outbox};
use super::outcome::{SendError, SendErrorKind, Stored};
use crate::base::queue::MessageQueue;

/// Under load an outage fails thousands of requests a second, so the log gets only some.
#[derive(Default)]
struct Throttle {
    quiet_until: Millis,
}

impl Throttle {
    const INTERVAL_MS: Millis = 10_000;

    fn allows(&mut self, now: Millis) -> bool {
        let allows = now >= self.quiet_until;
        if allows {
            self.quiet_until = now + Self::INTERVAL_MS;
        }
        allows
    }
}

/// The last attempt of a send.
struct Tried {
    broker: u16,
    opaque: i32,
    form: Form,
    /// The broker's code and words, if it has refused.
    refusal: Option<(i32, String)>,
}

pub(super) struct SendEffects {
    pub(super) now: Millis,
    pub(super) links: Links,
    pub(super) outbox: Outbox,
    /// The machine is ending its sends because the time for a shutdown is up.
    pub(super) is_abandoning: bool,
    intake: Arc<Intake>,
    tried: BTreeMap<u32, Tried>,
    /// By index, as they were at the last attempt on each.
    broker_names: BTreeMap<u16, String>,
    repeat_warnings: Throttle,
    failure_warnings: Throttle,
}

impl SendEffects {
    pub(super) fn new(intake: Arc<Intake>, links: Links) -> Self {
        Self {
            now: 0,
            links,
            outbox: Outbox::new(intake.clone()),
            is_abandoning: false,
            intake,
            tried: BTreeMap::new(),
            broker_names: BTreeMap::new(),
            repeat_warnings: Throttle::default(),
            failure_warnings: Throttle::default(),
        }
    }

    /// How many sends have had an attempt, and have not ended.
    pub(super) fn under_way(&self) -> usize {
        self.tried.len()
    }

    /// Keeps the words of a refusal for the error that it may end in.
    pub(super) fn note_refusal(&mut self, opaque: i32, code: i32, remark: String) {
        if let Some(tried) = self.tried.values_mut().find(|it| it.opaque == opaque) {
            tried.refusal = Some((code, remark));
        }
    }

    fn broker_name(&self, broker: u16) -> &str {
        self.broker_names.get(&broker).map_or("", String::as_str)
    }

    /// Why an attempt failed.
    fn describe(&self, tried: &Tried) -> String {
        let name = self.broker_name(tried.broker);
        match &tried.refusal {
            Some((code, remark)) => format!("broker {name:?} refuses with code {code}: {remark}"),
            None => {
                let cause = self
                    .links
                    .peers
                    .describe(Peer::Broker(tried.broker, MASTER));
                format!("broker {name:?} does not answer: {cause}")
            }
        }
    }

    fn explain(&self, topic: &str, error: send::SendError, tried: Option<Tried>) -> SendError {
        let (last, fault) = (tried.map(|it| (self.describe(&it), it.broker)), error.cause);
        let has_tried = last.is_some();
        let (last, broker) = last.unwrap_or_default();
        let (kind, cause) = match fault {
            SendFault::NoNameServer => {
                let causes = self.links.peers.describe_name_servers();
                (SendErrorKind::Unreachable, format!("{fault}: {causes}"))
            }
            SendFault::NoAnswer => (SendErrorKind::Unreachable, last),
            SendFault::Refused(_) if !has_tried => {
                let causes = self.links.peers.describe_name_servers();
                (
                    SendErrorKind::Denied,
                    format!("its route is refused: {causes}"),
                )
            }
            SendFault::Refused(code) => {
                let kind = match code {
                    response::NO_PERMISSION => SendErrorKind::Denied,
                    response::TOPIC_NOT_FOUND => SendErrorKind::TopicMissing,
                    code => SendErrorKind::Refused(code),
                };
                (kind, last)
            }
            SendFault::TopicMissing if self.intake.config().machine.new_topic_queues > 0 => {
                let cause = format!("{fault}, and no broker creates topics on demand");
                (SendErrorKind::TopicMissing, cause)
            }
            SendFault::TopicMissing => (SendErrorKind::TopicMissing, fault.to_string()),
            SendFault::NotWritable => {
                let cause = "the message has no writable queue on a master to go to";
                (SendErrorKind::NotWritable, cause.to_owned())
            }
            SendFault::NoTurn => (SendErrorKind::TimedOut, fault.to_string()),
            SendFault::NoTimers => {
                let name = self.broker_name(broker);
                let cause = format!("{fault}, and {name:?} is older; use a delay level");
                (SendErrorKind::Unsupported, cause)
            }
            SendFault::TooSmall(_) => {
                let cause = "its route has too many brokers or queues";
                (SendErrorKind::Unsupported, cause.to_owned())
            }
            _ => (SendErrorKind::Unsupported, fault.to_string()),
        };
        let bare = without_namespace(&self.intake.config().namespace, topic);
        let explained = match self.is_abandoning {
            true => SendError::new(
                SendErrorKind::Stopped,
                bare,
                format_args!("the time for the shutdown ran out; {cause}"),
            ),
            false => SendError::new(kind, bare, cause),
        };
        explained.with_doubt(error.may_be_stored)
    }
}

impl Effects for SendEffects {
    fn ask_route(&mut self, peer: Peer, opaque: i32, topic: &str) -> Result<(), Unsent> {
        self.links.ask_route(peer, opaque, topic)
    }

    fn send(&mut self, token: u32, attempt: &Attempt<'_>) -> Result<(), Unwritten> {
        let batch = self.outbox.batch(token).ok_or(Unwritten::TooLarge)?;
        self.links.send(attempt, batch.payload(attempt.form))?;
        let broker = attempt.broker;
        let tried = Tried {
            broker,
            opaque: attempt.opaque,
            form: attempt.form,
            refusal: None,
        };
        // An attempt in another form follows a probe, or suits a proxy. Nothing has failed then.
        if let Some(failed) = self.tried.insert(token, tried)
            && failed.form == attempt.form
            && self.repeat_warnings.allows(self.now)
        {
            tracing::warn!(
                topic = attempt.topic,
                "sending again: {}",
                self.describe(&failed)
            );
        }
        if self.broker_name(broker) != attempt.broker_name {
            (self.broker_names).insert(broker, attempt.broker_name.to_owned());
        }
        Ok(())
    }

    fn has_written(&mut self, peer: Peer) -> bool {
        self.links.has_written(peer)
    }

    fn suspect(&mut self, peer: Peer, since: Millis) {
        if let Some(it) = self.links.peers.get_mut(peer) {
            it.link.suspect(since);
        }
    }

    fn master_moved(&mut self, broker: u16) {
        (self.links.peers).set_address(Peer::Broker(broker, MASTER), None);
    }

    fn finished(&mut self, token: u32, outcome: Result<(send::Receipt, &str), send::SendError>) {
        let (Some(job), tried) = (self.outbox.take(token), self.tried.remove(&token)) else {
            return;
        };
        match (outcome, job) {
            (Ok((receipt, broker)), Job::Send(topic, released)) => {
                let (namespace, class) = (&self.intake.config().namespace, released.batch.class());
                let stored = Arc::new(Stored {
                    queue: MessageQueue::new(namespace, &topic, broker, receipt.queue_id),
                    offset: receipt.offset.filter(|_| !class.handling.is_held_back()),
                    durability: receipt.durability,
                    may_be_repeated: receipt.may_be_repeated || class.may_be_stored,
                });
                self.outbox.end(&topic, released, &Ok(stored), self.now);
            }
            (Ok(_), Job::List(_)) => debug_assert!(false, "a listing stores nothing"),
            (Err(error), job) => {
                let is_send = matches!(job, Job::Send(..));
                let error = self.explain(job.topic(), error, tried);
                let error = self.outbox.fail(job, error, self.now);
                if is_send && self.failure_warnings.allows(self.now) {
                    tracing::warn!("{error}");
                }
            }
        }
    }

    fn returned(&mut self, token: u32, may_be_stored: bool) {
        self.tried.remove(&token);
        if let Some(Job::Send(topic, mut released)) = self.outbox.take(token) {
            released.batch.add_doubt(may_be_stored);
            self.outbox.give_back(topic, released);
        }
    }

    fn listed(&mut self, token: u32, parts: &mut dyn Iterator<Item = (&str, Range<u32>)>) {
        if let Some(Job::List(question)) = self.outbox.take(token) {
            let (namespace, topic) = (&self.intake.config().namespace, &*question.topic);
            let queues = Vec::from_iter(parts.flat_map(|(broker, ids)| {
                ids.map(move |id| MessageQueue::new(namespace, topic, broker, id))
            }));
            question.answer(Ok(queues));
        }
    }
}
