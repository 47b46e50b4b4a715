//! Numbered bodies, and the count of what became of them.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::wait::poll;

/// The body that the Java producer sends: the number as 8 bytes big-endian, then letters up to `size`.
pub fn numbered_body(sequence: u64, size: usize) -> Vec<u8> {
    let mut body = sequence.to_be_bytes().to_vec();
    body.extend((8..size as u64).map(|index| b'a' + ((sequence + index) % 26) as u8));
    body
}

/// The number at the start of a body, in binary or in decimal.
///
/// # Panics
/// If there is none.
#[track_caller]
pub fn sequence_of(body: &[u8]) -> u64 {
    if let Some(number @ [0, ..]) = body.first_chunk::<8>() {
        return u64::from_be_bytes(*number);
    }
    let digits = body.iter().take_while(|byte| byte.is_ascii_digit()).count();
    String::from_utf8_lossy(&body[..digits])
        .parse()
        .expect("the body starts with a sequence number")
}

/// Counts deliveries by sequence number. Clones share the counts, across threads.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    deliveries: HashMap<u64, u64>,
    lane_hasher: RandomState,
    highest_in_lane: HashMap<u64, u64>,
    out_of_order: u64,
}

/// What was delivered, against what was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Deliveries, repeats included.
    pub delivered: u64,
    /// Numbers sent and never delivered.
    pub lost: u64,
    /// Deliveries after a number's first.
    pub repeated: u64,
    /// First deliveries that came after a higher number of the same lane.
    pub out_of_order: u64,
    /// Numbers delivered and never sent.
    pub unexpected: u64,
    /// The wrapping sum of the numbers of all deliveries.
    pub checksum: u64,
}

impl Ledger {
    /// An empty ledger.
    pub fn new() -> Self {
        Self::default()
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap()
    }

    /// Records a delivery for which no order is promised.
    pub fn record(&self, sequence: u64) {
        *self.entries().deliveries.entry(sequence).or_default() += 1;
    }

    /// Records a delivery in a lane, such as a queue or a key, within which numbers must ascend.
    pub fn record_in(&self, lane: impl Hash, sequence: u64) {
        let entries = &mut *self.entries();
        let deliveries = entries.deliveries.entry(sequence).or_default();
        *deliveries += 1;
        let lane = entries.lane_hasher.hash_one(lane);
        let highest = entries.highest_in_lane.entry(lane).or_default();
        entries.out_of_order += u64::from(*deliveries == 1 && sequence < *highest);
        *highest = sequence.max(*highest);
    }

    /// How many different numbers were delivered.
    pub fn distinct(&self) -> u64 {
        self.entries().deliveries.len() as u64
    }

    /// How often one number was delivered.
    pub fn deliveries_of(&self, sequence: u64) -> u64 {
        let entries = self.entries();
        entries.deliveries.get(&sequence).copied().unwrap_or(0)
    }

    /// Compares the deliveries so far with the numbers that were sent.
    pub fn tally(&self, sent: Range<u64>) -> Tally {
        let entries = self.entries();
        let mut tally = Tally {
            lost: sent.end - sent.start,
            out_of_order: entries.out_of_order,
            ..Tally::default()
        };
        for (sequence, &times) in &entries.deliveries {
            tally.delivered += times;
            tally.repeated += times - 1;
            tally.checksum = tally.checksum.wrapping_add(sequence.wrapping_mul(times));
            if sent.contains(sequence) {
                tally.lost -= 1;
            } else {
                tally.unexpected += 1;
            }
        }
        tally
    }

    /// Waits until every number in `sent` was delivered.
    ///
    /// # Panics
    /// After `bound`, with the tally and the first missing numbers.
    #[track_caller]
    pub fn wait_for_all(&self, sent: Range<u64>, bound: Duration) {
        let mut next = sent.start;
        let complete = poll(bound, || {
            while next < sent.end && self.deliveries_of(next) > 0 {
                next += 1;
            }
            (next == sent.end).then_some(())
        });
        assert!(complete.is_some(), "after {bound:?}: {}", self.report(sent));
    }

    /// Asserts that `sent` was delivered, each number once and in its lane's order, and nothing else.
    #[track_caller]
    pub fn assert_exactly_once(&self, sent: Range<u64>) {
        let tally = self.tally(sent.clone());
        let faults = tally.lost + tally.repeated + tally.out_of_order + tally.unexpected;
        assert!(faults == 0, "{}", self.report(sent));
    }

    fn report(&self, sent: Range<u64>) -> String {
        let first_where = |wanted: fn(u64) -> bool| -> Vec<u64> {
            let matching = sent.clone().filter(|&n| wanted(self.deliveries_of(n)));
            matching.take(10).collect()
        };
        format!(
            "{:?} of {sent:?}; first lost {:?}, first repeated {:?}",
            self.tally(sent.clone()),
            first_where(|times| times == 0),
            first_where(|times| times > 1),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_is_counted_apart() {
        let ledger = Ledger::new();
        for (lane, sequence) in [("a", 2), ("b", 1), ("a", 0), ("a", 0), ("b", 9)] {
            ledger.record_in(lane, sequence);
        }
        let expected = Tally {
            delivered: 5,
            lost: 2,
            repeated: 1,
            out_of_order: 1,
            unexpected: 1,
            checksum: 12,
        };
        assert_eq!(ledger.tally(0..5), expected);
    }

    #[test]
    #[should_panic(expected = "first lost [1]")]
    fn a_wait_that_fails_names_what_is_missing() {
        let ledger = Ledger::new();
        ledger.record(0);
        ledger.record(2);
        ledger.wait_for_all(0..3, Duration::ZERO);
    }

    #[test]
    fn numbers_are_read_from_both_kinds_of_body() {
        assert_eq!(sequence_of(&numbered_body(300, 20)), 300);
        assert_eq!(sequence_of(b"300abcdefgh"), 300);
    }
}
