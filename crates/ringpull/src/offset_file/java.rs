//! The Java client's `offsets.json`, which has the shape of a broker's order to reset offsets.

use ringpull_core::unstable::wire::ResetReader;

use super::positions::{Positions, Unreadable};

pub(super) fn parse(bytes: &[u8]) -> Result<Positions, Unreadable> {
    let damaged = |reason: &str| Unreadable::Damaged(reason.to_owned());
    let text = str::from_utf8(bytes).map_err(|_| damaged("it is not UTF-8"))?;
    // The reader skips unknown keys, and would take any other JSON for an empty table.
    if !text.contains("\"offsetTable\"") {
        return Err(damaged("it has no offsetTable"));
    }
    let mut positions = Positions::new();
    let mut reader = ResetReader::<String>::default();
    let mut input = text.trim_start_matches('\u{feff}').as_bytes();
    reader
        .feed(&mut input, |item| {
            let queue = (item.topic.to_owned(), item.broker.to_owned(), item.queue_id);
            // Should a merge by hand list a queue twice, the lower offset skips nothing.
            let offset = positions.entry(queue).or_insert(item.offset);
            *offset = item.offset.min(*offset);
            Ok(())
        })
        .map_err(|error| damaged(&error.to_string()))?;
    if !reader.is_complete() {
        return Err(damaged("it was cut short"));
    }
    Ok(positions)
}
