//! The copies of failed messages that are on their way to one broker.
//!
//! A copy's time-out allows for its own size on a slow link, but not for others ahead of it. So no
//! more go while many bytes are unanswered.

use ringpull_core::unstable::Millis;

/// Two seconds at the slowest rate that a copy's time-out allows for.
const MOST_BYTES: usize = 64 * 1024;
const SLOWEST_BYTES_PER_MS: usize = 32;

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
}

impl Uploads {
    pub(super) fn is_full(&mut self, now: Millis) -> bool {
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
    fn a_large_copy_holds_others_back_until_it_is_answered_or_given_up() {
        let mut uploads = Uploads::default();
        uploads.add(1, 320_000, 3000);
        assert!(uploads.is_full(12_999) && !uploads.is_full(13_000));
        uploads.add(2, 320_000, 16_000);
        uploads.note_reply(2);
        assert!(!uploads.is_full(13_000));
    }
}
