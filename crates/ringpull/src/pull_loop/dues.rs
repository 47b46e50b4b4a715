//! The replies that are due on one connection to a proxy.
//!
//! The proxy throws a reply away, without a word, if over 64 KiB of others wait to be written to its
//! connection. So a connection is asked only for replies that fit under that mark together, or for a
//! single one of any size, and a loop opens as many connections as that takes.
//!
//! The sizes are guesses. But the proxy drops nothing unless it has passed the mark, and all those bytes
//! then arrive here. So we can tell which requests may have lost their replies, and need no time-out.

use ringpull_core::unstable::{Millis, NEVER};

/// Netty's high-water mark, less the bytes that it counts for requests of other kinds.
const MARK_BYTES: usize = 62 * 1024;
/// What is asked of one connection. The rest allows for replies that are larger than expected.
const SHARE_BYTES: usize = 54 * 1024;
/// A reply's header, and what Netty counts beside it.
const OVERHEAD_BYTES: usize = 512;
/// What a loop may have due from one broker, with no reply counted as more than a share.
pub(super) const CAPACITY_BYTES: usize = 16 * SHARE_BYTES;
/// The most connections for pulls to one broker. Those of unknown size open fewer, since at the start
/// every queue sends one.
const MAX_CONNECTIONS: usize = 64;
const MAX_CONNECTIONS_FOR_GUESSES: usize = 16;
/// What a parked pull is taken to bring at least.
const LEAST_PARKED_BYTES: usize = 1024;
/// By then the queue has given the request up.
const EXPIRY_MS: Millis = 30_000;

/// What a reply of so many bytes takes of [`CAPACITY_BYTES`].
pub(super) fn load(bytes: usize) -> usize {
    (bytes + OVERHEAD_BYTES).min(SHARE_BYTES)
}

/// What a pull will probably bring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Expected {
    /// Of records. `None` if the queue has not had any.
    pub(super) bytes: Option<usize>,
    /// It waits at the end of its queue.
    pub(super) parks: bool,
}

impl Expected {
    /// How many connections there may be before it must share one that has no room.
    pub(super) fn max_connections(self) -> usize {
        match self.bytes.is_some() || self.parks {
            true => MAX_CONNECTIONS,
            false => MAX_CONNECTIONS_FOR_GUESSES,
        }
    }

    fn size(self) -> usize {
        OVERHEAD_BYTES
            + match self.parks {
                true => self.bytes.unwrap_or(0).max(LEAST_PARKED_BYTES),
                false => self.bytes.unwrap_or(SHARE_BYTES),
            }
    }
}

struct Due {
    opaque: i32,
    bytes: usize,
    parks: bool,
    sent_at: Millis,
    /// How many bytes had come when it was sent.
    position: u64,
    /// It was in flight while the mark may have been passed.
    is_in_doubt: bool,
}

#[derive(Default)]
pub(super) struct Dues {
    /// Oldest first.
    dues: Vec<Due>,
    bytes: usize,
    /// The bytes of all whole replies so far, and the size of the one that is arriving.
    received: u64,
    arriving: usize,
    /// The replies from here on were all asked for before the first of them came, so they may have
    /// waited in the proxy together.
    run_start: u64,
    /// Since when replies are in doubt.
    doubted_at: Option<Millis>,
    used_at: Millis,
}

impl Dues {
    /// Whether the proxy will keep this reply and all that are due. Parked pulls stay among themselves,
    /// or a backlog's replies would keep them in doubt.
    pub(super) fn has_room_for(&self, reply: Expected) -> bool {
        self.dues.first().is_none_or(|first| {
            first.parks == reply.parks && self.bytes + reply.size() <= SHARE_BYTES
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Since when nothing is due.
    pub(super) fn idle_since(&self) -> Option<Millis> {
        self.dues.is_empty().then_some(self.used_at)
    }

    pub(super) fn add(&mut self, opaque: i32, reply: Expected, now: Millis) {
        self.dues.push(Due {
            opaque,
            bytes: reply.size(),
            parks: reply.parks,
            sent_at: now,
            position: self.received,
            is_in_doubt: false,
        });
        (self.bytes, self.used_at) = (self.bytes + reply.size(), now);
    }

    pub(super) fn note_header(&mut self, body_len: usize) {
        self.arriving = body_len + OVERHEAD_BYTES;
    }

    /// The whole of a reply has come. Returns its size.
    pub(super) fn note_reply(&mut self, opaque: i32, now: Millis) -> usize {
        if let Some(index) = self.dues.iter().position(|it| it.opaque == opaque) {
            self.run_start = self.run_start.max(self.remove(index).position);
            self.used_at = now;
        }
        self.doubted_at.take_if(|_| self.dues.is_empty());
        self.received += self.arriving as u64;
        if self.received - self.run_start > MARK_BYTES as u64 && !self.dues.is_empty() {
            self.dues.iter_mut().for_each(|it| it.is_in_doubt = true);
            self.doubted_at.get_or_insert(now);
        }
        self.arriving
    }

    /// When [`take_dropped`](Self::take_dropped) has something. A reply in doubt is waited for
    /// `patience` more, since most do come.
    pub(super) fn deadline(&self, patience: Millis) -> Millis {
        self.doubted_at.map_or(NEVER, |at| at + patience)
    }

    /// A request whose reply may have been dropped. One that parks stays due, since it may still wake.
    pub(super) fn take_dropped(&mut self, patience: Millis, now: Millis) -> Option<i32> {
        while (self.dues.first()).is_some_and(|it| it.sent_at + EXPIRY_MS <= now) {
            self.remove(0);
        }
        if now < self.deadline(patience) {
            return None;
        }
        let Some(index) = self.dues.iter().position(|it| it.is_in_doubt) else {
            self.doubted_at = None;
            return None;
        };
        let due = &mut self.dues[index];
        due.is_in_doubt = false;
        Some(match due.parks {
            true => due.opaque,
            false => self.remove(index).opaque,
        })
    }

    fn remove(&mut self, index: usize) -> Due {
        let due = self.dues.remove(index);
        self.bytes -= due.bytes;
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(bytes: usize) -> Expected {
        Expected {
            bytes: Some(bytes),
            parks: false,
        }
    }

    fn answer(dues: &mut Dues, opaque: i32, bytes: usize) {
        dues.note_header(bytes);
        dues.note_reply(opaque, 0);
    }

    fn dropped(dues: &mut Dues, now: Millis) -> Vec<i32> {
        std::iter::from_fn(|| dues.take_dropped(100, now)).collect()
    }

    #[test]
    fn a_connection_takes_small_replies_together_and_a_large_one_alone() {
        let mut dues = Dues::default();
        assert!(dues.has_room_for(prompt(1 << 20)));
        (0..4).for_each(|opaque| dues.add(opaque, prompt(10_000), 0));
        assert!(dues.has_room_for(prompt(10_000)) && !dues.has_room_for(prompt(20_000)));
        assert!(!dues.has_room_for(Expected {
            parks: true,
            ..prompt(0)
        }));
    }

    #[test]
    fn a_steady_stream_under_the_mark_puts_nothing_in_doubt() {
        let mut dues = Dues::default();
        dues.add(-1, prompt(10_000), 0);
        for opaque in 0..100 {
            dues.add(opaque, prompt(10_000), 0);
            answer(&mut dues, opaque, 12_000);
        }
        assert_eq!(dropped(&mut dues, 1000), [0; 0]);
    }

    #[test]
    fn replies_that_pass_the_mark_together_put_the_rest_in_doubt() {
        let mut dues = Dues::default();
        (0..4).for_each(|opaque| dues.add(opaque, prompt(1000), 0));
        answer(&mut dues, 0, 40_000);
        answer(&mut dues, 1, 40_000);
        dues.add(4, prompt(1000), 0);
        assert_eq!(dropped(&mut dues, 99), [0; 0]);
        assert_eq!(dropped(&mut dues, 100), [2, 3]);
        assert_eq!((dues.deadline(100), dues.bytes()), (NEVER, 1512));
    }
}
