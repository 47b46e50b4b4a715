//! A producer's sends in flight to one broker: how many may be, and which are sent again.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};
use std::{io, thread};

use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{BatchEntry, Properties, Request};

use super::client::{Client, REPLY_TIMEOUT};
use super::error::{Error, ErrorKind, Result};

/// With the doubling pause, a busy broker gets about 10 s.
const MAX_ATTEMPTS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Their replies fit the socket's buffer, so a broker never waits for us to read.
const MAX_IN_FLIGHT: usize = 256;
const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;

/// Counts of the messages that masters have stored. Consumers get all of them, so sending one
/// again would repeat it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipts {
    /// As safe as the broker is set to make them.
    pub safe: u64,
    /// The broker is set to flush before it answers, and that timed out (code 10).
    pub unflushed: u64,
    /// The broker is set to wait for a slave, and has none or timed out (codes 11 and 12).
    pub unreplicated: u64,
}

/// Messages for one queue, as batch entries.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) queue_id: u32,
    pub(super) entries: Vec<u8>,
    pub(super) count: usize,
    attempts: u32,
}

impl Batch {
    pub(super) fn new(queue_id: u32) -> Self {
        Self {
            queue_id,
            ..Self::default()
        }
    }

    /// Leaves an empty batch for the same queue.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.queue_id))
    }
}

pub(super) struct Sends {
    client: Client,
    group: String,
    topic: String,
    /// By request id. A batch is kept until it is stored, so that it can be sent again.
    in_flight: BTreeMap<i32, Batch>,
    /// Whether a reply has come since the connection last failed.
    may_reconnect: bool,
}

impl Sends {
    /// The names carry their namespace.
    pub(super) fn new(client: Client, group: &str, topic: &str) -> Self {
        Self {
            client,
            group: group.to_owned(),
            topic: topic.to_owned(),
            in_flight: BTreeMap::new(),
            may_reconnect: false,
        }
    }

    /// Sends a batch, once fewer than `window` are in flight to its queue.
    pub(super) fn send(
        &mut self,
        batch: Batch,
        window: usize,
        stored: &mut Receipts,
    ) -> Result<()> {
        while !self.has_room(batch.queue_id, window) {
            self.receive(stored)?;
        }
        if self.in_flight.is_empty() {
            self.client.close_if_idle();
        }
        self.enqueue(batch)?;
        self.client.flush().or_else(|error| self.reconnect(error))
    }

    /// Waits until nothing is in flight.
    pub(super) fn drain(&mut self, stored: &mut Receipts) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.receive(stored)?;
        }
        Ok(())
    }

    /// Forgets the connection and all that is in flight.
    pub(super) fn abandon(&mut self) {
        self.client.fail(io::Error::other("a send failed"));
        self.in_flight.clear();
    }

    fn has_room(&self, queue_id: u32, window: usize) -> bool {
        let sent = || self.in_flight.values();
        self.in_flight.len() < MAX_IN_FLIGHT
            && sent().map(|batch| batch.entries.len()).sum::<usize>() < MAX_IN_FLIGHT_BYTES
            && sent().filter(|batch| batch.queue_id == queue_id).count() < window
    }

    fn enqueue(&mut self, batch: Batch) -> Result<()> {
        let single = BatchEntry::parse(&batch.entries)
            .ok()
            .filter(|_| batch.count == 1);
        let id = self.client.send(Request::Send {
            group: &self.group,
            topic: &self.topic,
            queue_id: batch.queue_id,
            sys_flag: 0,
            born_ms: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
            flag: 0,
            properties: single.map_or(Properties::default(), |entry| entry.properties()),
            body: single.map_or(&batch.entries, |entry| entry.body()),
            batch: single.is_none(),
        })?;
        self.in_flight.insert(id, batch);
        Ok(())
    }

    fn receive(&mut self, stored: &mut Receipts) -> Result<()> {
        let answer = match self.client.receive(REPLY_TIMEOUT) {
            Ok(answer) => answer,
            Err(error) => return self.reconnect(error),
        };
        let Some(mut batch) = self.in_flight.remove(&answer.opaque) else {
            return Err(Error::malformed(&answer.server, "it answers no request"));
        };
        self.may_reconnect = true;
        let counter = match answer.reply.code {
            response::SUCCESS => &mut stored.safe,
            response::FLUSH_DISK_TIMEOUT => &mut stored.unflushed,
            response::SLAVE_NOT_AVAILABLE | response::FLUSH_SLAVE_TIMEOUT => {
                &mut stored.unreplicated
            }
            response::BUSY if batch.attempts < MAX_ATTEMPTS => {
                thread::sleep(FIRST_PAUSE * (1 << batch.attempts));
                batch.attempts += 1;
                return self.enqueue(batch);
            }
            _ => return answer.success().map(drop),
        };
        *counter += batch.count as u64;
        Ok(())
    }

    /// Sends all that is in flight again, on a new connection, if the old one had worked.
    fn reconnect(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unreachable || !std::mem::take(&mut self.may_reconnect) {
            return Err(error);
        }
        tracing::warn!(%error, "sending again; some messages may be stored twice");
        for batch in std::mem::take(&mut self.in_flight).into_values() {
            self.enqueue(batch)?;
        }
        self.client.flush()
    }
}
