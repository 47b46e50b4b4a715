//! The copy of a failed message that the client itself sends to the retry or dead-letter topic.

use super::properties::{NAME_END, VALUE_END};
use super::target::decimal;
use super::{Digits, Error, FrameWriter, Properties, Record, property, sys_flag};
use crate::name::{DLQ_PREFIX, RETRY_PREFIX};
use crate::storage::List;

/// Properties that steered the original through the broker, and would misdirect its copy. One text takes
/// less flash than a list.
const STALE: &[u8] = b"TRAN_MSG DELAY REAL_TOPIC REAL_QID RECONSUME_TIME MAX_RECONSUME_TIMES \
    INNER_NUM INNER_BASE INNER_MULTI_DISPATCH INNER_MULTI_QUEUE_OFFSET \
    TIMER_DELIVER_MS TIMER_DELAY_MS TIMER_DELAY_SEC TIMER_DELAY_LEVEL TIMER_DEL_UNIQKEY \
    TIMER_DEQUEUE_MS TIMER_ENQUEUE_MS TIMER_OUT_MS TIMER_ROLL_TIMES __CRC32#";

/// A broker stores 32,767 bytes of properties, its own included. A reduced copy takes any property
/// up to the first of these totals, and short ones, which the ids and tags are, up to the second.
const REDUCED_BYTES: usize = 16 * 1024;
const REDUCED_SHORT_BYTES: usize = 28 * 1024;
const SHORT_BYTES: usize = 256;

/// A message as its consumer holds it: a whole record, or one entry of a batch.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Content<'a> {
    pub record: Record<'a>,
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
    /// Describes `body`. Only the bits of compression are sent.
    pub sys_flag: i32,
}

/// How much of a message its copy has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// All of it.
    Whole,
    /// The body, and the properties that fit. [`property::ORIGIN`] says where the original lies.
    Reduced,
    /// Like `Reduced`, with that same text in place of the body.
    Notice,
}

/// Where a message lies.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Origin<'a> {
    pub topic: &'a str,
    pub broker: &'a str,
    pub queue_id: u32,
    pub offset: u64,
    /// Whether its record's offset id names it. Not so in a batch, or on a compacted topic.
    pub has_offset_id: bool,
}

impl Origin<'_> {
    fn write(&self, put: &mut dyn FnMut(&[u8])) {
        put(self.topic.as_bytes());
        put(b" ");
        put(self.broker.as_bytes());
        for number in &[self.queue_id.into(), self.offset.cast_signed()] {
            put(b" ");
            put(decimal(&mut Digits::new(), *number));
        }
    }
}

/// A copy of a failed message.
#[derive(Clone, Copy, Debug)]
pub struct RetryCopy<'a> {
    /// The consumer group.
    pub group: &'a str,
    /// The queue of the group's retry topic to send to. `None` sends to its dead-letter topic.
    pub retry_queue: Option<u32>,
    /// Where the original lies.
    pub origin: Origin<'a>,
    /// `None` if the consumer never held the message. The copy is then a notice.
    pub content: Option<Content<'a>>,
    /// How much of the content is sent.
    pub extent: Extent,
    /// The count that the copy will have: one more than the message's.
    pub reconsume_times: i32,
    /// The delay level, from 1. `None` makes the copy a dead letter.
    pub delay_level: Option<i32>,
}

impl<'a> RetryCopy<'a> {
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn write_fields(&self, frame: &mut FrameWriter<'_, impl List<u8>>) {
        let value_at = frame.begin_field("i");
        self.write_properties(&mut |piece| frame.value(piece));
        frame.end_field(value_at);

        let value_at = frame.begin_field("b");
        let prefix = self.retry_queue.map_or(DLQ_PREFIX, |_| RETRY_PREFIX);
        frame.value(prefix.as_bytes());
        frame.value(self.group.as_bytes());
        frame.end_field(value_at);

        let sys_flag = self.with_body().map_or(0, |content| {
            content.sys_flag & (sys_flag::COMPRESSED | sys_flag::CODEC_MASK)
        });
        let (born_ms, flag) = self
            .content
            .map_or((0, 0), |content| (content.record.born_ms(), content.flag));
        // A broker dead-letters a copy whose count is past the limit. 4.9 and 5.x draw that line one
        // attempt apart, so the limit is either far below the count or far above it.
        let limit = self.delay_level.map_or(0, |_| i32::MAX);
        frame
            .destination(self.group, 1, self.retry_queue.unwrap_or(0))
            .message(sys_flag, born_ms, flag)
            .number("j", self.reconsume_times.into())
            .number("l", limit.into());
    }

    pub(super) fn write_body(&self, out: &mut impl List<u8>) -> Result<(), Error> {
        let mut result = Ok(());
        let mut put = |piece: &[u8]| result = result.and_then(|()| out.try_extend(piece));
        match self.with_body() {
            Some(content) => put(content.body),
            None => self.origin.write(&mut put),
        }
        Ok(result?)
    }

    /// The content, if its body is sent. A 5.x broker stores no empty body.
    fn with_body(&self) -> Option<&Content<'a>> {
        self.content.as_ref().filter(|content| match self.extent {
            Extent::Whole => true,
            Extent::Reduced => !content.body.is_empty(),
            Extent::Notice => false,
        })
    }

    fn write_properties(&self, out: &mut dyn FnMut(&[u8])) {
        let is_whole = self.extent == Extent::Whole;
        if !is_whole {
            out(property::ORIGIN.as_bytes());
            out(&[NAME_END]);
            self.origin.write(out);
            out(&[VALUE_END]);
        }
        let mut total = 0;
        let mut put = |name: &[u8], value: &[u8]| {
            let len = name.len() + value.len() + 2;
            let limit = if len <= SHORT_BYTES {
                REDUCED_SHORT_BYTES
            } else {
                REDUCED_BYTES
            };
            if is_whole || total + len <= limit {
                total += len;
                [name, &[NAME_END], value, &[VALUE_END]]
                    .into_iter()
                    .for_each(&mut *out);
            }
        };
        let mut add = |name: &str, value: &[u8]| put(name.as_bytes(), value);
        let properties = self.content.map(|it| it.properties).unwrap_or_default();
        if properties.get(property::RETRY_TOPIC).is_none() {
            add(property::RETRY_TOPIC, self.origin.topic.as_bytes());
        }
        if let Some(content) = &self.content
            && properties.get(property::ORIGIN_MESSAGE_ID).is_none()
        {
            // A send-back records the offset id, by which a broker finds the original. Where that id
            // names some other record, the producer's id is the better one.
            let unique = properties
                .get(property::UNIQ_KEY)
                .filter(|_| !self.origin.has_offset_id);
            let offset_id = content.record.offset_id().digits();
            add(property::ORIGIN_MESSAGE_ID, unique.unwrap_or(&offset_id));
        }
        if let Some(level) = self.delay_level {
            let mut digits = Digits::new();
            add(property::DELAY, decimal(&mut digits, level.into()));
        }
        for (name, value) in properties {
            if !STALE.split(|&byte| byte == b' ').any(|stale| stale == name) {
                put(name, value);
            }
        }
    }
}
