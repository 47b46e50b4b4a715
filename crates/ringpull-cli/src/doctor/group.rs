//! The faults of a group that leave messages unread without any error.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ringpull::admin::{Admin, ErrorKind, Queue, Route};
use ringpull_core::unstable::name::RETRY_PREFIX;

use super::{
    Report, cluster, list, pop,
    refusal::{self, Subject},
    stuck,
};
use crate::survey::Survey;

/// `topics` are those that the user named, which the group is taken to read.
pub(super) fn check(
    report: &mut Report<'_>,
    admin: &mut Admin,
    brokers: &Route,
    group: &str,
    topics: &[String],
    stuck_after: Duration,
) {
    if brokers.brokers.is_empty() {
        return report.warn(
            format_args!("group {group} goes unchecked, since no broker can be asked about it"),
            "see the findings above; through a proxy, name a topic that the group reads",
        );
    }
    let mut survey = Survey::take(admin, brokers, group);
    let queues = survey.progress(admin, brokers, group, None);
    check_members(report, admin, &survey, group);
    let mut brokers = survey.failures.without_unreachable(brokers);
    (brokers.brokers).retain(|broker| survey.views.contains_key(&broker.name));
    if brokers.brokers.is_empty() {
        return;
    }

    let mut read = survey.topics();
    if read.is_empty() {
        read.extend(queues.iter().map(|it| &*it.queue.topic));
    }
    read.extend(topics.iter().map(String::as_str));
    let subject = Subject {
        group,
        topics: &read,
        is_broadcast: survey.is_broadcast(),
        is_in_use: !survey.reports.is_empty() || !queues.is_empty(),
    };
    refusal::check(report, admin, &brokers, &subject);
    pop::check(report, admin, &brokers, (group, &survey, &queues));
    if !survey.reports.is_empty() {
        stuck::check_queues(
            report,
            admin,
            &brokers,
            (group, &survey, &queues),
            stuck_after,
        );
    }
    if !survey.is_broadcast() {
        stuck::check_dead_letters(report, admin, &brokers, group);
    }
}

fn check_members(report: &mut Report<'_>, admin: &Admin, survey: &Survey, group: &str) {
    for (broker, error) in survey.failures.iter() {
        let advice = match error.kind() {
            ErrorKind::Denied => "give this account the Sub and Get permissions on the group",
            _ => "look at that broker's log",
        };
        report.fail(format_args!("group {group} on {broker}: {error}"), advice);
    }
    for broker in &survey.slaves {
        report.warn(
            format_args!("what follows of group {group} on {broker} comes from a slave"),
            "a slave knows only the members that have reached it; check again once its master answers",
        );
    }
    if survey.views.is_empty() {
        return;
    }
    if survey.reports.is_empty() && !survey.failures.is_empty() {
        return report.warn(
            format_args!(
                "group {group} has no live member on {}",
                list(survey.views.keys())
            ),
            "its members may read only the brokers that did not answer",
        );
    }
    if survey.reports.is_empty() {
        return report.warn(
            format_args!("group {group} has no live member, so none of its queues has an owner"),
            "check its name and namespace, or start a consumer; `ringpull lag` shows what waits",
        );
    }
    report.ok(format_args!(
        "group {group} has the members {}",
        list(survey.reports.keys())
    ));

    let mut queues = Vec::new();
    for topic in survey.topics() {
        // A retry topic may have no route until its first message.
        let route = match topic.starts_with(RETRY_PREFIX) {
            true => admin.route(topic).ok(),
            false => cluster::check_topic(report, admin, topic),
        };
        queues.extend(
            route
                .unwrap_or_default()
                .queues(topic)
                .map(|(_, queue)| queue),
        );
    }
    judge(report, survey, &queues);
}

fn judge(report: &mut Report<'_>, survey: &Survey, queues: &[Queue]) {
    if survey.is_behind_proxy() {
        report.warn(
            "a proxy cannot ask members what they read, so owners and differing subscriptions go unchecked",
            "see each member's log and health; a ringpull member warns of another's subscription",
        );
    }
    for (id, answer) in survey.reports.iter().filter(|_| !survey.is_behind_proxy()) {
        if let Err(error) = answer {
            report.warn(
                format_args!("member {id} did not say what it reads, so owners go unchecked: {error}"),
                "see whether it hangs; some clients never answer, and under ACL asking may need an administrator",
            );
        }
    }
    check_ids(report, survey);
    check_subscriptions(report, survey);
    if !survey.has_silent_members() && !survey.is_broadcast() {
        check_owners(report, survey, queues);
    }
}

fn check_ids(report: &mut Report<'_>, survey: &Survey) {
    let mut shared = BTreeMap::new();
    for view in survey.views.values() {
        for equals in view
            .members
            .chunk_by(|a, b| a.id == b.id)
            .filter(|run| run.len() > 1)
        {
            shared.insert(
                &equals[0].id,
                list(equals.iter().map(|member| &member.address)),
            );
        }
    }
    if shared.is_empty() {
        report.ok("every member has an id of its own");
    }
    for (id, addresses) in shared {
        report.fail(
            format_args!("the id {id} is used by several connections, from {addresses}"),
            "give each consumer its own instance name; if one has just restarted, its old connection goes within 120 s",
        );
    }
}

fn check_subscriptions(report: &mut Report<'_>, survey: &Survey) {
    let mut camps = BTreeMap::<BTreeSet<String>, Vec<&str>>::new();
    for (id, answer) in survey.answers() {
        let own = answer
            .subscriptions
            .iter()
            .filter(|it| !it.topic.starts_with(RETRY_PREFIX));
        let described = own.map(|it| {
            let kind = if it.sql { "SQL" } else { "tags" };
            format!("{} ({kind} {:?})", it.topic, it.expression)
        });
        camps.entry(described.collect()).or_default().push(id);
    }
    let described = camps
        .iter()
        .map(|(topics, ids)| format!("{} to {}", list(ids), list(topics)));
    match camps.len() {
        0 => {}
        1 => report.ok("the members subscribe alike"),
        _ => report.fail(
            format_args!("members subscribe differently: {}", Vec::from_iter(described).join("; ")),
            "give all members the same topics and filters, or use separate groups; until then messages are skipped or left unread",
        ),
    }
}

fn check_owners(report: &mut Report<'_>, survey: &Survey, queues: &[Queue]) {
    const MAY_PASS: &str = "if it outlasts a rebalance (30 s), make sure that members have distinct \
                            ids, the same subscriptions and the same allocation strategy";
    let mut by_owners = BTreeMap::<_, Vec<&Queue>>::new();
    // Any number of members may pop a queue, as long as none pulls it.
    let (popped, pulled): (Vec<_>, Vec<_>) = queues
        .iter()
        .partition(|queue| survey.accounts(queue).map(|(_, it)| it.is_popped).min() == Some(true));
    for &queue in &pulled {
        by_owners
            .entry(survey.owners(queue))
            .or_default()
            .push(queue);
    }
    by_owners.retain(|owners, _| owners.len() != 1);
    if by_owners.is_empty() {
        report.ok(format!("each of the {} queues has one owner", pulled.len())
            + &match popped.len() {
                0 => String::new(),
                count => format!(", and {count} more are popped"),
            });
    }
    for (owners, queues) in by_owners {
        let is_retry = |queue: &&Queue| queue.topic.starts_with(RETRY_PREFIX);
        let finding = match owners[..] {
            [] => format!("no member reads {}", list(&queues)),
            _ if queues.iter().any(|queue| survey.is_popped(queue)) => {
                let finding = format!(
                    "some of {} pull {}, while others pop",
                    list(owners),
                    list(&queues)
                );
                let advice = "if it outlasts a change of mode (30 s), let all members pop or set the group to PULL; until then messages are repeated";
                report.fail(finding, advice);
                continue;
            }
            _ => format!("{} all read {}", list(owners), list(&queues)),
        };
        // Members learn of a new group's retry topic only at their next look at the routes.
        match queues.iter().all(is_retry) {
            true => report.warn(finding, MAY_PASS),
            false => report.fail(finding, MAY_PASS),
        }
    }
}

#[cfg(test)]
mod tests {
    use ringpull::admin::{Group, Member, MemberReport, Subscription};

    use super::*;

    fn queue(id: u32) -> Queue {
        Queue {
            topic: "T".into(),
            broker: "b".into(),
            id,
        }
    }

    /// Judges members of a topic with three queues, each given as its id, tags and queues.
    fn verdict(members: &[(&str, &str, &[u32])]) -> (usize, String) {
        let (mut survey, mut view) = (Survey::default(), Group::default());
        for (&(id, tags, queues), port) in members.iter().zip(1..) {
            view.members.push(Member {
                id: id.into(),
                address: format!("host:{port}"),
                language: "JAVA".into(),
            });
            let subscription = Subscription {
                topic: "T".into(),
                expression: tags.into(),
                sql: false,
            };
            let answer = MemberReport {
                subscriptions: [subscription].into(),
                queues: queues
                    .iter()
                    .map(|&id| (queue(id), <_>::default()))
                    .collect(),
                ..MemberReport::default()
            };
            survey.reports.insert(id.into(), Ok(answer));
        }
        survey.views.insert("b".into(), view);
        let mut out = Vec::new();
        let mut report = Report::new(&mut out, crate::table::Format::Table);
        judge(&mut report, &survey, &[0, 1, 2].map(queue));
        (report.failures, String::from_utf8(out).unwrap())
    }

    #[test]
    fn a_sound_group_passes() {
        let (failures, text) = verdict(&[("a", "*", &[0, 1]), ("b", "*", &[2])]);
        assert!(
            failures == 0 && text.contains("each of the 3 queues"),
            "{text}"
        );
    }

    #[test]
    fn equal_ids_are_named_with_the_queue_that_they_leave() {
        let (failures, text) = verdict(&[("a", "*", &[0, 1]), ("a", "*", &[0, 1])]);
        assert_eq!(failures, 2, "{text}");
        assert!(text.contains("the id a is used by several connections, from host:1, host:2"));
        assert!(text.contains("no member reads T/b/2"));
    }

    #[test]
    fn differing_filters_and_double_owners_are_named() {
        let (failures, text) = verdict(&[("a", "x", &[0, 1]), ("b\x1b", "y", &[1, 2])]);
        assert_eq!(failures, 2, "{text}");
        assert!(
            text.contains(r#"a to T (tags "x"); b\u{1b} to T (tags "y")"#),
            "{text}"
        );
        assert!(text.contains(r"a, b\u{1b} all read T/b/1"), "{text}");
    }
}
