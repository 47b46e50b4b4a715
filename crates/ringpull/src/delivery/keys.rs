//! Order by key: a chain of unfinished messages for each key, and how far others may run ahead of it.
//!
//! A drain must finish every message below one that has started. So messages join their chains in
//! order, and only while those that wait there could be worked off within a *horizon*, a quarter of
//! the drain's time. A key that fails, or whose handler outlasts the horizon, is *excused*: no drain
//! would finish it, so its messages do not count and the other keys go on.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ringpull_core::unstable::Millis;

use crate::handoff::message::Message;

pub(crate) type KeyFunction = Arc<dyn for<'a> Fn(&Message<'a>) -> Option<&'a [u8]> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct KeySettings {
    pub(crate) key_of: KeyFunction,
    pub(crate) workers: usize,
    pub(crate) drain_timeout_ms: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Joined {
    /// No unfinished message has its key, so it may run.
    First,
    Behind,
    /// Too many wait already. Neither it nor a later message joins for now.
    Refused,
}

struct Chain {
    first: u64,
    last: u64,
    /// The messages behind the first: those that count towards the limits, and those that do not.
    counted: usize,
    excused: usize,
    is_excused: bool,
    /// When the first became runnable.
    runnable_at: Millis,
    /// When a sweep first found the first with a handler.
    seen_started_at: Option<Millis>,
}

impl Chain {
    /// Returns how many messages count no longer.
    fn excuse(&mut self) -> usize {
        self.is_excused = true;
        self.excused += self.counted;
        std::mem::take(&mut self.counted)
    }
}

/// How the messages with a key went during one horizon.
#[derive(Clone, Copy, Default)]
struct Pace {
    finished: usize,
    /// From being runnable to being finished.
    longest_ms: Millis,
}

/// Keys are known by their hash. Two that collide only wait for each other.
pub(crate) struct KeyChains {
    settings: KeySettings,
    chains: HashMap<u64, Chain>,
    /// For each unfinished message that has a key: that key, and the message that waits for it.
    links: HashMap<u64, (u64, Option<u64>)>,
    /// The messages below this sequence number have joined.
    frontier: u64,
    /// The key of the next one, if that was refused.
    refused_key: Option<u64>,
    /// The sum over the chains.
    counted: usize,
    now: Millis,
    /// The present horizon, which began at `paced_since`, and the one before it.
    paces: [Pace; 2],
    paced_since: Millis,
}

impl KeyChains {
    pub(super) fn new(settings: KeySettings) -> Self {
        Self {
            settings,
            chains: HashMap::new(),
            links: HashMap::new(),
            frontier: 0,
            refused_key: None,
            counted: 0,
            now: 0,
            paces: Default::default(),
            paced_since: 0,
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.settings.clone());
    }

    pub(super) fn frontier(&self) -> u64 {
        self.frontier
    }

    pub(super) fn set_time(&mut self, now: Millis) {
        self.now = now;
        let horizons = (now - self.paced_since) / self.horizon_ms();
        if horizons > 0 {
            let latest = std::mem::take(&mut self.paces)[0];
            self.paces[1] = if horizons == 1 {
                latest
            } else {
                Pace::default()
            };
            self.paced_since = now;
        }
    }

    /// Offers the queue's next message to its chain.
    pub(super) fn join(&mut self, sequence: u64, message: &Message<'_>) -> Joined {
        let Some(key) = self.refused_key.take().or_else(|| self.key_of(message)) else {
            self.frontier = sequence + 1;
            return Joined::First;
        };
        let (most_in_chain, most_in_all) = self.limits();
        let joined = match self.chains.get_mut(&key) {
            None => {
                let chain = Chain {
                    first: sequence,
                    last: sequence,
                    counted: 0,
                    excused: 0,
                    is_excused: false,
                    runnable_at: self.now,
                    seen_started_at: None,
                };
                self.chains.insert(key, chain);
                Joined::First
            }
            Some(chain) => {
                if chain.is_excused {
                    chain.excused += 1;
                } else if chain.counted < most_in_chain && self.counted < most_in_all {
                    chain.counted += 1;
                    self.counted += 1;
                } else {
                    self.refused_key = Some(key);
                    return Joined::Refused;
                }
                let before = std::mem::replace(&mut chain.last, sequence);
                self.links.insert(before, (key, Some(sequence)));
                Joined::Behind
            }
        };
        self.links.insert(sequence, (key, None));
        self.frontier = sequence + 1;
        joined
    }

    /// Forgets a finished message, and returns the one with its key that has waited for it.
    pub(super) fn finish(&mut self, sequence: u64) -> Option<u64> {
        let (key, next) = self.links.remove(&sequence)?;
        let horizon_ms = self.horizon_ms();
        let chain = self.chains.get_mut(&key)?;
        let took = self.now - std::mem::replace(&mut chain.runnable_at, self.now);
        if chain.is_excused {
            chain.is_excused = took >= horizon_ms;
        } else {
            let pace = &mut self.paces[0];
            pace.finished += 1;
            pace.longest_ms = pace.longest_ms.max(took);
        }
        let Some(next) = next else {
            self.chains.remove(&key);
            return None;
        };
        (chain.first, chain.seen_started_at) = (next, None);
        // A key that has recovered makes room for new messages at half its pace. So it catches up
        // without stopping the other keys.
        let is_catching_up = chain.excused > 0 && self.paces[0].finished.is_multiple_of(2);
        if chain.counted == 0 || is_catching_up {
            chain.excused -= 1;
        } else {
            chain.counted -= 1;
            self.counted -= 1;
        }
        Some(next)
    }

    /// This message has failed.
    pub(super) fn excuse(&mut self, sequence: u64) {
        let key = self.links.get(&sequence).map(|&(key, _)| key);
        let chain = key.and_then(|key| self.chains.get_mut(&key));
        self.counted -= chain.map_or(0, Chain::excuse);
    }

    /// Forgets the messages from `sequence` on, none of which has started. They will come again.
    pub(super) fn drop_from(&mut self, sequence: u64) {
        let whole = self.chains.extract_if(|_, chain| chain.first >= sequence);
        self.counted -= whole.map(|(_, chain)| chain.counted).sum::<usize>();
        for (&key, chain) in self.chains.iter_mut().filter(|it| it.1.last >= sequence) {
            let next_of = |at: &u64| self.links.get(at)?.1.filter(|&next| next < sequence);
            let kept = std::iter::successors(Some(chain.first), next_of).enumerate();
            let (waiting, last) = kept.last().unwrap_or((0, chain.first));
            self.links.insert(last, (key, None));
            self.counted -= chain.counted.saturating_sub(waiting);
            chain.counted = chain.counted.min(waiting);
            (chain.excused, chain.last) = (waiting - chain.counted, last);
        }
        self.links.retain(|&it, _| it < sequence);
        (self.frontier, self.refused_key) = (self.frontier.min(sequence), None);
    }

    /// While a message is refused, each sweep calls this to excuse the keys whose handlers have
    /// outlasted the horizon. Time that a message waits for a worker does not count.
    pub(super) fn excuse_slow(&mut self, has_started: impl Fn(u64) -> bool) {
        if self.refused_key.is_none() {
            return;
        }
        let horizon_ms = self.horizon_ms();
        for chain in self.chains.values_mut().filter(|chain| chain.counted > 0) {
            if has_started(chain.first)
                && self.now >= *chain.seen_started_at.get_or_insert(self.now) + horizon_ms
            {
                self.counted -= chain.excuse();
            }
        }
    }

    fn horizon_ms(&self) -> Millis {
        (self.settings.drain_timeout_ms / 4).max(1)
    }

    /// How many messages may wait behind one key, and behind all.
    fn limits(&self) -> (usize, usize) {
        let [present, past] = self.paces;
        let finished = present.finished.max(past.finished);
        let steps = match finished {
            0 => 1,
            _ => self.horizon_ms() / present.longest_ms.max(past.longest_ms).max(1),
        };
        (
            (steps as usize).max(1),
            finished.max(self.settings.workers).max(1),
        )
    }

    fn key_of(&self, message: &Message<'_>) -> Option<u64> {
        let key = catch_unwind(AssertUnwindSafe(|| (self.settings.key_of)(message)));
        let key = key.unwrap_or_else(|_| {
            tracing::error!(queue = %message.queue(), offset = message.queue_offset(), "the key function panicked");
            Some(&[])
        });
        let mut hasher = DefaultHasher::new();
        hasher.write(key?);
        Some(hasher.finish())
    }
}
