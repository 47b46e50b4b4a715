//! The copies of failed messages that are on their way to one broker.
//!
//! A copy's time-out allows for its own size on a slow link, but not for others ahead of it. So no
//! more go while many bytes are unanswered, and queues then take turns.

use std::collections::{HashSet, VecDeque};

use ringpull_core::unstable::Millis;

/// Two seconds at the slowest rate that a copy's time-out allows for.
const MOST_BYTES: usize = 64 * 1024;
const SLOWEST_BYTES_PER_MS: usize = 32;
/// A queue that is refused asks again every 5 ms. One that has not for this long has lost its place.
const TURN_MS: Millis = 20;

struct Upload {
    opaque: i32,
    bytes: usize,
    /// When its machine will have given it up.
    expires_at: Millis,
}

#[derive(Default)]
pub(super) struct Uploads {
    unanswered: Vec<Upload>,
    bytes: usize,
    /// The slots of the queues that were refused, in order and as a set.
    line: VecDeque<u16>,
    in_line: HashSet<u16>,
    /// When the first of them last asked, or became the first.
    first_asked_at: Millis,
    /// The queue whose turn it last was, and when. A turn is good for all that it has at that time.
    turn: Option<(u16, Millis)>,
}

impl Uploads {
    /// Whether the queue in `slot` may send a copy now. If not, it has a place in line.
    pub(super) fn admit(&mut self, slot: u16, now: Millis) -> bool {
        if now >= self.first_asked_at + TURN_MS && self.line.front() != Some(&slot) {
            self.end_turn(now);
        }
        let is_first = self.line.front().is_none_or(|&first| first == slot);
        if is_first {
            self.first_asked_at = now;
        }
        let is_admitted = !self.is_full(now) && (is_first || self.turn == Some((slot, now)));
        if is_admitted && is_first {
            self.turn = Some((slot, now));
            self.end_turn(now);
        } else if !is_admitted && self.in_line.insert(slot) {
            self.line.push_back(slot);
        }
        is_admitted
    }

    fn end_turn(&mut self, now: Millis) {
        if let Some(first) = self.line.pop_front() {
            self.in_line.remove(&first);
        }
        self.first_asked_at = now;
    }

    fn is_full(&mut self, now: Millis) -> bool {
        if self.bytes >= MOST_BYTES && self.unanswered[0].expires_at <= now {
            self.bytes -= self.unanswered.remove(0).bytes;
        }
        self.bytes >= MOST_BYTES
    }

    /// `deadline` is that of a copy of no size.
    pub(super) fn add(&mut self, opaque: i32, bytes: usize, deadline: Millis) {
        self.bytes += bytes;
        self.unanswered.push(Upload {
            opaque,
            bytes,
            expires_at: deadline + (bytes / SLOWEST_BYTES_PER_MS) as Millis,
        });
    }

    pub(super) fn note_reply(&mut self, opaque: i32) {
        if let Some(place) = self.unanswered.iter().position(|it| it.opaque == opaque) {
            self.bytes -= self.unanswered.remove(place).bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_goes_to_the_queue_that_has_waited_longest_while_it_keeps_asking() {
        let mut uploads = Uploads::default();
        uploads.add(1, MOST_BYTES, 3000);
        assert!(!uploads.admit(7, 0) && !uploads.admit(8, 0) && !uploads.admit(9, 0));
        uploads.note_reply(1);
        assert!(!uploads.admit(9, 1) && uploads.admit(7, 5));
        assert!(!uploads.admit(9, 24) && uploads.admit(9, 25));
    }

    #[test]
    fn a_large_copy_holds_others_back_until_it_is_answered_or_given_up() {
        let mut uploads = Uploads::default();
        uploads.add(1, 320_000, 3000);
        assert!(uploads.is_full(12_999) && !uploads.is_full(13_000));
        uploads.add(2, 320_000, 16_000);
        uploads.note_reply(2);
        assert!(!uploads.is_full(13_000));
    }
}
