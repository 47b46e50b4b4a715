//! Keeps a paused queue's messages from starting, from the moment that any thread says so.
//!
//! Every claim reads its queue's [`Brake`] first. That is the one flag that a message costs: a
//! consumer that stops applies every brake too. A shared job that finds the brake applied leaves its
//! reply on the brake's shelf, from which the loop offers it again after the pause.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};

use crossbeam_utils::CachePadded;

use super::signal::Flag;
use crate::base::sync::lock;

const OFF: u8 = 0;
const BY_TOPIC: u8 = 1;
const FULL: u8 = 2;

/// Which messages of a queue may not start.
pub(crate) enum Setting<'a> {
    Off,
    /// Those that were first sent to one of these topics. A retry queue mixes all of a group's.
    ByTopic(&'a BTreeSet<String>),
    Full,
}

/// `T` is a shared reply.
pub(crate) struct Brake<T> {
    /// On a cache line of its own, which is written only when a pause begins or ends.
    setting: CachePadded<AtomicU8>,
    topics: Mutex<BTreeSet<String>>,
    /// `None` once the tenure is over: a reply refers to its tenure, so neither would be freed.
    shelf: Mutex<Option<Vec<T>>>,
    /// The setting or the shelf has changed since the loop last looked.
    has_news: Flag,
}

impl<T> Default for Brake<T> {
    fn default() -> Self {
        Self {
            setting: CachePadded::default(),
            topics: Mutex::default(),
            shelf: Mutex::new(Some(Vec::new())),
            has_news: Flag::default(),
        }
    }
}

impl<T> Brake<T> {
    /// Whether any message may be paused.
    #[inline]
    pub(crate) fn is_applied(&self) -> bool {
        self.setting.load(Ordering::Acquire) != OFF
    }

    /// Whether every message is.
    #[inline]
    pub(crate) fn stops_all(&self) -> bool {
        self.setting.load(Ordering::Acquire) == FULL
    }

    /// Whether a message that was first sent to `topic` is paused.
    pub(crate) fn stops(&self, topic: &str) -> bool {
        match self.setting.load(Ordering::Acquire) {
            BY_TOPIC => lock(&self.topics).contains(topic),
            setting => setting == FULL,
        }
    }

    /// Returns whether the loop has to hear of it.
    pub(super) fn set(&self, setting: Setting<'_>) -> bool {
        let new = match setting {
            Setting::Off => OFF,
            Setting::Full => FULL,
            Setting::ByTopic(topics) => {
                lock(&self.topics).clone_from(topics);
                BY_TOPIC
            }
        };
        let is_news = self.setting.swap(new, Ordering::SeqCst) != new || new == BY_TOPIC;
        if is_news {
            self.has_news.raise();
        }
        is_news
    }

    pub(super) fn shelve(&self, reply: T) {
        if let Some(shelf) = &mut *lock(&self.shelf) {
            shelf.push(reply);
        }
        self.has_news.raise();
    }

    /// For the loop: what was shelved since its last call, if anything has changed since then.
    pub(crate) fn take_news(&self) -> Option<Vec<T>> {
        self.has_news.take().then(|| {
            let shelved = lock(&self.shelf).as_mut().map(std::mem::take);
            shelved.unwrap_or_default()
        })
    }

    /// The tenure is over, so nothing stays on the shelf.
    pub(crate) fn discard_shelf(&self) {
        let shelved = lock(&self.shelf).take();
        drop(shelved);
    }
}
