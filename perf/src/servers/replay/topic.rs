//! A topic whose records are copies of one template, patched as they are sent.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::Token;
use ringpull_core::unstable::wire::code::response::{OFFSET_MOVED, PULL_NOT_FOUND, SUCCESS};
use ringpull_core::unstable::wire::{NewRecord, body_crc};

use super::frame;
use super::frame::{Head, RESPONSE};
use crate::body::{PROPERTIES, body, digits};
use crate::contestant::now_ns;
use crate::servers::Shape;

const CRC_AT: usize = 8;
const QUEUE_AT: usize = 12;
const OFFSET_AT: usize = 20;
const LOG_OFFSET_AT: usize = 28;
const BODY_AT: usize = 88;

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
    template: Vec<u8>,
    template_crc: u32,
    /// A CRC is linear, so each byte of the sequence number changes the template's by a fixed amount.
    crc_changes: Box<[[u32; 256]; 4]>,
}

impl Topic {
    pub(super) fn new(name: &str, shape: Shape, broker: SocketAddr) -> Result<Self> {
        let (first_body, now_ms) = (body(0, shape.body, None), now_ns() / 1_000_000);
        let mut template = Vec::new();
        let record = NewRecord {
            topic: name,
            born_ms: now_ms,
            store_ms: now_ms,
            store_host: broker,
            body: &first_body,
            properties: PROPERTIES,
            ..NewRecord::default()
        };
        record.encode(&mut template)?;
        let template_crc = body_crc(&first_body);
        let change = |sequence| body_crc(&body(sequence, shape.body, None)) ^ template_crc;
        let table = |byte: usize| std::array::from_fn(|value| change((value as u32) << (8 * byte)));
        let queues = (0..shape.queues).map(|_| Queue::default()).collect();
        let crc_changes = Box::new(std::array::from_fn(table));
        Ok(Self {
            broker,
            shape,
            queues,
            template,
            template_crc,
            crc_changes,
        })
    }

    /// The offset after a queue's last message.
    pub(super) fn end(&self, queue: usize) -> u32 {
        self.shape.depth() + self.queues[queue].stamps_ns.len() as u32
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
        let end = self.end(pull.queue);
        let next = end.min(
            pull.offset
                .saturating_add(pull.max_messages.min(self.shape.cap)),
        );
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
            (pull.offset..next).for_each(|offset| self.write_record(pull.queue, offset, out));
        })
    }

    fn write_record(&self, queue: usize, offset: u32, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.template);
        let record = &mut out[start..];
        let sequence = offset * self.shape.queues + queue as u32;
        let log_offset = u64::from(sequence) * self.template.len() as u64;
        put(record, QUEUE_AT, (queue as u32).to_be_bytes());
        put(record, OFFSET_AT, u64::from(offset).to_be_bytes());
        put(record, LOG_OFFSET_AT, log_offset.to_be_bytes());
        put(record, BODY_AT, digits(sequence));
        let crc = if let Some(index) = offset.checked_sub(self.shape.depth()) {
            put(
                record,
                BODY_AT + 8,
                self.queues[queue].stamps_ns[index as usize].to_be_bytes(),
            );
            body_crc(&record[BODY_AT..][..self.shape.body])
        } else {
            let changes = self.crc_changes.iter().zip(sequence.to_le_bytes());
            changes.fold(self.template_crc, |crc, (table, byte)| {
                crc ^ table[usize::from(byte)]
            })
        };
        put(record, CRC_AT, crc.to_be_bytes());
    }
}

fn put<const N: usize>(record: &mut [u8], at: usize, bytes: [u8; N]) {
    record[at..at + N].copy_from_slice(&bytes);
}
