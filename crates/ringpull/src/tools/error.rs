use std::fmt::Display;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The caller gave a bad name, address, filter or message.
    Invalid,
    /// A server did not answer.
    Unreachable,
    /// Access control or permissions refused.
    Denied,
    /// The topic or group does not exist.
    NotFound,
    /// A server refused for another reason, or made no sense.
    Other,
}

/// A tool failed. The text names the server and the offending value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    text: String,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, text: impl Display) -> Self {
        let text = text.to_string();
        Self { kind, text }
    }

    pub(super) fn invalid(what: &str, value: &str, cause: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, format!("bad {what} {value:?}: {cause}"))
    }

    pub(super) fn malformed(address: &str, cause: impl Display) -> Self {
        let text = format!("{address} sent a malformed reply: {cause}");
        Self::new(ErrorKind::Other, text)
    }

    /// Says what was being done.
    pub(super) fn during(self, action: impl Display) -> Self {
        Self::new(self.kind, format!("{action}: {self}"))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
