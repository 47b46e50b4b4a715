//! The consistent hash, computed without building its ring.

use md5::{Digest, Md5};

use super::{AllocationError, Queue, Share, Strategy};

/// Hashes held on the stack at once. The ring's points are hashed again for each chunk of queues.
const CHUNK: usize = 64;

/// Places members and queues on a ring, so that few queues move when the group changes. Java's
/// `AllocateMessageQueueConsistentHash`.
#[derive(Clone, Copy, Debug)]
pub struct ConsistentHash {
    points: u32,
    hash: fn(&[&str]) -> i64,
}

/// Ten points for each member and MD5, as in Java.
impl Default for ConsistentHash {
    fn default() -> Self {
        Self::new(10)
    }
}

impl ConsistentHash {
    /// Gives each member `points` places on the ring (Java's `virtualNodeCnt`). Zero assigns nothing.
    pub const fn new(points: u32) -> Self {
        Self {
            points,
            hash: md5_prefix,
        }
    }

    /// Replaces MD5. `hash` gets a key in pieces; Java's `HashFunction` gets them joined.
    #[must_use]
    pub const fn with_hash(self, hash: fn(&[&str]) -> i64) -> Self {
        Self { hash, ..self }
    }

    fn point(&self, id: &str, number: u64) -> i64 {
        (self.hash)(&[id, "-", itoa::Buffer::new().format(number)])
    }

    fn place(&self, queue: Queue<'_>) -> i64 {
        (self.hash)(&[
            "MessageQueue [topic=",
            queue.topic(),
            ", brokerName=",
            queue.broker(),
            ", queueId=",
            itoa::Buffer::new().format(queue.id()),
            "]",
        ])
    }

    /// How many different places the first `count` points of `id` have.
    fn distinct_points(&self, id: &str, count: u64) -> u64 {
        let mut distinct = 0;
        for start in (0..count).step_by(CHUNK) {
            let mut fresh = heapless::Vec::<i64, CHUNK>::new();
            for point in (start..count).take(CHUNK).map(|n| self.point(id, n)) {
                if !fresh.contains(&point) {
                    fresh.extend([point]);
                }
            }
            for earlier in (0..start).map(|n| self.point(id, n)) {
                fresh.retain(|&point| point != earlier);
            }
            distinct += fresh.len() as u64;
        }
        distinct
    }

    /// Visits the ring's points in the order in which Java adds them.
    fn each_point(&self, share: &Share<'_>, mut visit: impl FnMut(&str, i64)) {
        let (mut previous, mut end) = (None, 0);
        for (_, id) in share.each_member() {
            // A repeated id numbers its points on from as many as it has on the ring.
            let start = match previous.replace(id) {
                Some(previous) if previous == id => self.distinct_points(id, end),
                _ => 0,
            };
            end = start + u64::from(self.points);
            (start..end).for_each(|number| visit(id, self.point(id, number)));
        }
    }
}

/// A queue on the ring, and the nearest point after it so far.
struct Candidate {
    place: i64,
    distance: u64,
    ours: bool,
}

impl Strategy for ConsistentHash {
    fn name(&self) -> &str {
        "CONSISTENT_HASH"
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        let Some(own_id) = share.checked_id()? else {
            return Ok(());
        };
        let count = share.queues.len();
        for start in (0..count).step_by(CHUNK) {
            let mut chunk: heapless::Vec<Candidate, CHUNK> = (start..count)
                .take(CHUNK)
                .map_while(|index| share.queues.get(index))
                .map(|queue| Candidate {
                    place: self.place(queue),
                    distance: u64::MAX,
                    ours: false,
                })
                .collect();
            self.each_point(share, |id, point| {
                let ours = id == own_id;
                for queue in &mut chunk {
                    let distance = point.wrapping_sub(queue.place).cast_unsigned();
                    // Of two points in one place, the later wins.
                    if distance <= queue.distance {
                        (queue.distance, queue.ours) = (distance, ours);
                    }
                }
            });
            (start..)
                .zip(&chunk)
                .filter(|(_, queue)| queue.ours)
                .for_each(|(index, _)| take(index));
        }
        Ok(())
    }
}

fn md5_prefix(key: &[&str]) -> i64 {
    let mut md5 = Md5::new();
    key.iter().for_each(|piece| md5.update(piece));
    let [a, b, c, d, ..]: [u8; 16] = md5.finalize().into();
    u32::from_be_bytes([a, b, c, d]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_java() {
        let ring = ConsistentHash::default();
        assert_eq!(ring.point("10.0.0.1@a", 0), 395_373_794);
        assert_eq!(ring.place(Queue::new("T", "broker-a", 0)), 1_630_488_180);
    }
}
