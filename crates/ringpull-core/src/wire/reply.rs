use super::{Header, code::response, proxy};

/// The version that 5.0.0 brokers give.
const BROKER_5: i32 = 413;
/// What a broker says, under a general error code, of a send-back that it can never carry out.
const HOPELESS_SEND_BACKS: &[&str] = &["_ILLEGAL", "_SIZE_EXCEEDED", "by offset failed"];

/// All that a consumer needs from a response's header.
///
/// A number that is missing, malformed, negative or too large is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// The [response code](super::code::response), as a broker would have given it.
    pub code: i32,
    /// The server's release, as [`Header::version`] gives it.
    pub server_version: i32,
    /// The answer to a question about an offset.
    pub offset: Option<u64>,
    /// Where the next pull begins.
    pub next_offset: Option<u64>,
    /// The oldest offset in the queue.
    pub min_offset: Option<u64>,
    /// The next offset to be written to the queue.
    pub max_offset: Option<u64>,
    /// The replica to pull from next.
    pub suggested_replica: Option<u32>,
    /// What forbids a pull: 1 broker, 2 group, 3 topic, 4 broadcast, 5 subscription.
    pub forbidden_type: Option<u8>,
    /// An operator moved the offset.
    pub is_reset: bool,
    /// The broker will never store this message, as opposed to storing none just now.
    pub refuses_message: bool,
}

impl Reply {
    /// Whether the server is older than 5.0.
    pub fn is_from_4x(&self) -> bool {
        self.server_version < BROKER_5
    }

    /// The answer to a question about an offset, if that succeeded.
    pub fn found_offset(&self) -> Option<u64> {
        self.offset.filter(|_| self.code == response::SUCCESS)
    }

    /// Reads the fields in one pass.
    pub fn from_header(header: &Header<'_>) -> Self {
        const NAMES: &[&str; 6] = &[
            "nextBeginOffset",
            "minOffset",
            "maxOffset",
            "suggestWhichBrokerId",
            "offset",
            "forbiddenType",
        ];
        let mut reply = Self {
            code: proxy::broker_code(header),
            server_version: header.version(),
            is_reset: header.remark().is("OFFSET_RESET"),
            refuses_message: match header.code() {
                response::SYSTEM_ERROR => header.remark().contains_any(HOPELESS_SEND_BACKS),
                code => code == response::MESSAGE_ILLEGAL,
            },
            ..Self::default()
        };
        for (name, value) in header.fields() {
            let Some(known) = NAMES.iter().position(|known| name.is(known)) else {
                continue;
            };
            let number = value.required_number::<u64>().ok();
            match known {
                0 => reply.next_offset = number,
                1 => reply.min_offset = number,
                2 => reply.max_offset = number,
                3 => reply.suggested_replica = number.and_then(|id| id.try_into().ok()),
                4 => reply.offset = number,
                _ => reply.forbidden_type = number.and_then(|kind| kind.try_into().ok()),
            }
        }
        reply
    }
}
