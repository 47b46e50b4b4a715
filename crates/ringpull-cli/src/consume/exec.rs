//! The handler that runs a command for each message.

mod process_group;

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use ringpull::{Handler, Message, Outcome};

use self::process_group::{Ending, ProcessGroup, SHELL};
use super::run::Run;
use crate::connect::SECRET_VARIABLES;

/// A supervisor may signal the command and us at once, and the command may be quicker to act on it.
const SIGNAL_SKEW: Duration = Duration::from_millis(100);

/// What all workers run, and how.
pub(super) struct Exec {
    pub(super) run: Arc<Run>,
    pub(super) script: String,
    pub(super) timeout: Duration,
    pub(super) retries: Retries,
}

/// How often the consumer retries a message, and what it does then.
#[derive(Clone, Copy)]
pub(super) enum Retries {
    Unlimited,
    ThenDeadLetter(u32),
    /// A broadcasting group has no dead-letter topic.
    ThenSkip(u32),
}

impl Exec {
    /// The handler of one worker, whose commands share a process group.
    pub(super) fn handler(self: &Arc<Self>) -> impl Handler + use<> {
        let (exec, mut group) = (self.clone(), ProcessGroup::default());
        move |message: &Message<'_>| exec.handle(&mut group, message)
    }

    fn handle(&self, group: &mut ProcessGroup, message: &Message<'_>) -> Outcome {
        let run = &self.run;
        let _busy = run.busy();
        if run.claim(1) == 0 {
            return Outcome::Release;
        }
        let deadline = Instant::now() + self.timeout;
        let is_late = || Instant::now() >= deadline || run.is_overdue();
        let result = (self.command(message))
            .and_then(|mut command| group.run(&mut command, message.body(), is_late));
        if matches!(result, Ok(Ending::Exited(status)) if status.success()) {
            run.finish(1);
            return Outcome::Ack;
        }
        run.unclaim();
        let (queue, offset) = (message.queue(), message.queue_offset());
        let cause = match result {
            Ok(Ending::Exited(status)) if status.code().is_none() && run.stop.wait(SIGNAL_SKEW) => {
                return Outcome::Release;
            }
            Ok(Ending::Exited(status)) => status.to_string(),
            Ok(Ending::Killed) if Instant::now() >= deadline => {
                format!("killed after {:?}, the --exec-timeout", self.timeout)
            }
            Ok(Ending::Killed) => {
                run.fail(anyhow!(
                    "the command for offset {offset} of {queue} outlasted --drain-timeout and was killed; the next run will repeat the message"
                ));
                return Outcome::Release;
            }
            // Only this message's properties are at fault.
            Err(error) if error.kind() == ErrorKind::ArgumentListTooLong => error.to_string(),
            Err(error) => {
                run.fail(anyhow!("cannot run sh: {error}"));
                return Outcome::Release;
            }
        };
        let fate = self.retries.fate(message.reconsume_times());
        tracing::warn!(%queue, offset, "the command failed ({cause}); the message {fate}");
        Outcome::Retry
    }

    fn command(&self, message: &Message<'_>) -> io::Result<Command> {
        let properties = BTreeMap::from_iter(message.properties());
        let variables = [
            ("RINGPULL_TOPIC", message.topic().to_owned()),
            ("RINGPULL_BROKER", message.queue().broker().to_owned()),
            ("RINGPULL_QUEUE_ID", message.queue().id().to_string()),
            ("RINGPULL_OFFSET", message.queue_offset().to_string()),
            ("RINGPULL_ID", message.id().into_owned()),
            ("RINGPULL_TAG", message.tag().unwrap_or_default().to_owned()),
            ("RINGPULL_KEYS", Vec::from_iter(message.keys()).join(" ")),
            (
                "RINGPULL_RECONSUME_TIMES",
                message.reconsume_times().to_string(),
            ),
            ("RINGPULL_BORN_MS", message.born_ms().to_string()),
            ("RINGPULL_STORE_MS", message.store_ms().to_string()),
            ("RINGPULL_PROPERTIES", serde_json::to_string(&properties)?),
        ];
        let mut command = Command::new(SHELL);
        command
            .args(["-c", &self.script])
            .envs(variables.map(|(name, value)| (name, value.replace('\0', "\u{fffd}"))));
        for name in SECRET_VARIABLES {
            command.env_remove(name);
        }
        Ok(command)
    }
}

impl Retries {
    /// What becomes of a message that fails after `retried` retries.
    fn fate(self, retried: u32) -> &'static str {
        match self {
            Self::ThenDeadLetter(limit) if retried >= limit => {
                "has no retry left, and goes to the dead-letter topic"
            }
            Self::ThenSkip(limit) if retried >= limit => "has no retry left, and is skipped",
            _ => "will be retried",
        }
    }
}
