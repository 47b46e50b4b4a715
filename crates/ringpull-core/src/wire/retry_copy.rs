//! The properties of a copy that the client itself sends to the retry topic.

use super::{
    FrameWriter, Properties, Record,
    properties::{NAME_END, VALUE_END},
    property,
};
use crate::storage::List;

/// Properties that steered the original through the broker, and would misdirect its copy.
const STALE: &[&str] = &[
    property::TRANSACTION,
    property::DELAY,
    property::REAL_TOPIC,
    property::REAL_QUEUE_ID,
    property::RECONSUME_TIME,
    property::MAX_RECONSUME_TIMES,
    property::INNER_NUM,
    property::INNER_BASE,
    "INNER_MULTI_DISPATCH",
    "INNER_MULTI_QUEUE_OFFSET",
    property::TIMER_DELIVER_MS,
    property::TIMER_DELAY_MS,
    property::TIMER_DELAY_SEC,
    "TIMER_DELAY_LEVEL",
    "TIMER_DEL_UNIQKEY",
    "TIMER_DEQUEUE_MS",
    "TIMER_ENQUEUE_MS",
    "TIMER_OUT_MS",
    "TIMER_ROLL_TIMES",
    "__CRC32#",
];

/// Writes a send's field of properties. A `delay_level` below 1 adds no delay.
pub(super) fn write_properties(
    frame: &mut FrameWriter<'_, impl List<u8>>,
    record: &Record<'_>,
    properties: Properties<'_>,
    origin_topic: &str,
    delay_level: i32,
) {
    let value_at = frame.begin_field("i");
    let mut put = |name: &[u8], value: &[u8]| {
        for piece in [name, &[NAME_END], value, &[VALUE_END]] {
            frame.value(piece);
        }
    };
    for (name, value) in properties {
        if !STALE.iter().any(|stale| stale.as_bytes() == name) {
            put(name, value);
        }
    }
    if properties.get(property::RETRY_TOPIC).is_none() {
        put(property::RETRY_TOPIC.as_bytes(), origin_topic.as_bytes());
    }
    if properties.get(property::ORIGIN_MESSAGE_ID).is_none() {
        let mut offset_id = [0; 56];
        let id = record.offset_id();
        let len = offset_id
            .iter_mut()
            .zip(id.digits())
            .map(|(slot, digit)| *slot = digit)
            .count();
        let id = properties.get(property::UNIQ_KEY).or(offset_id.get(..len));
        put(
            property::ORIGIN_MESSAGE_ID.as_bytes(),
            id.unwrap_or_default(),
        );
    }
    if delay_level > 0 {
        put(
            property::DELAY.as_bytes(),
            itoa::Buffer::new()
                .format(i64::from(delay_level))
                .as_bytes(),
        );
    }
    frame.end_field(value_at);
}
