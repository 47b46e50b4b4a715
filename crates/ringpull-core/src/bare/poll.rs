//! One poll: read, tell the machines what happened, let them act, and write.

use super::buffer::PerLink;
use super::inbound::Inbound;
use super::io::WRITE_AGAIN_MS;
use super::machines::Machines;
use crate::call::Millis;
use crate::tables::Storage;

/// Returns when to call again.
pub(super) fn poll<S: Storage>(
    machines: &mut Machines<'_, S>,
    inbound: &mut dyn PerLink<Inbound<S>>,
    links: usize,
) -> Millis {
    let now = machines.io().now();
    // When a poll is late, answered requests may be past their deadlines. So replies are read before the
    // machines look at the time.
    let mut has_more = false;
    for link in 0..links {
        has_more |= inbound
            .get(link)
            .is_some_and(|inbound| inbound.receive(link, machines));
    }
    close_broken(machines, inbound, links);

    let mut due = machines.poll(links);
    for link in 0..links {
        if machines.has_left() {
            machines.io().close(link);
        } else if machines.io().flush(link) > 0 {
            due = due.min(now + WRITE_AGAIN_MS);
        }
    }
    if close_broken(machines, inbound, links) || has_more || machines.has_left() {
        return now;
    }
    due.max(now)
}

/// Closes the links that broke, tells the machines, and returns whether there were any.
fn close_broken<S: Storage>(
    machines: &mut Machines<'_, S>,
    inbound: &mut dyn PerLink<Inbound<S>>,
    links: usize,
) -> bool {
    let mut any = false;
    for link in 0..links {
        if let Some(peer) = machines.io().close_if_broken(link) {
            any = true;
            if let Some(inbound) = inbound.get(link) {
                inbound.cut_short(machines);
            }
            machines.handle_disconnect(peer);
        }
    }
    any
}
