//! The messages that every server hands out, and the checksum that they must add up to.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::contestant::contribution;
use crate::documents;

/// What a Java producer attaches to the plainest message.
pub(crate) const PROPERTIES: &[u8] =
    b"UNIQ_KEY\x017F000001000118B4AAC2000000000000\x02WAIT\x01true\x02";

/// What the messages of a topic are like.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    Plain,
    /// Every tenth message of a queue has [`TAG`]. Only those have a sequence number, and count.
    Tagged,
    /// JSON documents, which only the replay server serves.
    Compressed {
        sys_flag: i32,
        bodies: &'static [Vec<u8>],
    },
}

pub(crate) const TAG: &str = "wanted";

impl Content {
    /// How many offsets there are for each message that counts. It has the last of them.
    pub(crate) fn stride(self) -> u32 {
        match self {
            Self::Tagged => 10,
            Self::Plain | Self::Compressed { .. } => 1,
        }
    }

    pub(crate) fn properties(self, counts: bool) -> Vec<u8> {
        let tag = match self {
            Self::Tagged => format!("TAGS\x01{}\x02", if counts { TAG } else { "other" }),
            Self::Plain | Self::Compressed { .. } => String::new(),
        };
        [PROPERTIES, tag.as_bytes()].concat()
    }

    /// The first eight bytes that a handler sees of a message.
    fn start(self, sequence: u32) -> [u8; 8] {
        match self {
            Self::Plain | Self::Tagged => digits(sequence),
            Self::Compressed { .. } => documents::start(sequence),
        }
    }
}

/// The first eight bytes of a body. They are text, so that a body also serves as a line of a file.
pub fn digits(sequence: u32) -> [u8; 8] {
    std::array::from_fn(|at| b"0123456789abcdef"[(sequence >> (28 - 4 * at)) as usize & 15])
}

/// A body of `size` bytes, at least 16. A timed one carries the moment when it was meant to be sent.
pub(crate) fn body(sequence: u32, size: usize, intended_ns: Option<i64>) -> Vec<u8> {
    let mut body = vec![b'x'; size];
    body[..8].copy_from_slice(&digits(sequence));
    if let Some(time) = intended_ns {
        body[8..16].copy_from_slice(&time.to_be_bytes());
    }
    body
}

/// The checksum of bodies that begin with these bytes, in any order.
pub(crate) fn checksum(starts: impl Iterator<Item = [u8; 8]>) -> u32 {
    let hashes = starts.map(|start| (contribution(u64::from_be_bytes(start)) >> 32) as u32);
    hashes.fold(0, u32::wrapping_add)
}

/// Fails unless a handler with this count and checksum saw each of `expected` once.
pub(crate) fn verify(
    expected: &Range<u32>,
    content: Content,
    count: u32,
    sum: Option<u32>,
) -> Result<()> {
    let wanted = expected.len();
    ensure!(
        count as usize == wanted,
        "saw {count} messages, not {wanted}"
    );
    let right = checksum(expected.clone().map(|sequence| content.start(sequence)));
    ensure!(
        sum.is_none_or(|sum| sum == right),
        "saw the right number of messages, but not each of them once"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_free_but_repeats_cannot_stand_in_for_losses() {
        let check = |seen: &[u32]| {
            let sum = checksum(seen.iter().copied().map(digits));
            verify(&(1..5), Content::Plain, seen.len() as u32, Some(sum))
        };
        assert!(check(&[4, 2, 3, 1]).is_ok());
        assert!(check(&[1, 2, 3]).is_err());
        // A plain sum would take this for 1, 2, 3, 4.
        assert!(check(&[2, 2, 3, 3]).is_err());
    }
}
