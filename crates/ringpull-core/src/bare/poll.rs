//! One poll of a consumer or a producer: read, tell the machines what happened, let them act, and write.

use super::Event;
use super::buffer::PerLink;
use super::driver::Driver;
use super::inbound::Inbound;
use crate::call::Millis;

/// Returns when to call again.
pub(super) fn poll<'o, D: Driver<'o>>(
    driver: &mut D,
    inbound: &mut dyn PerLink<Inbound<D::Reading>>,
    links: usize,
) -> Millis {
    let now = driver.links().now();
    // When a poll is late, answered requests may be past their deadlines. So replies are read before the
    // machines look at the time.
    let mut has_more = false;
    for link in 0..links {
        has_more |= inbound
            .get(link)
            .is_some_and(|inbound| inbound.receive(link, driver));
    }
    close_broken(driver, inbound, links);

    let mut due = driver.poll(links);
    for link in 0..links {
        due = due.min(driver.links().end_poll(link));
    }
    if close_broken(driver, inbound, links) || has_more {
        return now;
    }
    due.max(now)
}

/// Closes the links that broke, tells the machines, and returns whether there were any.
fn close_broken<'o, D: Driver<'o>>(
    driver: &mut D,
    inbound: &mut dyn PerLink<Inbound<D::Reading>>,
    links: usize,
) -> bool {
    let mut any = false;
    for link in 0..links {
        if let Some((peer, fault)) = driver.links().close_if_broken(link)
            && let Some(inbound) = inbound.get(link)
        {
            any = true;
            if let Some(text) = fault {
                let name = if link == 0 { "name server" } else { "broker" };
                driver.report(Event::warning(text, name));
            }
            driver.handle_disconnect(peer, inbound.reading());
        }
    }
    any
}
