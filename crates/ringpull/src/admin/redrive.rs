//! Giving dead letters back to their group.
//!
//! A letter's copy goes to the group's retry topic, which no other group reads, with a count of 0
//! and no delay. Members show it under its first topic. A letter is marked only once its copy is
//! stored, so a redrive that is killed repeats at most one page, and loses nothing.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use ringpull_core::unstable::name::{DLQ_PREFIX, RETRY_PREFIX};
use ringpull_core::unstable::pull::unpack;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::{
    Content, Extent, Origin, Record, Request, RetryCopy, property,
};

use super::code;
use super::dead_letters::DeadQueue;
use super::lookup::parse_offset_id;
use super::requests::{Admin, PAGE_RECORDS};
use super::route::Queue;
use super::unpack::id_of;
use crate::transport::blocking::access::{Access, TOOLS_GROUP};
use crate::transport::blocking::client::Response;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, ErrorKind, Result};

/// With the doubling pause, a busy broker gets about 10 s.
const MAX_ATTEMPTS: u32 = 10;
/// With the same pauses, a copy gets about 0.3 s to show in its queue.
const SEEK_ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// What became of one letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redriven {
    /// Its copy is in the retry topic.
    Sent,
    /// Its copy is there, but the broker failed to flush or replicate it as it is set to.
    SentUnsafely,
    /// The broker made its copy a new dead letter, which waits in its place.
    Returned,
    /// It cannot be given to the group. The text names it, with the cause.
    Unfit(String),
    /// The broker passed over this many, as it does once they expire or their index is lost. The
    /// text says where they lay.
    Missing(u64, String),
}

/// How the letters of one queue are sent.
pub struct Redrive<'a> {
    /// The group.
    pub group: &'a str,
    /// A master on which the group reads its retry topic.
    pub target: &'a Endpoint,
    /// Whether letters that are marked are sent too.
    pub again: bool,
    /// Asked before each letter.
    pub is_stopped: &'a dyn Fn() -> bool,
}

/// What a send said.
struct Receipt {
    outcome: Redriven,
    /// On a broker that may have turned the copy away: where it lies in the commit log.
    doubtful_at: Option<u64>,
    /// Its offset in the queue that took it.
    queue_offset: Option<u64>,
}

impl Redrive<'_> {
    /// Sends the letters at `offsets`, in order. Unless those begin at the first that waits, they
    /// must be just one. It ends early once the broker has returned one.
    pub fn run(
        &self,
        admin: &mut Admin,
        dead: &mut DeadQueue,
        mut offsets: Range<u64>,
        mut on: impl FnMut(Redriven),
    ) -> Result<()> {
        let (address, queue) = (dead.address().to_owned(), dead.queue().clone());
        // One goes alone, to see whether the broker keeps it.
        let mut most = 1;
        while !offsets.is_empty() && !(self.is_stopped)() {
            let page = admin.pull(&address, TOOLS_GROUP, &queue, offsets.start, most)?;
            let mut records = page.records()?;
            records.retain(|record| offsets.contains(&record.queue_offset()));
            let newest_ms = records.iter().map(Record::store_ms).max().unwrap_or(0);
            dead.marks().prepare(admin, offsets.start, newest_ms)?;
            let given = Vec::from_iter(records.iter().map(Record::queue_offset));
            records.retain(|it| self.again || !dead.marks().is_done(it.queue_offset()));

            let (mut receipts, mut sent) = (Vec::new(), Ok(()));
            for &record in &records {
                if (self.is_stopped)() {
                    break;
                }
                sent = self.send(admin, &queue, record).map(|it| receipts.push(it));
                if sent.is_err() {
                    break;
                }
            }
            let unsent = records.get(receipts.len()).map(Record::queue_offset);
            let next = unsent.unwrap_or(page.next.min(offsets.end));
            let marked = dead.marks().finish(admin, offsets.start..next);
            let checked = self.find_returned(admin, &mut receipts);
            let is_returned = receipts.iter().any(|it| it.outcome == Redriven::Returned);
            receipts.into_iter().for_each(|it| on(it.outcome));
            let given = given.iter().filter(|&&offset| offset < next).count() as u64;
            if let count @ 1.. = (next - offsets.start).saturating_sub(given) {
                let place = format!("offsets {} to {} of {queue}", offsets.start, next - 1);
                on(Redriven::Missing(count, place));
            }
            sent.and(marked).and(checked)?;
            if is_returned {
                break;
            }
            (offsets.start, most) = (next, PAGE_RECORDS);
        }
        Ok(())
    }

    fn send(&self, admin: &mut Admin, queue: &Queue, record: Record<'_>) -> Result<Receipt> {
        let unfit = |cause: &dyn std::fmt::Display| {
            let (id, offset) = (id_of(record, record.properties()), record.queue_offset());
            Ok(Receipt {
                outcome: Redriven::Unfit(format!("{id}, at offset {offset} of {queue}: {cause}")),
                doubtful_at: None,
                queue_offset: None,
            })
        };
        // The copy would get a new checksum, and so pass for sound.
        if !record.crc_is_valid() {
            return unfit(&unpack::Defect::Checksum);
        }
        if record.properties().get(property::ORIGIN) == Some(record.body()) {
            let origin = String::from_utf8_lossy(record.body());
            return unfit(&format_args!(
                "it only says where its message lies (topic, broker, queue and offset): {origin}"
            ));
        }
        let copy = RetryCopy {
            group: &admin.access().group(self.group)?,
            retry_queue: Some(0),
            origin: Origin {
                topic: &queue.topic,
                broker: &queue.broker,
                queue_id: queue.id,
                offset: record.queue_offset(),
                has_offset_id: true,
            },
            content: Some(Content {
                record,
                flag: record.flag(),
                body: record.body(),
                properties: record.properties(),
                sys_flag: record.sys_flag(),
            }),
            extent: Extent::Whole,
            reconsume_times: 0,
            delay_level: Some(0),
        };
        let answer = self.call_patiently(admin, Request::RetryCopy(&copy))?;
        let place = answer.field("msgId").and_then(parse_offset_id);
        let doubtful_at = place.filter(|_| !answer.reply.is_from_4x()).map(|it| it.1);
        let queue_offset = answer.field("queueOffset").and_then(|it| it.parse().ok());
        let outcome = match answer.reply.code {
            response::FLUSH_DISK_TIMEOUT
            | response::SLAVE_NOT_AVAILABLE
            | response::FLUSH_SLAVE_TIMEOUT => Redriven::SentUnsafely,
            response::MESSAGE_ILLEGAL => return unfit(&answer.remark),
            _ => answer.success().map(|_| Redriven::Sent)?,
        };
        Ok(Receipt {
            outcome,
            doubtful_at,
            queue_offset,
        })
    }

    fn call_patiently(&self, admin: &mut Admin, request: Request<'_>) -> Result<Response> {
        let mut answer = admin.call(self.target, request)?;
        for attempt in 0..MAX_ATTEMPTS {
            if answer.reply.code != response::BUSY {
                break;
            }
            thread::sleep(FIRST_PAUSE * (1 << attempt));
            answer = admin.call(self.target, request)?;
        }
        Ok(answer)
    }

    /// 5.x dead-letters a copy while the group holds a queue lock, and answers as if all were well.
    /// No request lists locks, and one that a killed member left lasts 60 s. So we look at the copies.
    fn find_returned(&self, admin: &mut Admin, receipts: &mut [Receipt]) -> Result<()> {
        if self.target.is_proxy() {
            return receipts
                .iter_mut()
                .try_for_each(|it| self.seek_copy(admin, it));
        }
        let topic = format!("{RETRY_PREFIX}{}", admin.access().group(self.group)?);
        let places = receipts.iter().filter_map(|it| it.doubtful_at);
        let places = Vec::from_iter(places.map(|offset| offset.to_string()));
        let requests = Vec::from_iter(places.iter().map(|at| [("topic", &*topic), ("offset", at)]));
        let is_dead = |_: &Access, answer: Response| {
            let answer = answer.success()?;
            let record = Record::parse(&answer.body);
            let record = record.map_err(|cause| Error::malformed(&answer.server, cause))?;
            Ok(record.topic().starts_with(DLQ_PREFIX.as_bytes()))
        };
        let verdicts = admin.ask_each(self.target, code::VIEW_MESSAGE, &requests, is_dead);
        let doubtful = receipts.iter_mut().filter(|it| it.doubtful_at.is_some());
        for (receipt, verdict) in doubtful.zip(verdicts) {
            match verdict {
                Ok(true) => receipt.outcome = Redriven::Returned,
                // A copy that came back unseen is a waiting letter again, so nothing is lost.
                Err(error) if error.kind() != ErrorKind::Denied => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// A proxy shows no record by its place in the commit log, so the copy is looked for in the two queues
    /// that may have taken it. It appears there a moment after its receipt.
    fn seek_copy(&self, admin: &mut Admin, receipt: &mut Receipt) -> Result<()> {
        let Some((log_offset, offset)) = receipt.doubtful_at.zip(receipt.queue_offset) else {
            return Ok(());
        };
        let group = admin.access().group(self.group)?;
        let mut holds_it = |prefix| {
            let queue = Queue::new(&format!("{prefix}{group}"), self.target.broker(), 0);
            let is_it = |it: &Record<'_>| it.commit_log_offset() == log_offset;
            match admin.pull(self.target, TOOLS_GROUP, &queue, offset, 1) {
                Err(error) if error.is_retryable() => Err(error),
                page => {
                    Ok(page.is_ok_and(|it| it.records().is_ok_and(|all| all.iter().any(is_it))))
                }
            }
        };
        for attempt in 0..SEEK_ATTEMPTS {
            if holds_it(RETRY_PREFIX)? {
                break;
            } else if holds_it(DLQ_PREFIX)? {
                receipt.outcome = Redriven::Returned;
                break;
            }
            thread::sleep(FIRST_PAUSE * (1 << attempt));
        }
        Ok(())
    }
}
