//! What an offset file holds, in whichever format.

use std::collections::BTreeMap;

/// Next offsets, by topic, broker and queue id.
pub(super) type Positions = BTreeMap<(String, String, u32), u64>;

/// Why the bytes of a file gave no positions.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Damaged(String),
    NewerVersion(u32),
}
