//! Why a blocking request failed.

use std::fmt::Display;

use crate::base::error::{AnyError, Cause};

/// The result of a blocking request.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The caller gave a bad name, address, filter or message.
    Invalid,
    /// A server did not answer.
    Unreachable,
    /// A broker has too much to do just now.
    Busy,
    /// Access control or permissions refused.
    Denied,
    /// The topic or group does not exist.
    NotFound,
    /// Only a broker could tell, and the proxy before it does not pass the question on.
    BeyondProxy,
    /// A server refused for another reason, or made no sense.
    Other,
}

/// A request failed. The text is complete: it names the server or the offending value, and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    text: String,
    source: Option<Cause>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl Display) -> Self {
        let (text, source) = (text.to_string(), None);
        Self { kind, text, source }
    }

    pub(crate) fn caused(
        kind: ErrorKind,
        what: impl Display,
        cause: impl Into<Box<AnyError>>,
    ) -> Self {
        let cause = cause.into();
        let (text, source) = (format!("{what}: {cause}"), Some(Cause::new(cause)));
        Self { kind, text, source }
    }

    pub(crate) fn invalid(what: &str, value: &str, cause: impl Into<Box<AnyError>>) -> Self {
        Self::caused(ErrorKind::Invalid, format!("bad {what} {value:?}"), cause)
    }

    pub(crate) fn malformed(server: impl Display, cause: impl Into<Box<AnyError>>) -> Self {
        let what = format!("{server} sent a malformed reply");
        Self::caused(ErrorKind::Other, what, cause)
    }

    /// The error for something that a proxy cannot do, such as "list the topics".
    pub fn beyond_proxy(what: impl Display) -> Self {
        Self::new(ErrorKind::BeyondProxy, format!("a proxy cannot {what}"))
    }

    /// Says what was being done.
    pub(crate) fn during(self, action: impl Display) -> Self {
        let text = format!("{action}: {self}");
        Self { text, ..self }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same request may succeed later, with nothing changed by anyone.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Busy)
    }
}
