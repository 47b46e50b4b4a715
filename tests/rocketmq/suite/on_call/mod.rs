//! The subcommands for the person on call, beside mqadmin where that has the same answer.

mod access;
mod behind;
mod dead_letters;
mod listings;
mod messages;
mod proxy_only_5x;
mod rewinds;

use serde_json::Value;

use crate::{
    rig::Rig,
    tools::{finish, objects, ringpull},
};

/// What a run printed on stdout and then stderr, and its exit code.
#[derive(Debug)]
struct Said {
    code: Option<i32>,
    text: String,
}

impl Said {
    fn by(command: &mut std::process::Command) -> Self {
        let (code, child) = finish(command, "");
        let text = child.stdout_lines().join("\n") + "\n" + &child.stderr();
        Self { code, text }
    }

    fn has(&self, code: i32, words: &str) -> bool {
        self.code == Some(code) && self.text.contains(words)
    }

    #[track_caller]
    fn assert(self, code: i32, words: &str) -> Self {
        assert!(
            self.has(code, words),
            "no {words:?} with {code} in {self:?}"
        );
        self
    }
}

/// The command as the administrator, with `$G` and `$T` for the rig's group and topic.
fn command(rig: &Rig<'_>, arguments: &str) -> std::process::Command {
    let arguments = arguments.replace("$G", &rig.group);
    let mut command = ringpull(rig.cluster, &arguments.replace("$T", &rig.topic));
    command
        .env("ROCKETMQ_ACCESS_KEY", ringpull_tests::Cluster::ADMIN_KEY)
        .env("ROCKETMQ_SECRET_KEY", ringpull_tests::Cluster::ADMIN_SECRET);
    command
}

fn say(rig: &Rig<'_>, arguments: &str) -> Said {
    Said::by(&mut command(rig, arguments))
}

#[track_caller]
fn json_of(rig: &Rig<'_>, arguments: &str) -> Vec<Value> {
    objects(&mut command(rig, arguments))
}

/// One key of each object.
fn column(rows: &[Value], key: &str) -> Value {
    rows.iter().map(|row| row[key].clone()).collect()
}

/// The words of each line of mqadmin's answer that begins with `start`.
#[track_caller]
fn mqadmin_rows(rig: &Rig<'_>, arguments: &[&str], start: &str) -> Vec<Vec<String>> {
    let shown = rig.cluster.mqadmin(arguments);
    let lines = shown.lines().filter(|line| line.starts_with(start));
    let rows =
        Vec::from_iter(lines.map(|it| Vec::from_iter(it.split_whitespace().map(String::from))));
    assert!(!rows.is_empty(), "{shown}");
    rows
}
