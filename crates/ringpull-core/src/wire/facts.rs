//! Bodies of which a consumer needs only a yes or a no: a lock's, a topic's settings, and a group's
//! time spans. One reader serves them all, so that firmware links one.

use super::Error;
use super::walker::{
    Found::{End, Value},
    Step::*,
    Walker,
};

/// A broker gives the age of a queue's next message as the present less its store time, and takes
/// -1 for that time when the group has no offset. No real message is this old: 20 years.
const EPOCH_DELAY_MS: i64 = 20 * 365 * 24 * 3600 * 1000;

/// How a broker stores a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TopicKind {
    /// One record for each offset.
    #[default]
    Plain,
    /// A record may hold a batch of messages, and the broker's filter sees only the record.
    Batched,
    /// Offsets have holes, and a record's commit log offset names some other message.
    Compacted,
    /// Its queues move between brokers, so offsets have gaps, and a record may be another broker's.
    Static,
    /// The broker would not say.
    Unknown,
}

/// What a body says. A fact that it does not mention stays at its default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// A lock was granted.
    pub is_locked: bool,
    /// The kind of the topic.
    pub kind: TopicKind,
    /// The group has an offset in a queue that was asked about.
    pub has_offset: bool,
    /// It has none in such a queue, or the message at its offset is deleted.
    pub lacks_offset: bool,
}

/// Reads [`Facts`] as a body streams in.
#[derive(Clone, Debug, Default)]
pub struct FactReader {
    walker: Walker,
    facts: Facts,
    /// The one queue whose time span counts. `None` counts all.
    queue_id: Option<u32>,
    /// Of the time span that is being read.
    is_other_queue: bool,
    is_epoch_delay: bool,
}

impl FactReader {
    /// A reader that counts only this queue's time span.
    pub fn about_queue(queue_id: u32) -> Self {
        Self {
            queue_id: Some(queue_id),
            ..Self::default()
        }
    }

    /// Reads from the front of `input`, and leaves a tail that must be presented again with more.
    pub fn feed(&mut self, input: &mut &[u8]) -> Result<(), Error> {
        let facts = &mut self.facts;
        while let Some(found) = self.walker.next(input)? {
            match found {
                ([Locked, _], End) => facts.is_locked = true,
                // The broker ignores filters on a compacted topic, so that it may be batched too
                // makes no difference.
                ([Attributes, _], Value(value)) if value.is("COMPACTION") => {
                    facts.kind = TopicKind::Compacted
                }
                ([Attributes, _], Value(value))
                    if value.is("BatchCQ") && facts.kind == TopicKind::Plain =>
                {
                    facts.kind = TopicKind::Batched
                }
                ([Spans, _, Delay], Value(delay)) => {
                    self.is_epoch_delay = delay.required_number::<i64>()? > EPOCH_DELAY_MS
                }
                ([Spans, _, _, QueueId], Value(id)) => {
                    let id = id.required_number()?;
                    self.is_other_queue = self.queue_id.is_some_and(|ours| ours != id);
                }
                ([Spans, _], End) => {
                    let is_epoch_delay = core::mem::take(&mut self.is_epoch_delay);
                    facts.lacks_offset |= !self.is_other_queue && is_epoch_delay;
                    facts.has_offset |= !self.is_other_queue && !is_epoch_delay;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The facts, once the body has ended.
    pub fn facts(&self) -> Option<Facts> {
        self.walker.is_complete().then_some(self.facts)
    }
}
