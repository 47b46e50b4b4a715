//! Why a consumer did not start, or did not stop cleanly.

use std::fmt::Display;
use std::sync::Arc;

use super::offset_error::OffsetFileError;

pub(crate) type AnyError = dyn std::error::Error + Send + Sync;

/// The error behind an [`Error`], which [`source`](std::error::Error::source) gives too.
#[derive(Clone, Debug)]
pub struct Cause(Arc<AnyError>);

impl Cause {
    pub(crate) fn new(error: impl Into<Box<AnyError>>) -> Self {
        Self(error.into().into())
    }
}

impl std::ops::Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// An error of a consumer, or of a producer's start. No variant holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, filter or setting cannot be used.
    #[error("invalid {setting} {value:?}: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// What was being set.
        setting: &'static str,
        /// The offending value.
        value: String,
        /// What is wrong with it.
        reason: String,
        /// The error that `reason` quotes, if another part of the program found the fault.
        source: Option<Cause>,
    },
    /// A settings file cannot be loaded. The text gives the line's number, where one is at fault.
    #[error("cannot load the settings: {0}")]
    Settings(String),
    /// No name server answered. The text names each with its cause.
    #[error("no name server can be reached: {0}")]
    NameServerUnreachable(String),
    /// The topic's route is malformed, or beyond the limits on brokers and queues.
    #[error("the route of topic {topic:?} cannot be used: {reason}")]
    #[non_exhaustive]
    RouteUnusable {
        /// The topic, with its namespace.
        topic: String,
        /// What is wrong with its route.
        reason: String,
    },
    /// The broker does not accept the credentials, or wants some. The text is the broker's.
    #[error("the broker refuses the credentials: {0}")]
    CredentialsRefused(String),
    /// The broker does not let the group consume.
    #[error("the broker refuses group {group:?}: {remark}")]
    #[non_exhaustive]
    GroupRefused {
        /// The group, with its namespace.
        group: String,
        /// What the broker said.
        remark: String,
    },
    /// The broker does not let the topic be read.
    #[error("the broker refuses topic {topic:?}: {remark}")]
    #[non_exhaustive]
    TopicRefused {
        /// The topic, or those among which the broker refuses one.
        topic: String,
        /// What the broker said.
        remark: String,
    },
    /// An SQL92 filter does not parse, or the broker cannot apply it.
    #[error("filter {expression:?} on topic {topic:?} is refused: {remark}")]
    #[non_exhaustive]
    FilterRefused {
        /// The topic, with its namespace.
        topic: String,
        /// The filter.
        expression: String,
        /// What is wrong with it.
        remark: String,
    },
    /// The broker of this topic does not evaluate SQL92.
    #[error(
        "the broker of topic {0:?} has SQL92 filters switched off; set enablePropertyFilter=true there"
    )]
    SqlDisabled(String),
    /// io_uring was asked for, or `start_local` needs it, and it cannot be used.
    #[error("io_uring cannot be used: {0}")]
    IoUring(String),
    /// The offset file of a broadcasting consumer cannot be used.
    #[error(transparent)]
    OffsetFile(Arc<OffsetFileError>),
    /// The consumer has failed for good: one of its threads could not start, or ended.
    #[error("the consumer has failed: {0}")]
    Failed(String),
    /// A producer's thread, or what it waits with, cannot be had from the system.
    #[error("the producer cannot start: {0}")]
    ProducerStart(String),
    /// The consumer has stopped, but some messages will be delivered again. None is lost.
    #[error("the shutdown was not clean: {0}")]
    UncleanShutdown(String),
}

impl Error {
    /// Whether starting again with the same settings may succeed, with nothing mended by anyone.
    ///
    /// That holds for an outage of the name servers. Other errors need a change in the program, its
    /// host or the brokers' configuration first, or describe a consumer that has already ended.
    ///
    /// ```
    /// use ringpull::{Consumer, Message, Outcome};
    ///
    /// let started = Consumer::builder("no spaces").start(|_: &Message<'_>| Outcome::Ack);
    /// assert!(started.is_err_and(|error| !error.is_retryable()));
    /// ```
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::NameServerUnreachable(_))
    }

    pub(crate) fn invalid(
        setting: &'static str,
        value: impl Display,
        reason: impl Display,
    ) -> Self {
        Self::Invalid {
            setting,
            value: value.to_string(),
            reason: reason.to_string(),
            source: None,
        }
    }

    pub(crate) fn invalid_by(
        setting: &'static str,
        value: impl Display,
        cause: impl Into<Box<AnyError>>,
    ) -> Self {
        let cause = Cause::new(cause);
        Self::Invalid {
            setting,
            value: value.to_string(),
            reason: cause.to_string(),
            source: Some(cause),
        }
    }
}

impl From<OffsetFileError> for Error {
    fn from(error: OffsetFileError) -> Self {
        Self::OffsetFile(Arc::new(error))
    }
}

pub(crate) fn failed(error: impl Display) -> Error {
    Error::Failed(error.to_string())
}
