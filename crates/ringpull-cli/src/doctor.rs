//! `ringpull doctor`.

mod cluster;
mod group;
mod host;
mod pop;
mod refusal;
mod stuck;

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use anyhow::bail;
use ringpull::admin::Admin;

use crate::{
    connect::ConnectArgs,
    meter,
    table::{self, Format},
    text, values,
};

/// Check this host, the cluster, and optionally a group and a topic
///
/// Each line begins with ok, warn or FAIL, and a finding is followed by what to do. It changes
/// nothing, and exits with 1 if any check fails. In JSON each has level (ok, warn or fail), finding and advice.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Also check this group: its members, queues that are stuck or have no owner, retries, dead letters and bans
    #[arg(short, long)]
    group: Option<String>,

    /// Also check this topic's route; may be repeated
    #[arg(short, long)]
    topic: Vec<String>,

    /// A queue that has stood on one message for this long fails the check; from 5 s it gets a warning
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::seconds)]
    stuck_after: Duration,

    /// How to print the findings
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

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
    let mut report = Report::new(&mut stdout, args.format);
    let mut admin = Admin::new(&access);
    host::check(&mut report);
    if let Some(brokers) = cluster::check(&mut report, &access, args.group.as_deref(), &args.topic)
    {
        for topic in &args.topic {
            cluster::check_topic(&mut report, &admin, topic);
        }
        if let Some(group) = &args.group {
            group::check(
                &mut report,
                &mut admin,
                &brokers,
                group,
                &args.topic,
                args.stuck_after,
            );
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
    format: Format,
    /// Warnings and failures.
    findings: usize,
    failures: usize,
}

impl<'a> Report<'a> {
    fn new(out: &'a mut dyn Write, format: Format) -> Self {
        Self {
            out,
            format,
            findings: 0,
            failures: 0,
        }
    }

    fn ok(&mut self, finding: impl Display) {
        self.print("ok", &finding.to_string(), None);
    }

    fn warn(&mut self, finding: impl Display, advice: &str) {
        self.findings += 1;
        self.print("warn", &finding.to_string(), Some(advice));
    }

    fn fail(&mut self, finding: impl Display, advice: &str) {
        self.findings += 1;
        self.failures += 1;
        self.print("FAIL", &finding.to_string(), Some(advice));
    }

    fn print(&mut self, label: &str, finding: &str, advice: Option<&str>) {
        let lines = match self.format {
            Format::Json => table::json_lines([
                serde_json::json!({"level": label.to_lowercase(), "finding": finding, "advice": advice}),
            ]),
            Format::Table => {
                let advice = advice.map(|it| format!("      -> {}\n", text::escape(it)));
                format!(
                    "{label:<5} {}\n{}",
                    text::escape(finding),
                    advice.unwrap_or_default()
                )
            }
        };
        // The exit code gives the verdict even if nobody reads the lines.
        let _ = meter::aside(|| self.out.write_all(lines.as_bytes()));
    }
}

/// Joins names with commas.
fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
