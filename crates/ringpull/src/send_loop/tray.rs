//! The messages that were accepted since the engine last looked, in their order. The engine swaps a
//! full tray for an empty one, so neither side allocates for a message.

use std::sync::Arc;

use ringpull_core::unstable::send::{Flaw, Handling, encode_entry};

use super::draft::Draft;
use super::page::Page;
use crate::base::prefetch::prefetch_behind;
use crate::base::queue::MessageQueue;

/// A tray that a burst has grown shrinks back to this.
const KEPT_BYTES: usize = 2 << 20;
const KEPT_MESSAGES: usize = 8 * 1024;
const PREFETCHED_BYTES: usize = 2048;
/// What a message is charged beyond its entry, for its share of the bookkeeping.
const OVERHEAD_BYTES: usize = 128;

/// What so many messages, whose entries have so many bytes, take of the memory budget.
pub(super) fn charge(messages: usize, bytes: usize) -> usize {
    bytes + messages * OVERHEAD_BYTES
}

/// The queue that a message asks for.
pub(super) enum Wish {
    Any,
    /// With Java's hash of the sharding key.
    Key(i32),
    Queue(MessageQueue),
}

/// What messages must have in common to share a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    pub(super) handling: Handling,
    pub(super) sys_flag: i32,
    /// An attempt in an earlier batch got no clear answer.
    pub(super) may_be_stored: bool,
}

/// One message, on its way into a batch.
#[derive(Clone, Copy)]
pub(super) struct Letter<'a> {
    pub(super) entry: &'a [u8],
    pub(super) class: Class,
    pub(super) wish: &'a Wish,
    /// Where its outcome goes.
    pub(super) page: &'a Arc<Page>,
    pub(super) slot: u8,
}

struct Item {
    len: u32,
    class: Class,
    wish: Wish,
    /// Its place in `pages`.
    page: u32,
    slot: u8,
}

#[derive(Default)]
pub(super) struct Tray {
    entries: Vec<u8>,
    items: Vec<Item>,
    pages: Vec<Arc<Page>>,
    /// The topic of each stretch of items, with its namespace, and how many they are.
    topics: Vec<(Arc<str>, usize)>,
}

impl Tray {
    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.len()
    }

    /// Copies a message in, and returns its charge. After an error the tray is as it was.
    #[inline]
    pub(super) fn add<'a>(
        &mut self,
        topic: &Arc<str>,
        draft: &'a Draft<'_>,
        (page, slot): (&Arc<Page>, u8),
    ) -> Result<usize, Flaw<'a>> {
        let (label, before) = (draft.label, self.entries.len());
        let id = page.id_of(slot.into());
        let handling = encode_entry(&mut self.entries, id, &draft.body, label.properties())?;
        match self.topics.last_mut() {
            Some((last, count)) if Arc::ptr_eq(last, topic) => *count += 1,
            _ => self.topics.push((topic.clone(), 1)),
        }
        if self.pages.last().is_none_or(|it| !Arc::ptr_eq(it, page)) {
            self.pages.push(page.clone());
        }
        let len = self.entries.len() - before;
        self.items.push(Item {
            len: len as u32,
            class: Class {
                handling,
                sys_flag: draft.sys_flag,
                may_be_stored: false,
            },
            wish: match label.queue() {
                Some(queue) => Wish::Queue(queue.clone()),
                None => label.key_hash().map_or(Wish::Any, Wish::Key),
            },
            page: self.pages.len() as u32 - 1,
            slot,
        });
        // The engine's core has read this memory last. Unlocking waits for our writes to it, so the
        // next message should find it here.
        prefetch_behind(&self.entries, (2 * len).min(PREFETCHED_BYTES));
        prefetch_behind(&self.items, 4);
        Ok(charge(1, len))
    }

    /// Gives `take` each stretch of messages for one topic, and leaves the tray empty.
    pub(super) fn drain(&mut self, mut take: impl FnMut(&Arc<str>, Letters<'_>)) {
        let (mut entries, mut items) = (&self.entries[..], &self.items[..]);
        for (topic, count) in &self.topics {
            let (stretch, own);
            (stretch, items) = items.split_at(*count);
            (own, entries) = entries.split_at(stretch.iter().map(|it| it.len as usize).sum());
            let letters = Letters {
                entries: own,
                items: stretch.iter(),
                pages: &self.pages,
            };
            take(topic, letters);
        }
        self.entries.clear();
        self.entries.shrink_to(KEPT_BYTES);
        self.items.clear();
        self.items.shrink_to(KEPT_MESSAGES);
        self.pages.clear();
        self.topics.clear();
        self.topics.shrink_to(KEPT_MESSAGES);
    }
}

pub(super) struct Letters<'a> {
    entries: &'a [u8],
    items: std::slice::Iter<'a, Item>,
    pages: &'a [Arc<Page>],
}

impl<'a> Iterator for Letters<'a> {
    type Item = Letter<'a>;

    #[inline]
    fn next(&mut self) -> Option<Letter<'a>> {
        let (item, entry) = (self.items.next()?, self.entries);
        self.entries = &entry[item.len as usize..];
        Some(Letter {
            entry: &entry[..item.len as usize],
            class: item.class,
            wish: &item.wish,
            page: &self.pages[item.page as usize],
            slot: item.slot,
        })
    }
}
