//! `ringpull dlq redrive`.

use std::{
    collections::BTreeSet,
    ops::{ControlFlow, Range},
};

use anyhow::{Context, bail};
use ringpull::admin::{Admin, DeadQueue, Endpoint, ErrorKind, Redrive, Redriven, Route};
use ringpull_core::unstable::name::RETRY_PREFIX;
use serde::Serialize;

use super::find;
use crate::{
    change::ChangeArgs,
    connect::ConnectArgs,
    exit::Unreachable,
    log,
    meter::Meter,
    stop::Stop,
    survey::Survey,
    table::{self, Column, Format},
};

const UNLOCK: &str = "stop its orderly members, redrive, and start them again; the locks of one that was killed last 60 s";

/// Give dead letters back to their group alone, under their first topic and with fresh attempts
///
/// It prints how many it would send, and acts only with --yes. The brokers keep a note of what was
/// sent, so a second run does not send it again, and one that was interrupted is simply run again.
///
/// In JSON each queue of dead letters has state (planned, and then done), group, broker, queue_id,
/// waiting, to_send and sent.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The consumer group
    #[arg(short, long)]
    group: String,

    /// Only the dead letter with this id; may be repeated
    #[arg(long)]
    id: Vec<String>,

    /// Also send those that were redriven before
    #[arg(long)]
    again: bool,

    #[command(flatten)]
    change: ChangeArgs,

    #[command(flatten)]
    connect: ConnectArgs,
}

/// The work in one queue of dead letters.
struct Job {
    dead: DeadQueue,
    /// All that wait, or single ones.
    spans: Vec<Range<u64>>,
    to_send: u64,
    sent: u64,
}

#[derive(Serialize)]
struct Row<'a> {
    state: &'static str,
    group: &'a str,
    broker: &'a str,
    queue_id: u32,
    waiting: u64,
    to_send: u64,
    sent: u64,
}

/// The letters that did not simply go.
#[derive(Default)]
struct Mishaps {
    unsafely: u64,
    returned: u64,
    unfit: u64,
    missing: u64,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let mut admin = Admin::new(&args.connect.access()?);
    admin.access().group(&args.group)?;
    let (stop, cluster) = (Stop::on_signals()?, admin.brokers_of(&args.group, &[])?);
    let (queues, failures) = find::queues(&mut admin, &cluster, &args.group)?;
    let mut jobs = match args.id[..] {
        [] => queues
            .into_iter()
            .map(|it| Job::all(it, args.again))
            .collect(),
        // An id that is not found may lie on a broker that did not answer.
        _ => choose(args, &mut admin, queues, &stop).or_else(|it| failures.check().and(Err(it)))?,
    };
    jobs.retain(|job| job.to_send > 0);
    if jobs.is_empty() {
        log::note(format_args!(
            "{:?} has no dead letter to redrive",
            args.group
        ));
        return failures.check();
    }
    let targets = targets(args, &mut admin, &cluster, &jobs)?;

    let to_send = jobs
        .iter()
        .map(|job| job.to_send)
        .fold(0, u64::saturating_add);
    let planned = rows(args, &jobs, "planned");
    let plan = match args.change.format {
        Format::Json => table::json_lines(&planned),
        Format::Table => format!(
            "{}plan: dead letters for {:?} to repeat: {to_send}\n",
            table(&planned),
            args.group
        ),
    };
    if !args.change.propose(&plan)? {
        return failures.check();
    }

    let (meter, mut mishaps) = (Meter::start("dead letters"), Mishaps::default());
    meter.expect(to_send);
    let outcome = (jobs.iter_mut().zip(&targets)).try_for_each(|(job, target)| {
        let redrive = Redrive {
            group: &args.group,
            target,
            again: args.again,
            is_stopped: &|| stop.is_requested(),
        };
        job.run(&mut admin, &redrive, &mut mishaps, &meter)
    });
    drop(meter);
    let sent: u64 = jobs.iter().map(|job| job.sent).sum();
    args.change.print(&match args.change.format {
        Format::Json => table::json_lines(rows(args, &jobs, "done")),
        Format::Table => format!("done: redriven: {sent}\n"),
    })?;

    let rest = match args.again {
        true => "; --again begins anew",
        false => ", and the rest still wait",
    };
    let stopped = || format!("stopped with {sent} of {to_send} redriven{rest}");
    outcome.with_context(stopped)?;
    if stop.is_requested() && (sent + mishaps.unfit).saturating_add(mishaps.missing) < to_send {
        bail!("{}: interrupted", stopped());
    }
    if mishaps.missing > 0 {
        let count = mishaps.missing;
        bail!("{count} dead letters have expired or were lost by their broker, and wait no more");
    }
    if mishaps.unfit > 0 {
        let count = mishaps.unfit;
        bail!(
            "{count} dead letters cannot be redriven, and wait no more; `dlq list --all` shows them"
        );
    }
    if mishaps.unsafely > 0 {
        let count = mishaps.unsafely;
        bail!(
            "{count} copies were not flushed or not replicated, and are lost if their master fails now"
        );
    }
    failures.check()
}

/// Finds the letters with the given ids.
fn choose(
    args: &Args,
    admin: &mut Admin,
    queues: Vec<DeadQueue>,
    stop: &Stop,
) -> anyhow::Result<Vec<Job>> {
    let (meter, mut jobs) = (Meter::start("dead letters searched"), Vec::new());
    let (mut found, mut chosen) = (BTreeSet::new(), BTreeSet::new());
    queues.iter().for_each(|dead| meter.expect(dead.held()));
    for dead in queues {
        let mut spans = Vec::new();
        dead.read(admin, dead.span(true), |letter| {
            meter.add(1);
            let ids = Vec::from_iter(args.id.iter().filter(|id| letter.has_id(id)));
            found.extend(ids.iter().copied());
            if !ids.is_empty() && (args.again || !letter.is_redriven) {
                let offset = letter.record.queue_offset();
                chosen.extend(ids);
                spans.push(offset..offset + 1);
            }
            match stop.is_requested() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        })?;
        jobs.push(Job {
            dead,
            to_send: spans.len() as u64,
            spans,
            sent: 0,
        });
    }
    if stop.is_requested() {
        bail!("interrupted; nothing was changed");
    }
    if let Some(id) = args.id.iter().find(|id| !found.contains(id)) {
        bail!("{:?} has no dead letter with the id {id:?}", args.group);
    }
    for id in found.difference(&chosen) {
        log::note(format_args!(
            "{id} was redriven before; --again sends it once more"
        ));
    }
    Ok(jobs)
}

/// For each job, the master whose retry queue takes its copies: its own, if the group reads that.
fn targets(
    args: &Args,
    admin: &mut Admin,
    cluster: &Route,
    jobs: &[Job],
) -> anyhow::Result<Vec<Endpoint>> {
    let group = &args.group;
    let topic = admin.access().topic(&format!("{RETRY_PREFIX}{group}"))?;
    let route = match admin.route(&topic) {
        Err(error) if error.kind() == ErrorKind::NotFound => Route::default(),
        route => route?,
    };
    let survey = Survey::take(admin, &route, group);
    if !survey.reports.is_empty() && !survey.topics().contains(&*topic) {
        bail!("the members of {group:?} do not read {topic}, through which dead letters go back");
    }
    let usable = (route.brokers.iter()).filter(|it| it.read_queues > 0 && it.write_queues > 0);
    let usable = Vec::from_iter(usable.filter_map(|it| Some((&it.name, it.master()?))));

    let mut targets = Vec::new();
    for Job { dead, .. } in jobs {
        let home = &dead.queue().broker;
        let is_mastered = |it: &ringpull::admin::Broker| it.name == *home && it.master().is_some();
        if !cluster.brokers.iter().any(is_mastered) {
            bail!(Unreachable(format!(
                "{home} has no master, which alone knows what was redriven"
            )));
        }
        let own = usable.iter().find(|(name, _)| *name == home);
        let Some(&(name, address)) = own.or(usable.first()) else {
            bail!(
                "{topic}, through which dead letters go back, has no queue that can be written and read; \
                 `dlq list --format json` and `produce` can copy them to a topic"
            );
        };
        let locked = survey.answers().find_map(|(id, report)| {
            let mut queues = report.queues.iter();
            let (queue, _) = queues.find(|(queue, it)| it.is_locked && queue.broker == *name)?;
            Some((id, queue))
        });
        if let Some((id, queue)) = locked
            && !admin.is_4x(address, queue)?
        {
            bail!(
                "{group:?} holds queue locks ({id} has {queue}), so {name} would send each copy straight back to the dead letters; {UNLOCK}"
            );
        }
        targets.push(address.to_owned());
    }
    if survey.reports.is_empty() {
        log::note(format_args!(
            "{group:?} has no live member; it gets the messages when one starts"
        ));
    }
    Ok(targets)
}

impl Job {
    fn all(dead: DeadQueue, again: bool) -> Self {
        Self {
            spans: vec![dead.span(again)],
            to_send: if again { dead.held() } else { dead.waiting() },
            sent: 0,
            dead,
        }
    }

    fn run(
        &mut self,
        admin: &mut Admin,
        redrive: &Redrive<'_>,
        mishaps: &mut Mishaps,
        meter: &Meter,
    ) -> anyhow::Result<()> {
        for span in &self.spans {
            redrive.run(admin, &mut self.dead, span.clone(), |outcome| {
                meter.add(match outcome {
                    Redriven::Missing(count, _) => count,
                    _ => 1,
                });
                match outcome {
                    Redriven::Sent => self.sent += 1,
                    Redriven::SentUnsafely => {
                        self.sent += 1;
                        mishaps.unsafely += 1;
                    }
                    Redriven::Returned => mishaps.returned += 1,
                    Redriven::Unfit(cause) => {
                        tracing::error!("cannot redrive {cause}");
                        mishaps.unfit += 1;
                    }
                    Redriven::Missing(count, place) => {
                        tracing::error!("the broker gave no letter for {count} of {place}");
                        mishaps.missing = mishaps.missing.saturating_add(count);
                    }
                }
            })?;
            if mishaps.returned > 0 {
                bail!(
                    "{:?} holds queue locks, so the broker sent {} straight back to the dead letters; {UNLOCK}",
                    redrive.group,
                    mishaps.returned
                );
            }
        }
        Ok(())
    }
}

fn rows<'a>(args: &'a Args, jobs: &'a [Job], state: &'static str) -> Vec<Row<'a>> {
    let row = |job: &'a Job| Row {
        state,
        group: &args.group,
        broker: &job.dead.queue().broker,
        queue_id: job.dead.queue().id,
        waiting: job.dead.waiting(),
        to_send: job.to_send,
        sent: job.sent,
    };
    jobs.iter().map(row).collect()
}

fn table(rows: &[Row<'_>]) -> String {
    let columns: [Column<'_, Row<'_>>; 4] = [
        ("BROKER", &|row| row.broker.into()),
        (">QUEUE", &|row| row.queue_id.to_string()),
        (">WAITING", &|row| row.waiting.to_string()),
        (">TO-SEND", &|row| row.to_send.to_string()),
    ];
    table::render(&columns, rows)
}
