//! Consume traces: noted where a message is answered for, and packed into few messages by a thread of
//! their own.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_queue::ArrayQueue;
use ringpull_core::unstable::wire::operator::{Trace, TraceResult};
use ringpull_core::unstable::wire::{Properties, property};

use crate::base::life::Life;
use crate::base::sync::lock;
use crate::transport::credentials::Credentials;

/// Traces are best effort: beyond this many they are dropped and counted, and no handler waits.
const WAITING_TRACES: usize = 16 * 1024;
/// With longer ids or keys a trace is dropped too, which bounds what the waiting ones hold.
const MAX_TRACE_BYTES: usize = 2048;
const SEND_INTERVAL: Duration = Duration::from_millis(200);
/// The message ids are the keys of a trace message, and its properties must fit 32 KiB.
const KEYS_PER_MESSAGE_BYTES: usize = 8 * 1024;
const BODY_PER_MESSAGE_BYTES: usize = 256 * 1024;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Sends messages to the trace topic. An error is given as its text.
pub(crate) trait TraceSink {
    fn set_credentials(&self, credentials: Credentials);
    /// Begins to send one message.
    fn send(&self, keys: &str, body: &[u8]) -> Result<(), String>;
    /// Waits until those are stored.
    fn flush(&self) -> Result<(), String>;
}

struct Noted {
    message_id: String,
    records: Vec<u8>,
}

/// Any thread that answers for a message writes to it. The two counts order nothing, so they are
/// `Relaxed`.
pub(crate) struct Tracer {
    group: String,
    attempt_prefix: u64,
    attempts: AtomicU64,
    waiting: ArrayQueue<Noted>,
    dropped: AtomicU64,
    /// Set when they have changed since the sender last looked.
    new_credentials: Mutex<Option<Credentials>>,
}

impl Tracer {
    pub(crate) fn new(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            attempt_prefix: fastrand::u64(..),
            attempts: AtomicU64::new(0),
            waiting: ArrayQueue::new(WAITING_TRACES),
            dropped: AtomicU64::new(0),
            new_credentials: Mutex::new(None),
        }
    }

    pub(crate) fn set_credentials(&self, credentials: &Credentials) {
        *lock(&self.new_credentials) = Some(credentials.clone());
    }

    #[cold]
    pub(crate) fn note(
        &self,
        message_id: &str,
        properties: Properties<'_>,
        reconsume_times: u32,
        spent: Duration,
        result: TraceResult,
    ) {
        let started_at = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .saturating_sub(spent);
        let attempt = self.attempts.fetch_add(1, Ordering::Relaxed);
        let mut noted = Noted {
            message_id: message_id.to_owned(),
            records: Vec::new(),
        };
        let trace = Trace {
            group: &self.group,
            region: properties.get_str("MSG_REGION"),
            attempt_id: &format!("{:016X}{attempt:X}", self.attempt_prefix),
            message_id,
            keys: properties.get_str(property::KEYS),
            reconsume_times,
            started_at: started_at.as_millis() as i64,
            spent_ms: u32::try_from(spent.as_millis())
                .unwrap_or(u32::MAX)
                .min(i32::MAX as u32),
            result,
        };
        let is_written =
            trace.write(&mut noted.records).is_ok() && noted.records.len() <= MAX_TRACE_BYTES;
        if !is_written || self.waiting.push(noted).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Sends what is noted until the consumer has stopped.
    pub(crate) fn serve(&self, life: &Life, sink: &impl TraceSink) {
        let (mut warned_at, mut cause) = (None::<Instant>, None);
        loop {
            let is_last = life.await_stop(SEND_INTERVAL).is_some();
            if let Some(credentials) = lock(&self.new_credentials).take() {
                sink.set_credentials(credentials);
            }
            let round =
                Vec::from_iter(std::iter::from_fn(|| self.waiting.pop()).take(WAITING_TRACES));
            if !round.is_empty()
                && let Err(error) = send(&round, sink)
            {
                self.dropped
                    .fetch_add(round.len() as u64, Ordering::Relaxed);
                cause = Some(error);
            }
            if warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
                && let dropped @ 1.. = self.dropped.swap(0, Ordering::Relaxed)
            {
                warned_at = Some(Instant::now());
                let cause = cause.take().unwrap_or("too many or too long".to_owned());
                tracing::warn!(dropped, "consume traces were dropped: {cause}");
            }
            if is_last {
                return;
            }
        }
    }
}

/// Packs the traces into as few messages as will hold them.
fn send(round: &[Noted], sink: &impl TraceSink) -> Result<(), String> {
    let (mut body, mut keys) = (Vec::new(), String::new());
    for (index, noted) in round.iter().enumerate() {
        body.extend_from_slice(&noted.records);
        keys.extend([&noted.message_id, " "]);
        if keys.len() > KEYS_PER_MESSAGE_BYTES
            || body.len() > BODY_PER_MESSAGE_BYTES
            || index + 1 == round.len()
        {
            sink.send(keys.trim_end(), &body)?;
            body.clear();
            keys.clear();
        }
    }
    sink.flush()
}
