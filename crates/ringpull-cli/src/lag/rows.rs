//! One row for each queue of a group.

use ringpull::admin::{self, Admin, DeadQueue, Progress, QueueReport, Route};
use serde::Serialize;

use super::rates::Flow;
use crate::{
    failures::Failures,
    survey::Survey,
    table::{self, Column},
    time,
};

/// Some message is nearly always unfinished. The table names it once it has taken this long.
const NOTABLE_BLOCK_MS: u64 = 1000;

/// What is known of one group at one moment.
pub(super) struct Standing<'a> {
    group: &'a str,
    time_ms: i64,
    survey: Survey,
    queues: Vec<Progress>,
    /// `None` if a broker would not say.
    dead_letters: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Row<'a> {
    time_ms: i64,
    pub(super) group: &'a str,
    pub(super) topic: &'a str,
    pub(super) broker: &'a str,
    pub(super) queue_id: u32,
    pub(super) committed: Option<u64>,
    pub(super) end: u64,
    pub(super) lag: u64,
    /// Messages that the broker deleted before the group read them.
    pub(super) deleted: u64,
    pub(super) from_slave: bool,
    pub(super) popped: bool,
    owners: Option<Vec<&'a str>>,
    pub(super) age_ms: Option<u64>,
    stall: Option<&'a str>,
    fault: Option<&'a str>,
    blocked_at: Option<Blocked>,
    pub(super) dead_letters: Option<u64>,
    #[serde(flatten)]
    pub(super) flow: Flow,
    #[serde(skip)]
    pub(super) members: usize,
    #[serde(skip)]
    reason: String,
}

#[derive(Serialize)]
struct Blocked {
    offset: u64,
    for_ms: u64,
}

impl<'a> Standing<'a> {
    pub(super) fn take(
        admin: &mut Admin,
        brokers: &Route,
        group: &'a str,
        topic: Option<&str>,
    ) -> Self {
        let mut survey = Survey::take(admin, brokers, group);
        let queues = survey.progress(admin, brokers, group, topic);
        let mut answering =
            (brokers.brokers.iter()).filter(|it| survey.views.contains_key(&it.name));
        let dead_letters = answering.try_fold(0_u64, |sum, broker| {
            let waiting = DeadQueue::find(admin, broker, group)?.into_iter();
            admin::Result::Ok(
                waiting
                    .map(|it| it.waiting())
                    .fold(sum, u64::saturating_add),
            )
        });
        let log = |error: &admin::Error| tracing::info!(%error, "dead letters are not counted");
        Self {
            group,
            time_ms: time::now_ms(),
            survey,
            queues,
            dead_letters: dead_letters.inspect_err(log).ok(),
        }
    }

    pub(super) fn is_broadcast(&self) -> bool {
        self.survey.is_broadcast()
    }

    pub(super) fn failures(&self) -> &Failures {
        &self.survey.failures
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.queues.iter().map(|progress| {
            let (queue, survey) = (&progress.queue, &self.survey);
            let from_slave = survey.slaves.contains(&queue.broker);
            let report = survey.accounts(queue).map(|(_, report)| report);
            // While a queue moves it has two owners. The one with more to say is the cause.
            let report = report.max_by_key(|it| (it.fault.is_some(), it.blocked_at.is_some()));
            Row {
                time_ms: self.time_ms,
                group: self.group,
                topic: &queue.topic,
                broker: &queue.broker,
                queue_id: queue.id,
                committed: progress.committed,
                end: progress.end,
                lag: progress.waiting(from_slave),
                deleted: progress.deleted(),
                from_slave,
                popped: survey.is_popped(queue),
                owners: Some(survey.owners(queue))
                    .filter(|ids| !ids.is_empty() || !survey.has_silent_members()),
                age_ms: progress.age_ms,
                stall: report.and_then(|it| Some(&*it.stall.as_ref()?.0)),
                fault: report.and_then(|it| it.fault.as_deref()),
                blocked_at: (report.and_then(|it| it.blocked_at))
                    .map(|(offset, for_ms)| Blocked { offset, for_ms }),
                dead_letters: self.dead_letters,
                flow: Flow::default(),
                members: survey.reports.len(),
                reason: report.map(reason).unwrap_or_default(),
            }
        })
    }
}

fn reason(report: &QueueReport) -> String {
    let blocked = report.blocked_at.filter(|it| it.1 >= NOTABLE_BLOCK_MS);
    let blocked = blocked.map(|(offset, for_ms)| {
        format!(
            "blocked at offset {offset} for {}",
            time::show_duration(for_ms)
        )
    });
    let stall = report.stall.as_ref().map(|(_, words)| words.clone());
    let cause = report.fault.clone().or(stall);
    Vec::from_iter(blocked.into_iter().chain(cause)).join("; ")
}

/// New columns go at the end, where they disturb no script that counts them.
pub(super) fn table(rows: &[Row<'_>], with_group: bool, with_flow: bool) -> String {
    let mut columns: Vec<Column<'_, Row<'_>>> = vec![
        ("TOPIC", &|row| row.topic.into()),
        ("BROKER", &|row| match row.from_slave {
            true => format!("{}(slave)", row.broker),
            false => row.broker.into(),
        }),
        (">QUEUE", &|row| row.queue_id.to_string()),
        (">COMMITTED", &|row| {
            row.committed.map_or("none".into(), |it| it.to_string())
        }),
        (">END", &|row| row.end.to_string()),
        (">LAG", &|row| row.lag.to_string()),
        ("OWNER", &|row| match row.owners.as_deref() {
            None => "?".into(),
            Some([]) => "-".into(),
            Some(ids) => ids.join(", "),
        }),
        (">AGE", &|row| match row.lag {
            0 => "-".into(),
            _ => table::or_unknown(row.age_ms.map(time::show_duration)),
        }),
    ];
    if with_group {
        columns.insert(0, ("GROUP", &|row| row.group.into()));
    }
    if with_flow {
        columns.push((">IN/S", &|row| row.flow.show_in()));
        columns.push((">OUT/S", &|row| row.flow.show_out()));
        columns.push((">CATCH-UP", &|row| row.flow.show_catch_up()));
    }
    if rows.iter().any(|row| row.popped) {
        columns.push(("MODE", &|row| {
            if row.popped { "POP" } else { "pull" }.into()
        }));
    }
    if rows.iter().any(|row| !row.reason.is_empty()) {
        columns.push(("REASON", &|row| row.reason.clone()));
    }
    table::render(&columns, rows)
}
