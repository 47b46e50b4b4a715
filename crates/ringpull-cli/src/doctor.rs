//! `ringpull doctor`.

mod cluster;
mod group;
mod host;

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::bail;
use ringpull::admin::Admin;

use crate::{connect::ConnectArgs, text};

/// Check this host, the cluster, and optionally a group and a topic
///
/// Each line begins with ok, warn or FAIL, and a finding is followed by what to do. It changes
/// nothing, and exits with 1 if any check fails.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Also check this group for equal ids, differing subscriptions and queues with no owner
    #[arg(short, long)]
    group: Option<String>,

    /// Also check this topic's route; may be repeated
    #[arg(short, long)]
    topic: Vec<String>,

    #[command(flatten)]
    connect: ConnectArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let access = args.connect.access()?;
    args.group
        .as_deref()
        .map(|group| access.group(group))
        .transpose()?;
    args.topic
        .iter()
        .try_for_each(|topic| access.topic(topic).map(drop))?;

    let mut stdout = io::stdout();
    let mut report = Report::new(&mut stdout);
    let mut admin = Admin::new(&access);
    host::check(&mut report);
    if let Some(brokers) = cluster::check(&mut report, &access) {
        for topic in &args.topic {
            cluster::check_topic(&mut report, &admin, topic);
        }
        if let Some(group) = &args.group {
            group::check(&mut report, &mut admin, &brokers, group);
        }
    }
    match report.failures {
        0 => Ok(()),
        1 => bail!("1 check failed"),
        failures => bail!("{failures} checks failed"),
    }
}

/// Prints findings as they are made.
struct Report<'a> {
    out: &'a mut dyn Write,
    failures: usize,
}

impl<'a> Report<'a> {
    fn new(out: &'a mut dyn Write) -> Self {
        Self { out, failures: 0 }
    }

    fn ok(&mut self, finding: impl Display) {
        self.line("ok", finding);
    }

    fn warn(&mut self, finding: impl Display, advice: &str) {
        self.line("warn", finding);
        self.line("", format_args!("-> {advice}"));
    }

    fn fail(&mut self, finding: impl Display, advice: &str) {
        self.failures += 1;
        self.line("FAIL", finding);
        self.line("", format_args!("-> {advice}"));
    }

    fn line(&mut self, label: &str, text: impl Display) {
        // The exit code gives the verdict even if nobody reads the lines.
        let _ = writeln!(self.out, "{label:<5} {}", text::escape(&text.to_string()));
    }
}

/// Joins names with commas.
fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
