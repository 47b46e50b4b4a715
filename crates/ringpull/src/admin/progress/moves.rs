//! The offsets that a static topic's queue skipped when it moved. They are no messages, so no lag.

use std::ops::Range;

use ringpull_core::unstable::wire::code::request;

use crate::admin::json::{items, text};
use crate::admin::requests::{Admin, json_of, offset_of};
use crate::admin::route::{Queue, Route};
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, ErrorKind, Result};

/// The gaps that end above `from`. The leader knows where each stretch of the queue begins, and only
/// the broker that holds a stretch knows where it ends.
pub(super) fn gaps(
    admin: &mut Admin,
    (route, leader): (&Route, &Endpoint),
    queue: &Queue,
    from: u64,
) -> Result<Vec<Range<u64>>> {
    let topic = &*admin.access().topic(&queue.topic)?;
    let fields = [("topic", topic), ("lo", "true")];
    let config = json_of(admin.call_raw(leader, request::TOPIC_CONFIG, &fields)?)?;
    let stretches = &config["mappingDetail"]["hostedQueues"][queue.id.to_string()];
    let stretches = Vec::from_iter(items(stretches));
    let mut gaps = Vec::new();
    for [stretch, next] in stretches.array_windows() {
        // The newest stretch begins at -1 until its move is complete.
        let Some(resumes_at) = next["logicOffset"].as_u64().filter(|&at| at > from) else {
            continue;
        };
        let name = text(&stretch["bname"]);
        let host = (route.brokers.iter().find(|it| it.name == name)).ok_or_else(|| {
            let text = format!("{name:?} holds older messages of {queue}, and is not in its route");
            Error::new(ErrorKind::Unreachable, text)
        })?;
        let id = stretch["queueId"].to_string();
        // `lo` off asks about the physical queue.
        let fields = [("topic", topic), ("queueId", &id), ("lo", "false")];
        let end = offset_of(admin.call_raw(host.address(), request::MAX_OFFSET, &fields)?)?;
        let number = |key: &str| stretch[key].as_u64().unwrap_or(0);
        let len = end.saturating_sub(number("startOffset"));
        gaps.push(number("logicOffset").saturating_add(len)..resumes_at);
    }
    Ok(gaps)
}
