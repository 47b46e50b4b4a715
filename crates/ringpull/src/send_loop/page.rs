//! Where the outcomes of messages wait for their senders. Messages that were accepted one after
//! another share a page, so that none needs an allocation of its own.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_lite::future::block_on;
use ringpull_core::unstable::send::MessageId;

use super::outcome::{Ending, FlushError, Receipt, SendError, text_of};
use crate::base::sync::lock;
use crate::base::wake::{Alarm, Sleeper};

pub(super) const PAGE_SLOTS: usize = 256;

/// The failures that no [`PendingReceipt`] has given to anyone. The next flush reports them.
#[derive(Default)]
pub(super) struct Unheard {
    failures: Option<FlushError>,
    /// A shutdown has begun. It reports every failure, whoever else hears of it.
    takes_all: bool,
}

impl Unheard {
    pub(super) fn take(&mut self) -> Result<(), FlushError> {
        self.failures.take().map_or(Ok(()), Err)
    }

    pub(super) fn take_all_from_now(&mut self) {
        self.takes_all = true;
    }

    fn add(&mut self, messages: usize, error: &SendError) {
        if messages > 0 {
            let first = || FlushError {
                messages: 0,
                first: error.clone(),
            };
            self.failures.get_or_insert_with(first).messages += messages as u64;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Waiting,
    /// Its [`PendingReceipt`] was dropped.
    Forgotten,
    /// With its place in `ends`.
    Ended(u8),
}

/// How some adjacent slots have ended.
struct End {
    ending: Ending,
    first_slot: usize,
    /// The place of that slot's message in its request.
    first_index: u32,
    /// It is a failure that [`Unheard`] has counted in full.
    is_reported: bool,
}

struct Slots {
    slots: [Slot; PAGE_SLOTS],
    ends: Vec<End>,
    /// Who waits, and for which slot.
    alarms: Vec<(usize, Alarm)>,
}

/// The engine ends slots, and senders read them.
pub(super) struct Page {
    first_id: MessageId,
    /// Locked after `slots`, if both are.
    unheard: Arc<Mutex<Unheard>>,
    slots: Mutex<Slots>,
}

impl Page {
    pub(super) fn new(first_id: MessageId, unheard: Arc<Mutex<Unheard>>) -> Arc<Self> {
        let slots = Mutex::new(Slots {
            slots: [Slot::Waiting; PAGE_SLOTS],
            ends: Vec::new(),
            alarms: Vec::new(),
        });
        Arc::new(Self {
            first_id,
            unheard,
            slots,
        })
    }

    pub(super) fn id_of(&self, slot: usize) -> MessageId {
        MessageId(self.first_id.0, self.first_id.1 + slot as u32)
    }

    /// Ends slots whose messages lay side by side in a request, from `first_index` on.
    pub(super) fn end(&self, range: Range<usize>, first_index: u32, ending: &Ending) {
        let mut state = lock(&self.slots);
        let (place, mut is_reported) = (state.ends.len() as u8, false);
        let slots = &mut state.slots[range.clone()];
        if let Err(error) = ending {
            let mut unheard = lock(&self.unheard);
            is_reported = unheard.takes_all;
            let is_unheard = |slot: &&Slot| is_reported || **slot == Slot::Forgotten;
            unheard.add(slots.iter().filter(is_unheard).count(), error);
        }
        slots.fill(Slot::Ended(place));
        state.ends.push(End {
            ending: ending.clone(),
            first_slot: range.start,
            first_index,
            is_reported,
        });
        let due = Vec::from_iter((state.alarms).extract_if(.., |(slot, _)| range.contains(slot)));
        drop(state);
        due.iter().for_each(|(_, alarm)| alarm.ring());
    }

    /// The last of the first `len` slots that has not ended.
    pub(super) fn last_open(&self, len: usize) -> Option<usize> {
        let slots = &lock(&self.slots).slots[..len];
        (slots.iter()).rposition(|slot| !matches!(slot, Slot::Ended(_)))
    }

    /// Waits until each of the first `len` slots has ended.
    pub(super) async fn ended(&self, len: usize) {
        while let Some(slot) = self.last_open(len) {
            let mut sleeper = None;
            let _ = std::future::poll_fn(|context| self.poll(slot, &mut sleeper, context)).await;
        }
    }

    /// `sleeper` is the caller's for this slot alone. It is made only if there is a wait.
    fn poll(
        &self,
        slot: usize,
        sleeper: &mut Option<Sleeper>,
        context: &Context<'_>,
    ) -> Poll<Result<Receipt, SendError>> {
        if let Some(outcome) = self.outcome(&lock(&self.slots), slot) {
            return Poll::Ready(outcome);
        }
        let is_first_wait = sleeper.is_none();
        let sleeper = sleeper.get_or_insert_default();
        sleeper.register(context);
        let mut state = lock(&self.slots);
        if let Some(outcome) = self.outcome(&state, slot) {
            return Poll::Ready(outcome);
        }
        if is_first_wait {
            // Flushes that are begun and dropped would otherwise pile their alarms up.
            if state.alarms.len() == state.alarms.capacity() {
                state.alarms.retain(|(_, alarm)| alarm.has_sleeper());
            }
            state.alarms.push((slot, sleeper.alarm()));
        }
        Poll::Pending
    }

    fn outcome(&self, state: &Slots, slot: usize) -> Option<Result<Receipt, SendError>> {
        let Slot::Ended(place) = state.slots[slot] else {
            return None;
        };
        let end = &state.ends[usize::from(place)];
        let index = end.first_index + (slot - end.first_slot) as u32;
        let receipt = |stored| Receipt::new(self.id_of(slot), stored, index);
        Some(end.ending.clone().map(receipt))
    }

    fn forget(&self, slot: usize) {
        let mut state = lock(&self.slots);
        let Slot::Ended(place) = state.slots[slot] else {
            state.slots[slot] = Slot::Forgotten;
            return;
        };
        let end = &state.ends[usize::from(place)];
        if let (Err(error), false) = (&end.ending, end.is_reported) {
            lock(&self.unheard).add(1, error);
        }
    }
}

/// A message that the producer has accepted. Await it on any runtime, or [`wait`](Self::wait).
///
/// Dropping it does not take the message back. If that then fails, the next
/// [`flush`](crate::Producer::flush) or [`shutdown`](crate::Producer::shutdown) says so.
pub struct PendingReceipt {
    page: Arc<Page>,
    slot: u8,
    /// Its outcome has been given out.
    is_heard: bool,
    sleeper: Option<Sleeper>,
}

impl PendingReceipt {
    pub(super) fn new(page: Arc<Page>, slot: u8) -> Self {
        Self {
            page,
            slot,
            is_heard: false,
            sleeper: None,
        }
    }

    /// The message's id. If it fails and [may be stored](SendError::may_be_stored), this finds it.
    pub fn id(&self) -> String {
        text_of(self.page.id_of(self.slot.into()))
    }

    /// Whether waiting would return at once.
    pub fn is_ready(&self) -> bool {
        let slot = lock(&self.page.slots).slots[usize::from(self.slot)];
        matches!(slot, Slot::Ended(_))
    }

    /// Blocks until the message has ended.
    pub fn wait(mut self) -> Result<Receipt, SendError> {
        let outcome = self.page.outcome(&lock(&self.page.slots), self.slot.into());
        self.is_heard = outcome.is_some();
        outcome.unwrap_or_else(|| block_on(self))
    }
}

impl Future for PendingReceipt {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = &mut *self;
        let polled = this.page.poll(this.slot.into(), &mut this.sleeper, context);
        this.is_heard = polled.is_ready();
        polled
    }
}

impl Drop for PendingReceipt {
    fn drop(&mut self) {
        if !self.is_heard {
            self.page.forget(self.slot.into());
        }
    }
}

impl fmt::Debug for PendingReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingReceipt")
            .field("id", &self.id())
            .field("is_ready", &self.is_ready())
            .finish()
    }
}
