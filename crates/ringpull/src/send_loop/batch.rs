//! The messages of one request.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use ringpull_core::unstable::Millis;
use ringpull_core::unstable::send::{Form, Parcel, Payload, Shape, Target};
use ringpull_core::wire::{BatchEntries, BatchEntry};

use super::intake::Intake;
use super::outcome::Ending;
use super::page::Page;
use super::tray::{Class, Letter, Wish, charge};

/// A batch takes messages for no longer than this, since they share its time of birth and its time-out.
const OPEN_MS: Millis = 100;

pub(super) struct Batch {
    class: Class,
    entries: Vec<u8>,
    messages: u32,
    /// Where their outcomes go, in their order.
    slots: Vec<(Arc<Page>, Range<usize>)>,
    /// Each one's hash, if they have sharding keys.
    key_hashes: Vec<i32>,
    age: Age,
}

/// When a batch got its first message.
#[derive(Clone, Copy)]
pub(super) struct Age {
    pub(super) opened_at: Millis,
    born_ms: i64,
}

impl Age {
    pub(super) fn new(now: Millis) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            opened_at: now,
            born_ms: since_epoch.as_millis() as i64,
        }
    }
}

impl Batch {
    pub(super) fn new(class: Class, age: Age) -> Self {
        Self {
            class,
            entries: Vec::new(),
            messages: 0,
            slots: Vec::new(),
            key_hashes: Vec::new(),
            age,
        }
    }

    pub(super) fn class(&self) -> Class {
        self.class
    }

    pub(super) fn age(&self) -> Age {
        self.age
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn reserve(&mut self, bytes: usize) {
        self.entries.reserve_exact(bytes);
    }

    pub(super) fn add_doubt(&mut self, may_be_stored: bool) {
        self.class.may_be_stored |= may_be_stored;
    }

    pub(super) fn fits(&self, shape: Shape) -> bool {
        shape.fits(self.class.handling, self.messages, self.entries.len())
    }

    /// Whether a further message of so many bytes would fit.
    #[inline]
    pub(super) fn has_room(&self, shape: Shape, bytes: usize) -> bool {
        let bytes = self.entries.len() + bytes;
        shape.fits(self.class.handling, self.messages + 1, bytes)
    }

    #[inline]
    pub(super) fn takes(&self, letter: &Letter<'_>, shape: Shape, age: Age) -> bool {
        self.class == letter.class
            && age.opened_at.abs_diff(self.age.opened_at) < OPEN_MS
            && self.has_room(shape, letter.entry.len())
    }

    #[inline]
    pub(super) fn push(&mut self, letter: &Letter<'_>) {
        let slot = usize::from(letter.slot);
        self.entries.extend_from_slice(letter.entry);
        self.messages += 1;
        match self.slots.last_mut() {
            Some((page, slots)) if slots.end == slot && Arc::ptr_eq(page, letter.page) => {
                slots.end += 1;
            }
            _ => self.slots.push((letter.page.clone(), slot..slot + 1)),
        }
        if let Wish::Key(hash) = letter.wish {
            self.key_hashes.push(*hash);
        }
    }

    /// Takes it apart. Its messages come with their sharding keys, and else with no wish.
    pub(super) fn for_each(self, mut take: impl FnMut(&Letter<'_>)) {
        let slots = (self.slots.iter()).flat_map(|(page, it)| it.clone().map(move |at| (page, at)));
        let (mut rest, mut hashes) = (&self.entries[..], self.key_hashes.iter());
        for (parsed, (page, slot)) in BatchEntries::new(rest).flatten().zip(slots) {
            let entry;
            (entry, rest) = rest.split_at(parsed.size());
            take(&Letter {
                entry,
                class: self.class,
                wish: &hashes.next().map_or(Wish::Any, |&hash| Wish::Key(hash)),
                page,
                slot: slot as u8,
            });
        }
    }

    pub(super) fn parcel(&self, target: Target) -> Parcel {
        Parcel {
            target,
            handling: self.class.handling,
            messages: self.messages,
            bytes: self.entries.len() as u32,
        }
    }

    pub(super) fn payload(&self, form: Form) -> Payload<'_> {
        let single = (form == Form::Single).then(|| BatchEntry::parse(&self.entries).ok());
        let single = single.flatten();
        let properties = single.and_then(|it| str::from_utf8(it.properties().as_bytes()).ok());
        Payload {
            body: single.map_or(&self.entries, |entry| entry.body()),
            properties: properties.unwrap_or_default(),
            born_ms: self.age.born_ms,
            sys_flag: self.class.sys_flag,
        }
    }

    /// Frees its memory, and tells its senders.
    pub(super) fn end(self, intake: &Intake, ending: &Ending) {
        let charge = charge(self.messages as usize, self.entries.len());
        drop(self.entries);
        intake.settle(self.messages, charge, ending);
        let mut index = 0;
        for (page, slots) in self.slots {
            page.end(slots.clone(), index, ending);
            index += slots.len() as u32;
        }
    }
}
