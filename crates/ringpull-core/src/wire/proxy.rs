//! What sets a reply of Apache's proxy apart from a broker's or a name server's.

use super::code::response;
use super::{HAS_OS, Header};

/// The proxy adds this field to what it answers or passes back.
const MARK: &str = "TRACE_ON";

/// The proxy finds a broker by the route of a topic of that name, and words a miss so.
const UNKNOWN_BROKER: &str = "No topic route";
/// The texts of the exceptions with which its own call to a broker can end.
const FAILED_CALLS: &[&str] = &[
    "connect to ",
    "send request to <",
    "wait response on the channel",
    "invokeAsync",
    "ResponseFuture [",
];

/// The texts of its refusals under access control.
const REFUSALS: &[&str] = &[
    "has no permission to access",
    "check signature failed",
    "username cannot be null",
    "User:",
    "Authentication failed",
    "Authorization failed",
];

/// Whether a reply came from a proxy. A broker sets the same mark on its reply to a send, so that one
/// does not tell. The reply with a route always does.
pub fn is_from_proxy(header: &Header<'_>) -> bool {
    header.fields().any(|(name, _)| name.is(MARK))
}

/// Whether a reply is a proxy's word that it could not get an answer from a broker. Its `opaque` is
/// then one of the proxy's own, so it must not be taken for the answer to any request. Do not ask this
/// of the answer to a request for a route.
///
/// Firmware looks only for the one that would pass for a deleted topic. Should another match a request,
/// that counts as failed, and is made again.
pub fn is_stray(header: &Header<'_>) -> bool {
    match header.code() {
        response::TOPIC_NOT_FOUND => header.remark().contains(UNKNOWN_BROKER),
        response::SYSTEM_ERROR if HAS_OS => {
            let remark = header.remark();
            header.is_response()
                && is_from_proxy(header)
                && (remark.chars().next().is_none() || remark.contains_any(FAILED_CALLS))
        }
        _ => false,
    }
}

/// A reply's code as a broker would have given it. Where that refuses with `NO_PERMISSION`, the proxy
/// gives the code of any failure.
pub fn broker_code(header: &Header<'_>) -> i32 {
    let is_refusal = || is_from_proxy(header) && header.remark().contains_any(REFUSALS);
    match header.code() {
        response::SYSTEM_ERROR if HAS_OS && is_refusal() => response::NO_PERMISSION,
        code => code,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Format;

    /// Whether it is from a proxy, whether it is a stray, and its code.
    fn judge(code: i32, is_marked: bool, remark: &str) -> (bool, bool, i32) {
        let mark = [r#""offset":"0""#, r#""TRACE_ON":"false","MSG_REGION":"""#];
        let text = std::format!(
            r#"{{"code":{code},"extFields":{{{}}},"flag":1,"opaque":67,"remark":"{remark}"}}"#,
            mark[usize::from(is_marked)]
        );
        let header = &Header::parse(Format::Json, text.as_bytes()).unwrap();
        (is_from_proxy(header), is_stray(header), broker_code(header))
    }

    #[test]
    fn the_proxys_own_failures_are_told_from_a_brokers_answers() {
        let unknown = "CODE: 17  DESC: No topic route info in name server for the topic: broker-a";
        assert_eq!(judge(17, true, unknown), (true, true, 17));
        assert_eq!(judge(17, true, "topic[T] not exist"), (true, false, 17));
        let refused = "connect to 10.0.0.1:10911 failed";
        assert_eq!(judge(1, true, refused), (true, true, 1));
        assert_eq!(judge(1, false, refused), (false, false, 1));
        assert_eq!(
            judge(1, true, "look message by offset failed"),
            (true, false, 1)
        );
    }

    #[test]
    fn its_refusals_get_a_brokers_code() {
        assert_eq!(judge(1, true, "check signature failed."), (true, false, 16));
        assert_eq!(judge(1, true, "User:a is not found."), (true, false, 16));
        assert_eq!(judge(1, false, "User:a is not found."), (false, false, 1));
    }
}
