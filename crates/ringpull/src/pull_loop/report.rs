//! Puts what a queue machine reports into words.

use std::sync::Arc;

use ringpull_core::unstable::Millis;
use ringpull_core::unstable::pull::{Event, Operation};
use ringpull_core::unstable::wire::TopicKind;
use tracing::{debug, error, info, warn};

use super::links::Links;
use crate::base::sync::lock;
use crate::delivery::deliveries::Deliveries;
use crate::mail::{ControlCommand, Mailbox, QueueSpec};

/// One fault of a broker fails requests of all its queues, so warnings are spaced by this much.
const FAILURE_LOG_INTERVAL_MS: Millis = 1000;

pub(super) struct Reporter {
    control: Arc<Mailbox<ControlCommand>>,
    /// What the peer or the parser said of the present reply, for the report that may follow.
    detail: String,
    /// Until then, failed requests are logged only at the debug level.
    quiet_until: Millis,
}

impl Reporter {
    pub(super) fn new(control: Arc<Mailbox<ControlCommand>>) -> Self {
        Self {
            control,
            detail: String::new(),
            quiet_until: 0,
        }
    }

    pub(super) fn set_detail(&mut self, detail: String) {
        self.detail = detail;
    }

    pub(super) fn report(
        &mut self,
        event: &Event,
        now: Millis,
        spec: &QueueSpec,
        deliveries: &mut Deliveries,
        links: &Links,
    ) {
        let (queue, detail) = (&spec.queue, std::mem::take(&mut self.detail));
        let detail = detail.escape_debug();
        match *event {
            Event::Started { offset } => debug!(%queue, offset, "consuming"),
            Event::Failed { operation, code } => {
                let cause = match code {
                    None => links.describe(spec.key.broker),
                    Some(_) => detail.to_string(),
                };
                if now < self.quiet_until {
                    debug!(%queue, ?operation, code, cause, "a request failed");
                } else {
                    self.quiet_until = now + FAILURE_LOG_INTERVAL_MS;
                    if code.is_none() {
                        warn!(%queue, ?operation, "the broker is unreachable, and will be tried again: {cause}");
                    } else {
                        warn!(%queue, ?operation, code, "a request was refused, and will be made again: {cause}");
                    }
                }
                let metrics = &spec.metrics;
                let place = match operation {
                    Operation::Commit => &metrics.commit_failure,
                    Operation::RetryCopy | Operation::SendBack => &metrics.copy_failure,
                    _ => return,
                };
                *lock(place) = match code {
                    None => cause,
                    Some(code) => format!("code {code}: {cause}"),
                };
            }
            Event::BadReply { cursor } => {
                error!(%queue, cursor, %detail, "a pull's reply is malformed; pulling again")
            }
            Event::Gap(ref offsets) if spec.kind == TopicKind::Static => {
                warn!(%queue, from = offsets.start, to = offsets.end, "the logical queue has no messages at these offsets: it moved between brokers there, or they expired");
            }
            Event::Gap(ref offsets) => {
                warn!(%queue, from = offsets.start, to = offsets.end, "the broker has no messages at these offsets; moving up");
            }
            Event::Reset { to, is_ours: true } => info!(%queue, to, "an operator reset the offset"),
            Event::Reset { to, is_ours: false } => {
                warn!(%queue, to, "an operator reset a queue that is no longer ours; committing it")
            }
            Event::Replaced { from, to } => {
                warn!(%queue, from, to, "the queue was replaced or cut short; moving back to the first message that may be new")
            }
            Event::FellBack { stored, committed } => {
                warn!(%queue, ?stored, committed, "the stored offset fell below our last commit, and not by a reset; writing ours again");
            }
            Event::Overtaken { stored } => {
                warn!(%queue, stored, "another member or an operator has stored a later offset; going on from there");
            }
            Event::DeadLettered { offset, is_whole } => {
                deliveries.counts().dead_lettered += 1;
                // An undeliverable record was never unpacked, so only its place is known.
                let id = deliveries.message(offset).map(|message| message.id());
                let id = id.map(|id| tracing::field::display(id.escape_debug().to_string()));
                if is_whole {
                    warn!(%queue, offset, id, "a message was dead-lettered");
                } else {
                    warn!(%queue, offset, id, "a message was dead-lettered as a reduced copy, since the broker will not store all of it");
                }
            }
            Event::FenceDenied { code } => {
                self.control
                    .post(ControlCommand::FenceDenied(code, detail.to_string()));
            }
            Event::FenceTimedOut => {
                warn!(%queue, "the previous owner keeps the fence; consuming without it")
            }
            Event::LockLost => {
                warn!(%queue, "the queue's lock or fence is lost; stopping until it is granted again")
            }
            Event::Expired => {
                warn!(%queue, "no pull has been answered for two minutes; starting the queue afresh")
            }
            Event::GaveUp { offset } => error!(%queue, offset, "giving up on a broadcast message"),
            Event::DrainTimedOut {
                offset,
                unfinished,
                repeats,
            } => {
                warn!(%queue, offset, unfinished, repeats, "handlers did not finish in time; messages will be repeated");
                let problem = format!("{unfinished} unfinished from offset {offset}");
                (self.control).post(ControlCommand::Unclean(queue.clone(), problem));
            }
            Event::CommitLost { offset } => {
                warn!(%queue, offset, "the last commit was not acknowledged; messages may be repeated");
                let problem = format!("offset {offset} not committed");
                (self.control).post(ControlCommand::Unclean(queue.clone(), problem));
            }
        }
    }
}
