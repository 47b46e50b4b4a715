//! The messages that every server hands out, and the checksum that they must add up to.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::contestant::contribution;

/// What a Java producer attaches to the plainest message.
pub(crate) const PROPERTIES: &[u8] =
    b"UNIQ_KEY\x017F000001000118B4AAC2000000000000\x02WAIT\x01true\x02";

/// The first eight bytes of a body. They are text, so that a body also serves as a line of a file.
pub(crate) fn digits(sequence: u32) -> [u8; 8] {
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
pub(crate) fn verify(expected: &Range<u32>, count: u32, sum: Option<u32>) -> Result<()> {
    let wanted = expected.len();
    ensure!(
        count as usize == wanted,
        "saw {count} messages, not {wanted}"
    );
    let right = checksum(expected.clone().map(digits));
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
            verify(&(1..5), seen.len() as u32, Some(sum))
        };
        assert!(check(&[4, 2, 3, 1]).is_ok());
        assert!(check(&[1, 2, 3]).is_err());
        // A plain sum would take this for 1, 2, 3, 4.
        assert!(check(&[2, 2, 3, 3]).is_err());
    }
}
