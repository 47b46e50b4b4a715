//! What is known of the replies on one connection for pulls: how many bytes it carries, and whether a
//! reply that is late may still be behind others.

use std::collections::VecDeque;

use ringpull_core::unstable::Millis;

/// Two replies of a broker's usual limit.
const FIRST_WINDOW_BYTES: usize = 512 * 1024;
const LEAST_WINDOW_BYTES: usize = 64 * 1024;
/// The window grows to at most this many times what was seen to pass, since a shaper lets a short
/// burst through at any speed.
const GROWTH: usize = 4;
/// The window holds what the link carries in two round trips and this much more. So a quiet queue's
/// message waits about as long behind other queues' backlogs.
const QUEUEING_MS: Millis = 250;
const MARKER_EVERY_MS: Millis = 250;
const MAX_MARKERS: usize = 128;
/// Fewer bytes than this are no sign that replies are getting through.
const LIFE_BYTES: usize = 1024;
/// After this long without a byte, the pulls in flight may never be answered.
const SILENCE_MS: Millis = 1000;

/// What a loop may ask of a link just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outlook {
    /// The bytes that may be in flight.
    pub(super) window: usize,
    /// What the link carries in a second, if it has been seen to be full.
    pub(super) rate: Option<usize>,
    /// Pulls have gone unanswered for a while, so no memory is kept for them.
    pub(super) is_silent: bool,
    /// Nothing was sent or received for a while, so one more pull may go whatever the window.
    pub(super) is_idle: bool,
    /// It leads through a proxy, which takes only so many large replies at a time.
    pub(super) is_proxy: bool,
}

impl Default for Outlook {
    fn default() -> Self {
        Flow::default().outlook(0)
    }
}

/// A pull whose reply shows the link's rate: all that arrived meanwhile was ahead of it.
#[derive(Clone, Copy)]
struct Sample {
    opaque: i32,
    sent_at: Millis,
    received_before: usize,
}

pub(super) struct Flow {
    window: usize,
    rate: Option<usize>,
    least_round_trip: Millis,
    sample: Option<Sample>,
    /// Some of the pulls in flight, with when each was sent, oldest first.
    markers: VecDeque<(i32, Millis)>,
    /// When the latest pull that is known to be answered was sent.
    heard_through: Millis,
    /// All bytes so far. It wraps.
    received: usize,
    /// When `received` last grew by `LIFE_BYTES`, and what it was then.
    fed: (Millis, usize),
    /// When the frame that is arriving began.
    header_at: Millis,
    /// When a pull was last sent, and when bytes last came.
    asked_at: Millis,
    heard_at: Option<Millis>,
    /// When the first pull since then was sent that the broker answers at once.
    awaited_since: Option<Millis>,
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            window: FIRST_WINDOW_BYTES,
            rate: None,
            least_round_trip: Millis::MAX,
            sample: None,
            markers: VecDeque::new(),
            heard_through: 0,
            received: 0,
            fed: (0, 0),
            header_at: 0,
            asked_at: 0,
            heard_at: None,
            awaited_since: None,
        }
    }
}

impl Flow {
    /// `is_prompt` if the broker will answer at once.
    pub(super) fn note_pull(&mut self, opaque: i32, is_prompt: bool, now: Millis) {
        self.asked_at = now;
        if (self.markers.back()).is_none_or(|&(_, sent_at)| now >= sent_at + MARKER_EVERY_MS) {
            if self.markers.len() == MAX_MARKERS {
                self.markers.pop_front();
            }
            self.markers.push_back((opaque, now));
        }
        if is_prompt {
            self.awaited_since.get_or_insert(now);
            self.sample.get_or_insert(Sample {
                opaque,
                sent_at: now,
                received_before: self.received,
            });
        }
    }

    pub(super) fn note_bytes(&mut self, len: usize, now: Millis) {
        self.received = self.received.wrapping_add(len);
        (self.heard_at, self.awaited_since) = (Some(now), None);
        if self.received.wrapping_sub(self.fed.1) >= LIFE_BYTES {
            self.fed = (now, self.received);
        }
    }

    pub(super) fn note_header(&mut self, now: Millis) {
        self.header_at = now;
    }

    /// The whole of a reply has come.
    pub(super) fn note_reply(&mut self, opaque: i32, now: Millis) {
        if let Some(sample) = self.sample.take_if(|it| it.opaque == opaque) {
            self.measure(sample, now);
        }
        if let Some(place) = self.markers.iter().position(|it| it.0 == opaque) {
            self.heard_through = self.markers[place].1;
            self.markers.drain(..=place);
            // The sample's reply was lost, or its pull has parked after all.
            (self.sample).take_if(|it| it.sent_at + SILENCE_MS < self.heard_through);
        }
    }

    /// Whether a reply that was due at `deadline` may be behind the bytes that are arriving. Once a
    /// pull that was sent after that time is answered, it cannot be.
    pub(super) fn is_delayed(&self, deadline: Millis, patience: Millis, now: Millis) -> bool {
        self.heard_through < deadline && now < self.fed.0 + patience
    }

    /// When bytes last came.
    pub(super) fn heard_at(&self) -> Option<Millis> {
        self.heard_at
    }

    pub(super) fn header_at(&self) -> Millis {
        self.header_at
    }

    /// Until one has been measured, the longest that can be.
    pub(super) fn least_round_trip(&self) -> Millis {
        self.least_round_trip
    }

    pub(super) fn asked_at(&self) -> Millis {
        self.asked_at
    }

    pub(super) fn outlook(&self, now: Millis) -> Outlook {
        Outlook {
            window: self.window,
            rate: self.rate,
            is_silent: self.awaited_since.is_some_and(|at| now >= at + SILENCE_MS),
            is_idle: now >= self.asked_at.max(self.heard_at.unwrap_or(0)) + SILENCE_MS,
            is_proxy: false,
        }
    }

    fn measure(&mut self, sample: Sample, now: Millis) {
        self.least_round_trip = self
            .least_round_trip
            .min(self.header_at.saturating_sub(sample.sent_at));
        let (took, aim) = (
            now - sample.sent_at,
            2 * self.least_round_trip + QUEUEING_MS,
        );
        let passed = self.received.wrapping_sub(sample.received_before);
        let carried = (passed as u64).saturating_mul(aim) / took.max(1);
        let fitting = (carried.min(passed.saturating_mul(GROWTH) as u64)) as usize;
        if took > aim {
            self.window = fitting.max(LEAST_WINDOW_BYTES);
            // A slow answer with few bytes shows a slow broker, and not the link.
            let rate = (passed >= LEAST_WINDOW_BYTES / 2).then(|| passed * 1000 / took as usize);
            self.rate = rate.or(self.rate);
        } else if fitting > self.window {
            // A quick answer with fewer bytes may only mean that little was asked for.
            (self.window, self.rate) = (fitting, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One pull whose reply begins 10 ms later, and ends with `bytes` in all after `took`.
    fn round(flow: &mut Flow, now: Millis, bytes: usize, took: Millis) -> usize {
        flow.note_pull(1, true, now);
        flow.note_header(now + 10);
        flow.note_bytes(bytes, now + took);
        flow.note_reply(1, now + took);
        flow.outlook(now + took).window
    }

    #[test]
    fn the_window_opens_fourfold_closes_to_the_rate_and_ignores_light_traffic() {
        let mut flow = Flow::default();
        assert_eq!(round(&mut flow, 0, 500_000, 10), 2_000_000);
        assert_eq!(round(&mut flow, 100, 300, 10), 2_000_000);
        assert_eq!(round(&mut flow, 200, 2_000_000, 2000), 270_000);
        assert_eq!(round(&mut flow, 3000, 1000, 9000), LEAST_WINDOW_BYTES);
    }

    #[test]
    fn a_reply_is_delayed_only_while_bytes_arrive_and_no_later_pull_is_answered() {
        let mut flow = Flow::default();
        flow.note_pull(1, true, 0);
        flow.note_bytes(5000, 9000);
        assert!(flow.is_delayed(8000, 3000, 11_999));
        flow.note_bytes(10, 11_000);
        assert!(!flow.is_delayed(8000, 3000, 12_000));
        flow.note_pull(2, false, 12_000);
        flow.note_bytes(5000, 13_000);
        assert!(flow.is_delayed(8000, 3000, 13_000));
        flow.note_reply(2, 13_000);
        assert!(!flow.is_delayed(8000, 3000, 13_000));
    }
}
