//! Where a group's dead letters lie.

use anyhow::bail;
use ringpull::admin::{self, Admin, DeadQueue, Route};

use crate::{failures::Failures, log};

/// The queues that hold any, on the brokers that answer.
pub(super) fn queues(
    admin: &mut Admin,
    cluster: &Route,
    group: &str,
) -> anyhow::Result<(Vec<DeadQueue>, Failures)> {
    let (mut queues, mut failures) = (Vec::new(), Failures::default());
    for broker in &cluster.brokers {
        let found = DeadQueue::find(admin, broker, group);
        queues.extend(failures.note(&broker.name, found).into_iter().flatten());
    }
    // "No dead letters" would be a comforting answer to a typing mistake.
    if queues.is_empty() && cluster.is_behind_proxy() {
        log::note(
            "a proxy cannot tell whether the group exists, and shows its first dead letter up to 20 s late",
        );
    } else if queues.is_empty() && failures.is_empty() && !may_exist(admin, cluster, group)? {
        bail!("no broker knows the group {group:?}; check its name");
    }
    Ok((queues, failures))
}

fn may_exist(admin: &mut Admin, cluster: &Route, group: &str) -> admin::Result<bool> {
    let group = admin.access().group(group)?;
    Ok(cluster.brokers.iter().any(|broker| {
        admin::group_configs(admin, broker.address()).map_or(true, |all| all.contains_key(&group))
    }))
}
