//! A topic's queues, and the pulls that wait on them. A tagged topic takes every pull to have its filter.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::Token;
use ringpull_core::unstable::wire::code::response::{OFFSET_MOVED, PULL_NOT_FOUND, SUCCESS};

use super::frame;
use super::frame::{Head, RESPONSE};
use super::records::Records;
use crate::contestant::now_ns;
use crate::servers::Shape;

/// How long a message that woke nobody goes unnoticed.
const SWEEP: Duration = Duration::from_secs(1);

/// A pull, and where its answer goes.
#[derive(Clone, Copy)]
pub(super) struct Pull {
    pub(super) client: Token,
    pub(super) opaque: i32,
    pub(super) queue: usize,
    pub(super) offset: u32,
    pub(super) max_messages: u32,
}

/// Answers to pulls that were parked.
pub(super) type Woken = Vec<(Token, Vec<u8>)>;

#[derive(Default)]
struct Queue {
    /// The intended send time of each message after the backlog.
    stamps_ns: Vec<i64>,
    parked: Vec<(Instant, Pull)>,
    misses_next_wake_up: bool,
}

pub(super) struct Topic {
    pub(super) broker: SocketAddr,
    pub(super) shape: Shape,
    queues: Vec<Queue>,
    records: Records,
}

impl Topic {
    pub(super) fn new(name: &str, shape: Shape, broker: SocketAddr) -> Result<Self> {
        Ok(Self {
            broker,
            shape,
            queues: (0..shape.queues).map(|_| Queue::default()).collect(),
            records: Records::new(name, shape, broker)?,
        })
    }

    /// The offset after a queue's last message.
    pub(super) fn end(&self, queue: usize) -> u32 {
        let messages = self.shape.depth() + self.queues[queue].stamps_ns.len() as u32;
        messages * self.shape.content.stride()
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.queues.iter().all(|queue| !queue.parked.is_empty())
    }

    /// Answers a pull into `out`, or parks it for up to `hold`.
    pub(super) fn pull(
        &mut self,
        pull: Pull,
        mut hold: Duration,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        if hold.is_zero() || pull.offset != self.end(pull.queue) {
            return self.answer(pull, out);
        }
        let queue = &mut self.queues[pull.queue];
        if std::mem::take(&mut queue.misses_next_wake_up) {
            queue.stamps_ns.push(now_ns());
            hold = hold.min(SWEEP);
        }
        queue.parked.push((Instant::now() + hold, pull));
        Ok(())
    }

    pub(super) fn append(&mut self, queue: usize, intended_ns: i64, woken: &mut Woken) {
        self.queues[queue].stamps_ns.push(intended_ns);
        self.release(queue, |_| true, woken);
    }

    pub(super) fn provoke_missed_wake_ups(&mut self, woken: &mut Woken) {
        for queue in 0..self.queues.len() {
            self.append(queue, now_ns(), woken);
            self.queues[queue].misses_next_wake_up = true;
        }
    }

    pub(super) fn expire(&mut self, now: Instant, woken: &mut Woken) {
        for queue in 0..self.queues.len() {
            self.release(queue, |deadline| deadline <= now, woken);
        }
    }

    fn release(&mut self, queue: usize, is_due: impl Fn(Instant) -> bool, woken: &mut Woken) {
        let mut parked = std::mem::take(&mut self.queues[queue].parked);
        for (_, pull) in parked.extract_if(.., |(deadline, _)| is_due(*deadline)) {
            let mut frame = Vec::new();
            if self.answer(pull, &mut frame).is_ok() {
                woken.push((pull.client, frame));
            }
        }
        self.queues[queue].parked = parked;
    }

    fn answer(&self, pull: Pull, out: &mut Vec<u8>) -> io::Result<()> {
        let (end, stride) = (self.end(pull.queue), self.shape.content.stride());
        let first = pull.offset / stride;
        let most = pull.max_messages.min(self.shape.cap);
        let indexes = first..first.saturating_add(most).min(end / stride);
        let next = (indexes.end * stride).max(pull.offset).min(end);
        let (code, remark) = match pull.offset.cmp(&end) {
            std::cmp::Ordering::Less => (SUCCESS, "FOUND"),
            std::cmp::Ordering::Equal => (PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE"),
            std::cmp::Ordering::Greater => (OFFSET_MOVED, "OFFSET_OVERFLOW_BADLY"),
        };
        let head = Head {
            code,
            flag: RESPONSE,
            opaque: pull.opaque,
            remark,
        };
        let zeros =
            r#""minOffset":"0","suggestWhichBrokerId":"0","topicSysFlag":"0","groupSysFlag":"0""#;
        let fields = format_args!(r#""nextBeginOffset":"{next}","maxOffset":"{end}",{zeros}"#);
        frame::write(out, head, fields, |out| {
            let stamps_ns = &self.queues[pull.queue].stamps_ns;
            for index in indexes {
                let timed = index.checked_sub(self.shape.depth());
                let stamp_ns = timed.map(|timed| stamps_ns[timed as usize]);
                self.records.write(pull.queue as u32, index, stamp_ns, out);
            }
        })
    }
}
