//! Makes sure that a topic is fit for a benchmark.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use ringpull::admin::{Admin, ErrorKind, Filter, Reader, Route};
use ringpull_core::unstable::wire::property;

use crate::exit::Usage;

/// Marks our messages.
pub(super) const TAG: &str = "ringpull-bench";
/// Marks our groups.
pub(super) const GROUP_PREFIX: &str = "ringpull-bench-";

/// A longer queue is sampled evenly, its ends included.
const WINDOWS_PER_QUEUE: u64 = 128;
const WINDOW_MESSAGES: u64 = 32;
/// Brokers register with name servers at least this often.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(35);

/// The topic's route, or `None` if it does not exist.
pub(super) fn find(admin: &Admin, topic: &str) -> anyhow::Result<Option<Route>> {
    match admin.route(topic) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Waits until a topic that was just created is routed to every master.
pub(super) fn await_route(admin: &Admin, topic: &str) -> anyhow::Result<()> {
    let masters = admin
        .cluster()?
        .brokers
        .iter()
        .filter(|broker| broker.master().is_some())
        .count();
    let began = Instant::now();
    while find(admin, topic)?.is_none_or(|route| route.brokers.len() < masters) {
        if began.elapsed() > ROUTE_TIMEOUT {
            bail!("the name servers have not learnt of the new topic {topic:?}");
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// The groups that read the topic, and are no benchmark's.
pub(super) fn other_groups(
    admin: &mut Admin,
    route: &Route,
    topic: &str,
) -> anyhow::Result<BTreeSet<String>> {
    let mut others = BTreeSet::new();
    for broker in &route.brokers {
        let groups = admin.readers(broker.address(), topic)?;
        others.extend(
            groups
                .into_iter()
                .filter(|group| !group.starts_with(GROUP_PREFIX)),
        );
    }
    Ok(others)
}

pub(super) fn refuse_other_groups(
    admin: &mut Admin,
    route: &Route,
    topic: &str,
) -> anyhow::Result<()> {
    let others = other_groups(admin, route, topic)
        .context("cannot tell who reads the topic; --force skips the check")?;
    if !others.is_empty() {
        bail!(refusal(topic, &format!("is read by {others:?}")));
    }
    Ok(())
}

pub(super) fn refuse_other_messages(
    admin: &mut Admin,
    route: &Route,
    group: &str,
    topic: &str,
) -> anyhow::Result<()> {
    for (address, queue) in route.queues(topic) {
        let (min, max) = (
            admin.min_offset(address, &queue)?,
            admin.max_offset(address, &queue)?,
        );
        if min >= max {
            continue;
        }
        let all = Filter::Tags("*".into());
        let mut reader = Reader::open(admin.access(), address, (group, topic), all, false)?;
        let stride = ((max - min) / WINDOWS_PER_QUEUE).max(WINDOW_MESSAGES);
        let last = max.saturating_sub(WINDOW_MESSAGES).max(min);
        for start in (min..last).step_by(stride as usize).chain([last]) {
            reader.add(queue.id, start..max.min(start + WINDOW_MESSAGES))?;
        }
        let mut is_ours = true;
        while is_ours && !reader.is_done() {
            reader.read(|found| {
                is_ours &= found.is_ok_and(|it| it.properties.get_str(property::TAGS) == Some(TAG));
            })?;
        }
        if !is_ours {
            bail!(refusal(topic, &format!("holds other messages, in {queue}")));
        }
    }
    Ok(())
}

fn refusal(topic: &str, cause: &str) -> Usage {
    Usage(format!(
        "the topic {topic:?} {cause}; name a new topic, or pass --force"
    ))
}
