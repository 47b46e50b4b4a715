//! Puts what a POP machine reports into words.

use std::collections::BTreeMap;

use ringpull_core::unstable::pop::{Event, Operation, Place};
use ringpull_core::unstable::wire::code::response;
use tracing::{error, info, warn};

use super::parts::Parts;
use super::queue::PoppedQueue;
use crate::base::sync::lock;
use crate::mail::ControlCommand;

pub(super) fn report(
    event: &Event,
    broker_index: u16,
    queues: &mut BTreeMap<Place, PoppedQueue>,
    parts: &mut Parts,
) {
    let detail = std::mem::take(&mut parts.detail).escape_debug().to_string();
    let Some(first) = queues.values().next().map(|it| it.spec.queue.clone()) else {
        return;
    };
    let (topic, broker) = (first.topic(), first.broker());
    match *event {
        Event::Failed { operation, code } => {
            let cause = match code {
                None => parts.links.describe(broker_index),
                Some(code) => format!("code {code}: {detail}"),
            };
            match (operation, code) {
                (Operation::Hide(Place::Retries), Some(response::NO_PERMISSION)) => {
                    let (group, wire_topic) = (&parts.config.identity.group, first.wire_topic());
                    warn!(
                        topic,
                        broker,
                        "a retried message cannot be renewed, delayed or handed back. Access control takes its POP retry topic for a group, so grant Sub on Group:{group}_{wire_topic}: {cause}"
                    );
                }
                (_, None) => {
                    warn!(
                        topic,
                        broker,
                        ?operation,
                        "the broker is unreachable, and will be tried again: {cause}"
                    )
                }
                _ => {
                    warn!(
                        topic,
                        broker,
                        ?operation,
                        "a request was refused, and will be made again: {cause}"
                    )
                }
            }
            for metrics in queues.values().map(|it| &it.spec.metrics) {
                match operation {
                    Operation::Ack => lock(&metrics.commit_failure).clone_from(&cause),
                    Operation::DeadLetter => lock(&metrics.copy_failure).clone_from(&cause),
                    _ => break,
                }
            }
        }
        Event::BadReply => {
            error!(topic, broker, %detail, "a pop's reply is malformed; its messages will come again")
        }
        Event::Rewound { queue_id, to } => {
            info!(
                topic,
                broker,
                queue_id,
                to,
                "pulls had read ahead of the stored offset; popping from there"
            )
        }
        Event::Expired { messages } => {
            warn!(
                topic,
                broker, messages, "the invisible time ran out; these messages may be repeated"
            )
        }
        Event::DeadLettered {
            message: (place, sequence),
            offset,
            is_whole,
        } => {
            let Some(popped) = queues.get_mut(&place) else {
                return;
            };
            popped.counts.dead_lettered += 1;
            // An undeliverable record was never unpacked, so only its place is known.
            let id = popped.message(sequence).map(|message| message.id());
            let id = id.map(|id| tracing::field::display(id.escape_debug().to_string()));
            let queue = &popped.spec.queue;
            if is_whole {
                warn!(%queue, offset, id, "a message was dead-lettered");
            } else {
                warn!(%queue, offset, id, "a message was dead-lettered as a reduced copy, since the broker will not store all of it");
            }
        }
        Event::Abandoned { messages } => {
            warn!(
                topic,
                broker,
                messages,
                "handlers or the broker did not answer in time; messages will be repeated"
            );
            // Acknowledgements share their requests, so any queue may be among those of a failed one.
            let is_any_busy = !queues.values().all(PoppedQueue::is_empty);
            for popped in queues.values().filter(|it| !is_any_busy || !it.is_empty()) {
                let problem = format!("up to {messages} unfinished");
                let queue = popped.spec.queue.clone();
                parts.control.post(ControlCommand::Unclean(queue, problem));
            }
        }
    }
}
