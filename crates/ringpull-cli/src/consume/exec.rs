//! The handler that runs a command for each message.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Write},
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use ringpull::{Message, Outcome};

use super::run::Run;

/// Ctrl-C reaches the child and us at once, and the child may be quicker to act on it.
const SIGNAL_SKEW: Duration = Duration::from_millis(100);

pub(super) fn handle(run: &Run, script: &str, message: &Message<'_>) -> Outcome {
    let _busy = run.busy();
    if run.claim(1) == 0 {
        return Outcome::Release;
    }
    let result = execute(script, message);
    if result.as_ref().is_ok_and(ExitStatus::success) {
        run.finish(1);
        return Outcome::Ack;
    }
    run.unclaim();
    let cause = match result {
        Ok(status) if status.code().is_none() && run.stop.wait(SIGNAL_SKEW) => {
            return Outcome::Release;
        }
        Ok(status) => status.to_string(),
        // Only this message's properties are at fault.
        Err(error) if error.kind() == ErrorKind::ArgumentListTooLong => error.to_string(),
        Err(error) => {
            run.fail(anyhow::anyhow!("cannot run sh: {error}"));
            return Outcome::Release;
        }
    };
    let (queue, offset) = (message.queue(), message.queue_offset());
    tracing::warn!(%queue, offset, "the command failed ({cause}); the message will be retried");
    Outcome::Retry
}

fn execute(script: &str, message: &Message<'_>) -> io::Result<ExitStatus> {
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
    let mut child = Command::new("/bin/sh")
        .args(["-c", script])
        .envs(variables.map(|(name, value)| (name, value.replace('\0', "\u{fffd}"))))
        .stdin(Stdio::piped())
        .spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // The command need not read its input; its exit status alone decides.
        let _ = stdin.write_all(message.body());
    }
    child.wait()
}
