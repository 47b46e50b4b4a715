//! The sends in flight to one broker.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant, SystemTime},
};

use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{BatchEntry, Properties, Request};

use super::Receipts;
use crate::tools::admin::{IDLE_MAX, epoch_ms};
use crate::tools::connection::REPLY_TIMEOUT;
use crate::tools::{Access, Connection, Error, ErrorKind, Result};

/// With the doubling pause, a busy broker gets about 10 s.
const ATTEMPTS_MAX: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// Their replies fit the socket's buffer, so a broker never waits for us to read.
const IN_FLIGHT_MAX: usize = 256;
const IN_FLIGHT_BYTES_MAX: usize = 16 << 20;

/// Messages for one queue, as batch entries.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) queue_id: u32,
    pub(super) entries: Vec<u8>,
    pub(super) count: usize,
    pub(super) attempts: u32,
}

/// Who sends, and to which topic.
pub(super) struct Sender {
    pub(super) access: Access,
    pub(super) group: String,
    pub(super) topic: String,
}

pub(super) struct Link {
    address: String,
    connection: Option<Connection>,
    last_used: Instant,
    /// By request id, and so oldest first. Kept until stored, to be sent again.
    in_flight: BTreeMap<i32, Batch>,
    /// Whether a reply has arrived since the connection last failed.
    may_reconnect: bool,
    pub(super) stored: Receipts,
}

impl Link {
    pub(super) fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            connection: None,
            last_used: Instant::now(),
            in_flight: BTreeMap::new(),
            may_reconnect: false,
            stored: Receipts::default(),
        }
    }

    /// Buffers a send, once fewer than `window` are in flight to its queue.
    pub(super) fn send(&mut self, sender: &Sender, batch: Batch, window: usize) -> Result<()> {
        while !self.has_room(batch.queue_id, window) {
            self.receive(sender)?;
        }
        if self.in_flight.is_empty() && self.last_used.elapsed() > IDLE_MAX {
            self.connection = None;
        }
        self.enqueue(sender, batch)
    }

    /// Hands the buffered sends to the socket.
    pub(super) fn transmit(&mut self, sender: &Sender) -> Result<()> {
        match self.connection.as_mut().map(Connection::flush) {
            Some(Err(error)) => self.reconnect(sender, error),
            _ => Ok(()),
        }
    }

    /// Waits until nothing is in flight.
    pub(super) fn drain(&mut self, sender: &Sender) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.receive(sender)?;
        }
        Ok(())
    }

    /// Forgets the connection and all that is in flight.
    pub(super) fn reset(&mut self) {
        self.connection = None;
        self.in_flight.clear();
    }

    fn has_room(&self, queue_id: u32, window: usize) -> bool {
        let sent = || self.in_flight.values();
        self.in_flight.len() < IN_FLIGHT_MAX
            && sent().map(|batch| batch.entries.len()).sum::<usize>() < IN_FLIGHT_BYTES_MAX
            && sent().filter(|batch| batch.queue_id == queue_id).count() < window
    }

    fn connection(&mut self, sender: &Sender) -> Result<&mut Connection> {
        self.last_used = Instant::now();
        match &mut self.connection {
            Some(connection) => Ok(connection),
            closed => Ok(closed.insert(Connection::open(&sender.access, &self.address)?)),
        }
    }

    fn enqueue(&mut self, sender: &Sender, batch: Batch) -> Result<()> {
        let single = BatchEntry::parse(&batch.entries)
            .ok()
            .filter(|_| batch.count == 1);
        let opaque = self.connection(sender)?.enqueue(&Request::Send {
            group: &sender.group,
            topic: &sender.topic,
            queue_id: batch.queue_id,
            sys_flag: 0,
            born_ms: epoch_ms(SystemTime::now()),
            flag: 0,
            properties: single.map_or(Properties::default(), |entry| entry.properties()),
            body: single.map_or(&batch.entries, |entry| entry.body()),
            batch: single.is_none(),
        })?;
        self.in_flight.insert(opaque, batch);
        Ok(())
    }

    fn receive(&mut self, sender: &Sender) -> Result<()> {
        let answer = match self.connection(sender)?.receive(REPLY_TIMEOUT) {
            Ok(answer) => answer,
            Err(error) => return self.reconnect(sender, error),
        };
        let Some(mut batch) = self.in_flight.remove(&answer.opaque) else {
            return Err(Error::malformed(&self.address, "it answers no request"));
        };
        self.may_reconnect = true;
        let counter = match answer.reply.code {
            response::SUCCESS => &mut self.stored.safe,
            response::FLUSH_DISK_TIMEOUT => &mut self.stored.unflushed,
            response::SLAVE_NOT_AVAILABLE | response::FLUSH_SLAVE_TIMEOUT => {
                &mut self.stored.unreplicated
            }
            response::BUSY if batch.attempts < ATTEMPTS_MAX => {
                thread::sleep(FIRST_PAUSE * (1 << batch.attempts));
                batch.attempts += 1;
                return self.enqueue(sender, batch);
            }
            _ => return Err(answer.refusal(&self.address)),
        };
        *counter += batch.count as u64;
        Ok(())
    }

    /// Sends all that is in flight again, on a new connection, if the old one had worked.
    fn reconnect(&mut self, sender: &Sender, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unreachable || !std::mem::take(&mut self.may_reconnect) {
            return Err(error);
        }
        tracing::warn!(%error, "sending again; some messages may be stored twice");
        self.connection = None;
        for batch in std::mem::take(&mut self.in_flight).into_values() {
            self.enqueue(sender, batch)?;
        }
        self.connection(sender)?.flush()
    }
}
