//! Spreads out the routine checks of a topic's quiet queues on one broker.
//!
//! Each check fetches a record, so with hundreds of quiet queues they would rival the pulls in number.
//! A topic is made again as a whole, though. So a few checks a second are enough, if the queue that
//! finds itself replaced has the others checked at once.

use std::collections::HashMap;

use ringpull_core::unstable::{Millis, QueueKey};

const SPACING_MS: Millis = 250;
/// Up to 16 queues of small records, each checked every 4 s, never wait.
const BURST_MS: Millis = 16 * SPACING_MS;
/// On a thin link they are spaced to take one part in this many of it.
const LINK_PARTS: usize = 40;

#[derive(Default)]
pub(super) struct Checks {
    /// By topic and broker: when the checks booked so far would end at an even pace.
    booked_until: HashMap<(u16, u16), Millis>,
    /// By slot: the time that a queue waits for.
    bookings: Vec<Option<Millis>>,
    /// A queue that was replaced, for each topic whose other queues are to be checked now.
    alarms: Vec<QueueKey>,
}

impl Checks {
    /// When a queue may check, whose records have this size and whose link this rate. It gets the
    /// same answer until that time has come.
    pub(super) fn book(
        &mut self,
        key: QueueKey,
        slot: u16,
        (record, rate): (usize, Option<usize>),
        now: Millis,
    ) -> Millis {
        let slot = usize::from(slot);
        self.bookings
            .resize(self.bookings.len().max(slot + 1), None);
        let time = *self.bookings[slot].get_or_insert_with(|| {
            let until = self
                .booked_until
                .entry((key.topic, key.broker))
                .or_default();
            let begins = (*until).max(now);
            let thin = rate.and_then(|rate| (record * LINK_PARTS * 1000).checked_div(rate));
            *until = begins + SPACING_MS.max(thin.unwrap_or(0) as Millis);
            (begins + SPACING_MS).saturating_sub(BURST_MS)
        });
        self.bookings[slot].take_if(|_| time <= now);
        time
    }

    pub(super) fn note_replaced(&mut self, key: QueueKey, now: Millis) {
        if let Some(until) = self.booked_until.get_mut(&(key.topic, key.broker))
            && *until > now + BURST_MS
        {
            // The others will find the same, and must not raise the alarm again.
            *until = now;
            self.alarms.push(key);
        }
    }

    pub(super) fn take_alarm(&mut self) -> Option<QueueKey> {
        self.alarms.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_beyond_a_burst_wait_their_turn_and_only_then_is_there_an_alarm() {
        let (mut checks, key, now) = (Checks::default(), QueueKey::default(), 10_000);
        assert!((0..16).all(|slot| checks.book(key, slot, (100, None), now) <= now));
        checks.note_replaced(key, now);
        assert_eq!(checks.take_alarm(), None);
        let later = [16, 17, 16].map(|slot| checks.book(key, slot, (100, None), now) - now);
        assert_eq!(later, [250, 500, 250]);
        (0..2).for_each(|_| checks.note_replaced(key, now));
        assert_eq!(
            (checks.take_alarm(), checks.take_alarm()),
            (Some(key), None)
        );
    }
}
