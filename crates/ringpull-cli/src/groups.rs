//! `ringpull groups`.

use std::collections::{BTreeMap, BTreeSet};

use ringpull::admin::{
    self, Access, Admin, Broker, DeadQueue, Group, Holding, Progress, Queue, StoredOffsets,
    TOOLS_GROUP,
};
use ringpull_core::unstable::name::{DLQ_PREFIX, RETRY_PREFIX};
use serde::Serialize;

use crate::{
    connect::ConnectArgs,
    failures::Failures,
    listing::listable_brokers,
    meter::Meter,
    parallel::at_once,
    stop,
    table::{self, Column, Format},
};

const SYSTEM_GROUPS: [&str; 7] = [
    TOOLS_GROUP,
    "DEFAULT_CONSUMER",
    "FILTERSRV_CONSUMER",
    "SCHEDULE_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_ONS-HTTP-PROXY",
    "__MONITOR_CONSUMER",
];
const SYSTEM_PREFIXES: [&str; 3] = [
    "CID_RMQ_SYS_",
    "CID_ONSAPI_",
    "CID_DefaultHeartBeatSyncerTopic",
];

/// List the consumer groups, with their members, lag and waiting dead letters
///
/// Lag is the total that `lag -g GROUP` shows. In JSON each has group, members, broadcast, topics,
/// queues, lag (null when broadcasting) and dead_letters. A figure that a broker would not give is null.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Also list the brokers' own groups
    #[arg(long)]
    all: bool,

    /// How to print the groups
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Default, Serialize)]
struct Row {
    group: String,
    members: BTreeSet<String>,
    broadcast: bool,
    /// Without its retry topic, which `queues` and `lag` count.
    topics: BTreeSet<String>,
    queues: usize,
    lag: Option<u64>,
    dead_letters: Option<u64>,
}

/// What one broker knows of groups, by the names that it has for them.
struct Known {
    views: BTreeMap<String, Group>,
    offsets: StoredOffsets,
}

/// What one broker holds. It may refuse to tell of some topics, and answer for the others.
struct Held {
    /// By topic.
    queues: BTreeMap<String, admin::Result<Vec<Holding>>>,
    /// By group, those that wait.
    dead_letters: BTreeMap<String, admin::Result<u64>>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let access = args.connect.access()?;
    stop::exit_on_signals()?;
    let brokers = listable_brokers(&access, "groups")?;
    let (meter, mut failures) = (Meter::start("answers"), Failures::default());
    let answers = at_once(&brokers, |broker| {
        ask_groups(&access, broker, args.all, &meter)
    });
    let known = (brokers.iter().zip(answers))
        .filter_map(|(broker, answer)| Some((broker, failures.note(&broker.name, answer)?)));
    let known = Vec::from_iter(known);

    // A group is behind on every broker of its topics, also on one where it has no offset yet.
    let mut reads = BTreeMap::<&str, BTreeSet<String>>::new();
    for (_, Known { views, offsets }) in &known {
        for (group, view) in views {
            let live = view.subscriptions.iter();
            let topics = reads.entry(group).or_default();
            topics.extend(live.filter_map(|it| access.topic(&it.topic).ok()));
            topics.extend(
                offsets
                    .get(group)
                    .into_iter()
                    .flat_map(|it| it.keys().cloned()),
            );
        }
    }
    let topics = Vec::from_iter(BTreeSet::from_iter(
        reads.values().flatten().map(|it| &**it),
    ));
    let held = at_once(&known, |(broker, known)| {
        ask_queues(&access, broker, known, &topics, &meter)
    });
    drop(meter);

    let rows = Vec::from_iter(reads.iter().map(|(group, topics)| {
        let mut row = Row::new(&access, group, topics);
        for ((broker, known), held) in known.iter().zip(&held) {
            row.add(broker, (group, topics), known, held, &mut failures);
        }
        row
    }));
    table::print(&match args.format {
        Format::Table => table::render(&COLUMNS, &rows),
        Format::Json => table::json_lines(&rows),
    })?;
    failures.check()
}

fn ask_groups(access: &Access, broker: &Broker, all: bool, meter: &Meter) -> admin::Result<Known> {
    let (mut admin, address) = (Admin::new(access), broker.address());
    let configs = admin::group_configs(&mut admin, address)?;
    let offsets = admin::all_offsets(&mut admin, address)?;
    let is_system = |group: &str| {
        SYSTEM_GROUPS.contains(&group) || SYSTEM_PREFIXES.iter().any(|it| group.starts_with(it))
    };
    let names = BTreeSet::from_iter(configs.keys().chain(offsets.keys()).map(String::as_str));
    let mut names = Vec::from_iter(names);
    names.retain(|group| match is_system(group) {
        true => all,
        false => access.reaches(group),
    });
    meter.expect(names.len() as u64);
    let views = admin.groups(address, &names, || meter.add(1));
    let views = (names.iter().zip(views)).map(|(&name, view)| Ok((name.to_owned(), view?)));
    Ok(Known {
        views: views.collect::<admin::Result<_>>()?,
        offsets,
    })
}

fn ask_queues(
    access: &Access,
    broker: &Broker,
    known: &Known,
    topics: &[&str],
    meter: &Meter,
) -> Held {
    let (mut admin, address) = (Admin::new(access), broker.address());
    let dead = Vec::from_iter(known.views.keys().map(|it| format!("{DLQ_PREFIX}{it}")));
    let names = Vec::from_iter(
        topics
            .iter()
            .copied()
            .chain(dead.iter().map(String::as_str)),
    );
    meter.expect(names.len() as u64);
    let answers = admin::holdings(&mut admin, address, &names, || meter.add(1));
    let queues = BTreeMap::from_iter(names.iter().map(|&it| it.to_owned()).zip(answers));

    let mut dead_letters = BTreeMap::new();
    for (group, topic) in known.views.keys().zip(&dead) {
        let was_redriven =
            (known.offsets.get(TOOLS_GROUP)).is_some_and(|it| it.contains_key(topic));
        let waiting = queues[topic].clone().and_then(|queues| match was_redriven {
            true => DeadQueue::find(&mut admin, broker, group)
                .map(|queues| total(queues.iter().map(DeadQueue::waiting))),
            false => Ok(total(queues.iter().map(|it| it.held.end - it.held.start))),
        });
        dead_letters.insert(group.clone(), waiting);
    }
    Held {
        queues,
        dead_letters,
    }
}

fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

impl Row {
    fn new(access: &Access, group: &str, topics: &BTreeSet<String>) -> Self {
        let own = topics.iter().filter(|it| !it.starts_with(RETRY_PREFIX));
        Self {
            group: access.bare(group).to_owned(),
            topics: own.map(|topic| access.bare(topic).to_owned()).collect(),
            lag: Some(0),
            dead_letters: Some(0),
            ..Self::default()
        }
    }

    fn add(
        &mut self,
        broker: &Broker,
        (group, topics): (&str, &BTreeSet<String>),
        known: &Known,
        held: &Held,
        failures: &mut Failures,
    ) {
        if let Some(view) = known.views.get(group) {
            (self.members).extend(view.members.iter().map(|member| member.id.clone()));
            self.broadcast |= view.broadcast;
        }
        if let Some(waiting) = held.dead_letters.get(group) {
            let both = self
                .dead_letters
                .zip(failures.note(&broker.name, waiting.clone()));
            self.dead_letters = both.map(|(sum, more)| sum.saturating_add(more));
        }
        self.lag = self.lag.filter(|_| !self.broadcast);
        for topic in topics {
            let stored = known.offsets.get(group).and_then(|it| it.get(topic));
            let queues = failures.note(&broker.name, held.queues[topic].clone());
            self.lag = self.lag.filter(|_| queues.is_some());
            for holding in queues.unwrap_or_default() {
                let queue = Queue::new(topic, &broker.name, holding.id);
                let committed = stored.and_then(|it| it.get(&holding.id)).copied();
                let progress = Progress::new(queue, holding.held, committed);
                let waiting = progress.waiting(broker.master().is_none());
                self.queues += 1;
                self.lag = self.lag.map(|lag| lag.saturating_add(waiting));
            }
        }
    }
}

const COLUMNS: [Column<'_, Row>; 6] = [
    ("GROUP", &|row| row.group.clone()),
    (">MEMBERS", &|row| row.members.len().to_string()),
    (">TOPICS", &|row| row.topics.len().to_string()),
    (">QUEUES", &|row| row.queues.to_string()),
    (">LAG", &|row| match row.broadcast {
        true => "broadcast".into(),
        false => table::or_unknown(row.lag),
    }),
    (">DEAD-LETTERS", &|row| table::or_unknown(row.dead_letters)),
];
