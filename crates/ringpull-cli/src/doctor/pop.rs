//! The faults of a group that is set to POP, or has been.

use std::collections::BTreeSet;

use ringpull::admin::{Admin, Progress, Route};

use super::{Report, list};
use crate::survey::Survey;

pub(super) fn check(
    report: &mut Report<'_>,
    admin: &mut Admin,
    brokers: &Route,
    (group, survey, queues): (&str, &Survey, &[Progress]),
) {
    let topics = BTreeSet::from_iter(survey.set_to_pop.iter().map(|it| &it.0));
    for &topic in &topics {
        let own = queues
            .iter()
            .map(|it| &it.queue)
            .filter(|it| it.topic == *topic);
        let is_set = |broker: &&String| {
            survey
                .set_to_pop
                .contains(&(topic.clone(), (*broker).clone()))
        };
        let (set, unset): (BTreeSet<_>, BTreeSet<_>) =
            own.clone().map(|it| &it.broker).partition(is_set);
        report.ok(format_args!("group {group} is set to POP on topic {topic}"));
        if !unset.is_empty() {
            report.warn(
                format_args!("topic {topic} is set to POP on {}, but not on {}", list(&set), list(&unset)),
                "run `mqadmin setConsumeMode` for the whole cluster; Java members flap between the two",
            );
        }
        let accounts = own
            .filter(|it| set.contains(&it.broker))
            .flat_map(|it| survey.accounts(it));
        let (poppers, pullers): (Vec<_>, Vec<_>) = accounts.partition(|(_, it)| it.is_popped);
        let pullers = BTreeSet::from_iter(pullers.into_iter().map(|(id, _)| id));
        // Beside members that pop, the check of owners names them.
        if poppers.is_empty() && !pullers.is_empty() {
            report.warn(
                format_args!("{} pull topic {topic} all the same", list(&pullers)),
                "orderly and broadcasting members always do, and Java does unless `clientRebalance` is false; a member that pops would repeat their messages",
            );
        }
    }
    for broker in &brokers.brokers {
        let is_popped = survey.set_to_pop.iter().any(|it| it.1 == broker.name);
        if is_popped
            && matches!(
                admin.switch(broker.address(), "timerWheelEnable"),
                Ok(Some(false))
            )
        {
            report.fail(
                format_args!(
                    "{} refuses every pop, since its timer wheel is off",
                    broker.name
                ),
                "set `timerWheelEnable=true` and restart it, or set the group to PULL",
            );
        }
    }
    let is_watched = !survey.reports.is_empty() && !survey.has_silent_members();
    for Progress { queue, .. } in queues.iter().filter(|it| is_watched && it.lag() > 0) {
        if survey.pop_retries.contains_key(&queue.topic) && survey.owners(queue).is_empty() {
            report.fail(
                format_args!("messages that were popped and not acknowledged wait in {queue}, which no member reads"),
                "a ringpull member takes it within a minute; a Java member does if `clientRebalance` is false",
            );
        }
    }
}
