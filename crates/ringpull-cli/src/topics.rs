//! `ringpull topics`.

use std::collections::{BTreeMap, BTreeSet};

use ringpull::admin::{self, Access, Admin, Broker, Holding};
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
    time,
};

/// Beside those that a broker names as its own.
const SYSTEM_PREFIXES: [&str; 5] = [
    RETRY_PREFIX,
    DLQ_PREFIX,
    "rmq_sys_",
    "RMQ_SYS_",
    "DefaultHeartBeatSyncerTopic",
];

/// List the topics, with their queues and how many messages they hold
///
/// In JSON each has topic, brokers, queues, messages and last_store_ms (null if it is empty).
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Also list the brokers' own topics, and those for retries and dead letters
    #[arg(long)]
    all: bool,

    /// How to print the topics
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Default, Serialize)]
struct Row {
    topic: String,
    brokers: Vec<String>,
    queues: usize,
    /// `None` if a broker would not say.
    messages: Option<u64>,
    last_store_ms: Option<i64>,
}

/// One broker's topics.
type Listed = Vec<(String, admin::Result<Vec<Holding>>)>;

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let access = args.connect.access()?;
    stop::exit_on_signals()?;
    let brokers = listable_brokers(&access, "topics")?;
    let meter = Meter::start("topics");
    let answers = at_once(&brokers, |broker| list(&access, broker, args.all, &meter));
    drop(meter);

    let (mut rows, mut failures) = (BTreeMap::new(), Failures::default());
    for (broker, answer) in brokers.iter().zip(answers) {
        for (topic, queues) in failures.note(&broker.name, answer).unwrap_or_default() {
            let topic = access.bare(&topic).to_owned();
            let row = rows.entry(topic.clone()).or_insert_with(|| Row {
                topic,
                messages: Some(0),
                ..Row::default()
            });
            row.add(&broker.name, failures.note(&broker.name, queues));
        }
    }
    let rows = Vec::from_iter(rows.into_values());
    table::print(&match args.format {
        Format::Table => table::render(&COLUMNS, &rows),
        Format::Json => table::json_lines(&rows),
    })?;
    failures.check()
}

fn list(access: &Access, broker: &Broker, all: bool, meter: &Meter) -> admin::Result<Listed> {
    let (mut admin, address) = (Admin::new(access), broker.address());
    let mut topics = admin::topic_names(&mut admin, address)?;
    let own = match all {
        true => BTreeSet::new(),
        false => admin::system_topics(&mut admin, address)?,
    };
    let is_system =
        |topic: &str| own.contains(topic) || SYSTEM_PREFIXES.iter().any(|it| topic.starts_with(it));
    topics.retain(|topic| access.reaches(topic) && (all || !is_system(topic)));
    meter.expect(topics.len() as u64);
    let names = Vec::from_iter(topics.iter().map(String::as_str));
    let holdings = admin::holdings(&mut admin, address, &names, || meter.add(1));
    Ok(topics.into_iter().zip(holdings).collect())
}

impl Row {
    fn add(&mut self, broker: &str, queues: Option<Vec<Holding>>) {
        self.brokers.push(broker.to_owned());
        self.messages = self.messages.filter(|_| queues.is_some());
        for Holding {
            held, stored_ms, ..
        } in queues.unwrap_or_default()
        {
            self.queues += 1;
            self.messages = (self.messages).map(|sum| sum.saturating_add(held.end - held.start));
            self.last_store_ms = self.last_store_ms.max(stored_ms);
        }
    }
}

const COLUMNS: [Column<'_, Row>; 5] = [
    ("TOPIC", &|row| row.topic.clone()),
    (">BROKERS", &|row| row.brokers.len().to_string()),
    (">QUEUES", &|row| {
        table::or_unknown(row.messages.and(Some(row.queues)))
    }),
    (">MESSAGES", &|row| table::or_unknown(row.messages)),
    ("NEWEST", &|row| {
        row.last_store_ms.map_or("-".into(), time::show)
    }),
];
