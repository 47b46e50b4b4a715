//! The LZ4 frame around `lz4_flex`'s blocks.
//!
//! That crate's own frame reader sets aside twice the declared block size, which is 8 MiB for
//! every body from Java, and cannot be reset after an error.

use lz4_flex::block::{self, DecompressError as BlockError};
use twox_hash::XxHash32;

use super::output::{DecompressError, Output};

const MAGIC: u32 = 0x184D_2204;
const VERSION_MASK: u8 = 0xC0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;
const STORED_RAW: u32 = 1 << 31;
const WINDOW_BYTES: usize = 64 * 1024;

/// Expands every frame of `input`.
pub(super) fn decompress(mut input: &[u8], output: &mut Output<'_>) -> Result<(), DecompressError> {
    while !input.is_empty() {
        frame(&mut input, output)?;
    }
    Ok(())
}

fn frame(input: &mut &[u8], output: &mut Output<'_>) -> Result<(), DecompressError> {
    require(word(input)? == MAGIC, "not an LZ4 frame")?;
    let flags = *input.first().ok_or(DecompressError::Truncated)?;
    let has = |flag| flags & flag != 0;
    require(flags & VERSION_MASK == VERSION_1, "unknown LZ4 version")?;
    require(!has(DICTIONARY), "the LZ4 frame needs a dictionary")?;
    let descriptor = take(input, if has(CONTENT_SIZE) { 10 } else { 2 })?;
    let checksum = XxHash32::oneshot(0, descriptor).to_le_bytes()[1];
    require(take(input, 1)? == [checksum], "bad LZ4 header checksum")?;

    let start = output.end;
    while let header @ 1.. = word(input)? {
        let data = take(input, (header & !STORED_RAW) as usize)?;
        if has(BLOCK_CHECKSUMS) {
            verify(data, input)?;
        }
        let window_start = match has(INDEPENDENT_BLOCKS) {
            true => output.end,
            false => output.end.saturating_sub(WINDOW_BYTES).max(start),
        };
        append_block(data, header & STORED_RAW != 0, window_start, output)?;
    }

    let content = &output.bytes[start..output.end];
    if has(CONTENT_SIZE) {
        let size = (content.len() as u64).to_le_bytes();
        require(descriptor[2..] == size, "wrong LZ4 content size")?;
    }
    if has(CONTENT_CHECKSUM) {
        verify(content, input)?;
    }
    Ok(())
}

/// A block does not tell its expanded size, so it is tried again whenever the room runs out.
fn append_block(
    data: &[u8],
    raw: bool,
    window_start: usize,
    output: &mut Output<'_>,
) -> Result<(), DecompressError> {
    output.room();
    loop {
        let (done, room) = output.bytes.split_at_mut(output.end);
        if !raw {
            // Java's blocks are independent, and without a window the decoder has less to check.
            let expanded = match &done[window_start..] {
                [] => block::decompress_into(data, room),
                window => block::decompress_into_with_dict(data, room, window),
            };
            match expanded {
                Ok(written) => return output.advance(written),
                Err(BlockError::OutputTooSmall { .. }) => {}
                Err(error) => return Err(DecompressError::corrupt(error)),
            }
        } else if let Some(room) = room.get_mut(..data.len()) {
            room.copy_from_slice(data);
            return output.advance(data.len());
        }
        output.grow()?;
    }
}

fn verify(data: &[u8], input: &mut &[u8]) -> Result<(), DecompressError> {
    let matches = word(input)? == XxHash32::oneshot(0, data);
    require(matches, "bad LZ4 checksum")
}

fn require(holds: bool, cause: &str) -> Result<(), DecompressError> {
    holds
        .then_some(())
        .ok_or_else(|| DecompressError::corrupt(cause))
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], DecompressError> {
    input.split_off(..len).ok_or(DecompressError::Truncated)
}

fn word(input: &mut &[u8]) -> Result<u32, DecompressError> {
    let (bytes, rest) = input
        .split_first_chunk()
        .ok_or(DecompressError::Truncated)?;
    *input = rest;
    Ok(u32::from_le_bytes(*bytes))
}
