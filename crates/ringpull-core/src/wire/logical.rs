//! The records of a static topic. A broker translates a pull's queue id and offset, but sends the
//! records as it stores them: with the id and offsets of the physical queue.

use super::Header;
use super::record::{RecordHead, at};

/// What a reply's records must add to their offsets. Only a static topic's replies have it.
pub fn offset_delta(header: &Header<'_>) -> Option<i64> {
    header.field("offsetDelta")?.required_number().ok()
}

/// Gives each record the id and the offset that it has in its logical queue. No checksum covers those.
/// It stops at a record that does not parse, which whoever reads them then reports.
pub fn make_logical(mut records: &mut [u8], queue_id: u32, offset_delta: i64) {
    while let Ok(head) = RecordHead::parse(records) {
        // A sum that is out of range becomes a negative offset, which no reader accepts.
        let offset = head.queue_offset.wrapping_add_signed(offset_delta);
        records[at::QUEUE_ID..][..4].copy_from_slice(&queue_id.to_be_bytes());
        records[at::QUEUE_OFFSET..][..8].copy_from_slice(&offset.to_be_bytes());
        records = records.get_mut(head.size..).unwrap_or_default();
    }
}
