//! Queues that have an owner and still do not move, and dead letters that wait.

use std::{collections::BTreeMap, thread, time::Duration};

use ringpull::admin::{Admin, DeadQueue, Progress, Queue, QueueReport, Route};

use super::Report;
use crate::{meter::Meter, survey::Survey, time::show_duration};

/// A queue that has stood for this long gets a warning.
const NOTABLE: Duration = Duration::from_secs(5);
/// Java commits every 5 s.
const SECOND_LOOK: Duration = Duration::from_secs(6);
/// The name of the stall of a member that waits for its handlers, which is no cause of its own.
const BACKLOG: &str = "Backlog";

/// A queue that stands still.
struct Standstill<'a> {
    queue: &'a Queue,
    owner: &'a str,
    /// The message that it stands on.
    offset: Option<u64>,
    cause: String,
    is_failure: bool,
}

pub(super) fn check_queues(
    report: &mut Report<'_>,
    admin: &mut Admin,
    brokers: &Route,
    (group, survey, queues): (&str, &Survey, &[Progress]),
    stuck_after: Duration,
) {
    let addresses = BTreeMap::from_iter(brokers.brokers.iter().map(|it| (&it.name, it.address())));
    let (notable_ms, limit_ms) = (millis(NOTABLE.min(stuck_after)), millis(stuck_after));
    let (mut found, mut suspects) = (Vec::new(), Vec::new());
    let old = queues.iter().filter(|it| it.age_ms >= Some(notable_ms));
    let old = BTreeMap::from_iter(old.map(|it| (&it.queue, it)));
    for (owner, member) in survey.answers() {
        for (queue, account) in &member.queues {
            if account.gives_reasons {
                let has_waited = old.contains_key(queue);
                found.extend(by_own_account(
                    (queue, owner, account),
                    has_waited,
                    notable_ms,
                    limit_ms,
                ));
            } else if let Some(&progress) = old.get(queue) {
                suspects.push((progress, owner));
            }
        }
    }

    if survey.is_behind_proxy() {
        suspects.extend(old.values().map(|&progress| (progress, "its owner")));
    }

    // Other clients do not say, and an old message may only be the head of a backlog that drains.
    if !suspects.is_empty() {
        let meter = Meter::start("queues to look at again");
        meter.set(suspects.len() as u64);
        thread::sleep(SECOND_LOOK);
    }
    for (progress, owner) in suspects {
        let (queue, age_ms) = (&progress.queue, progress.age_ms.unwrap_or(0));
        let Some(address) = addresses.get(&queue.broker) else {
            continue;
        };
        let now = admin.stored_offset(address, group, queue);
        if now.is_ok_and(|now| now.unwrap_or(0) == progress.committed.unwrap_or(0)) {
            found.push(Standstill {
                queue,
                owner,
                offset: Some(progress.end - progress.waiting(false)),
                cause: format!(
                    "its offset did not move in {}s, and that message is {} old",
                    SECOND_LOOK.as_secs(),
                    show_duration(age_ms)
                ),
                is_failure: age_ms >= limit_ms,
            });
        }
    }

    let has_ages = (queues.iter()).all(|it| it.waiting(false) == 0 || it.age_ms.is_some());
    if found.is_empty() && (has_ages && survey.is_behind_proxy() || !survey.has_silent_members()) {
        report.ok("no queue is stuck");
    }
    for standstill in found {
        let (queue, address) = (standstill.queue, addresses.get(&standstill.queue.broker));
        let place = address.zip(standstill.offset);
        let id = place.and_then(|(address, offset)| admin.id_at(address, queue, offset).ok()?);
        standstill.report(report, group, id);
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

fn by_own_account<'a>(
    (queue, owner, account): (&'a Queue, &'a str, &QueueReport),
    has_waited: bool,
    notable_ms: u64,
    limit_ms: u64,
) -> Option<Standstill<'a>> {
    let halted_at = account
        .stall
        .as_ref()
        .and_then(|(name, _)| (name.strip_prefix("Halted(")?.strip_suffix(')')?.parse()).ok());
    let blocked = account.blocked_at.filter(|it| it.1 >= notable_ms);
    let (offset, cause, is_failure) = match (&account.fault, blocked, &account.stall) {
        (Some(fault), ..) => (halted_at.or(blocked.map(|it| it.0)), fault.clone(), true),
        (_, Some((offset, for_ms)), _) => {
            let cause = format!(
                "that message has been unfinished for {}",
                show_duration(for_ms)
            );
            (Some(offset), cause, for_ms >= limit_ms)
        }
        (_, _, Some((name, words)))
            if name != BACKLOG && account.blocked_at.is_none() && has_waited =>
        {
            (None, words.clone(), false)
        }
        _ => return None,
    };
    Some(Standstill {
        queue,
        owner,
        offset,
        cause,
        is_failure,
    })
}

impl Standstill<'_> {
    fn report(&self, report: &mut Report<'_>, group: &str, id: Option<String>) {
        let (Queue { topic, broker, .. }, queue, owner) = (self.queue, self.queue, self.owner);
        let place = match (self.offset, id) {
            (Some(offset), Some(id)) => format!(" on offset {offset} (id {id})"),
            (Some(offset), None) => format!(" on offset {offset}"),
            (None, _) => String::new(),
        };
        let finding = format!("queue {queue} is stuck{place} in {owner}: {}", self.cause);
        // Names may hold `|`, which a shell would act on.
        let quote = |name: &str| shlex::try_quote(name).unwrap_or_default().into_owned();
        let advice = match self.offset {
            None => "look at that member's log and health".to_owned(),
            Some(offset) => {
                let which = format!("-t {} --queue {}/{}", quote(topic), quote(broker), queue.id);
                format!(
                    "see it with `ringpull tail {which} --offset {offset} --count 1`; mend the member, \
                     or skip it with `ringpull offsets reset -g {} {which} --to {}`",
                    quote(group),
                    offset.saturating_add(1)
                )
            }
        };
        match self.is_failure {
            true => report.fail(finding, &advice),
            false => report.warn(finding, &advice),
        }
    }
}

pub(super) fn check_dead_letters(
    report: &mut Report<'_>,
    admin: &mut Admin,
    brokers: &Route,
    group: &str,
) {
    let (mut waiting, before) = (0_u64, report.findings);
    for broker in &brokers.brokers {
        match DeadQueue::find(admin, broker, group) {
            Ok(queues) => waiting = queues.iter().map(DeadQueue::waiting).fold(waiting, u64::saturating_add),
            Err(error) => report.warn(
                format_args!("the dead letters of group {group} on {} go uncounted: {error}", broker.name),
                "under access control, that needs Sub and Get on the dead-letter topic and on the group TOOLS_CONSUMER",
            ),
        }
    }
    if waiting > 0 {
        report.warn(
            format_args!("group {group} has {waiting} dead letters waiting"),
            "`ringpull dlq list` shows them, and `ringpull dlq redrive` gives them back; the broker deletes them with its other old messages",
        );
    } else if report.findings == before {
        report.ok(format_args!("group {group} has no dead letter waiting"));
    }
}
