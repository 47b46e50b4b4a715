//! Puts what a queue machine reports into words.

use std::sync::atomic::Ordering;

use ringpull_core::machine::queue::Event;
use ringpull_core::machine::{Millis, NO_ANSWER};
use tracing::{debug, error, info, warn};

use super::lane::LanePort;
use crate::control::Note;

/// A broker's trouble hits all its queues at once, and each failed message too.
const FAILURE_LOG_INTERVAL_MS: Millis = 1000;

pub(super) fn report(event: &Event, port: &mut LanePort<'_>) {
    let (queue, shared) = (&port.binding.queue, port.shared);
    let detail = std::mem::take(&mut port.hub.detail);
    let detail = detail.escape_debug();
    match *event {
        Event::Started { offset } => debug!(%queue, offset, "consuming"),
        Event::Failed { operation, code } if port.hub.now < port.hub.quiet_until => {
            debug!(%queue, ?operation, code, %detail, "a request failed");
        }
        Event::Failed { operation, code } => {
            port.hub.quiet_until = port.hub.now + FAILURE_LOG_INTERVAL_MS;
            if code == NO_ANSWER {
                let cause = port.hub.links.trouble(port.binding.key.broker);
                warn!(%queue, ?operation, "the broker is unreachable, and will be tried again: {cause}");
            } else {
                warn!(%queue, ?operation, code, "a request was refused, and will be made again: {detail}");
            }
        }
        Event::BadReply { cursor } => {
            error!(%queue, cursor, %detail, "a pull's reply is malformed; pulling again")
        }
        Event::Gap(ref offsets) => {
            warn!(%queue, from = offsets.start, to = offsets.end, "the broker has no messages at these offsets; moving up");
        }
        Event::Reset { to, is_ours: true } => info!(%queue, to, "an operator reset the offset"),
        Event::Reset { to, is_ours: false } => {
            warn!(%queue, to, "an operator reset a queue that is no longer ours; committing it")
        }
        Event::SteppedBack { from, to } => {
            warn!(%queue, from, to, "the master's queue ends before our position; moving back")
        }
        Event::Drift { stored, committed } => {
            warn!(%queue, ?stored, committed, "the stored offset differs from our last commit; overwriting it");
        }
        Event::FenceDenied { code } => {
            if !shared.has_warned_of_fence.swap(true, Ordering::Relaxed) {
                let group = &shared.identity.fence_group;
                warn!(
                    code,
                    "the handover fence is refused, so a rebalance may repeat messages; allow subscribing to group {group}: {detail}"
                );
            }
        }
        Event::FenceTimedOut => {
            warn!(%queue, "the previous owner keeps the fence; consuming without it")
        }
        Event::LockLost => {
            warn!(%queue, "the queue's lock is lost; stopping until it is granted again")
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
            shared.control.post(Note::Unclean(format!(
                "{queue}: {unfinished} unfinished from offset {offset}"
            )));
        }
        Event::CommitLost { offset } => {
            warn!(%queue, offset, "the last commit was not acknowledged; messages may be repeated");
            shared.control.post(Note::Unclean(format!(
                "{queue}: offset {offset} not committed"
            )));
        }
    }
}
