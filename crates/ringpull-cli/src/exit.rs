//! Exit codes, and which error gets which.

use std::{io, process::ExitCode};

use ringpull::{
    Error, FlushError, Problem, SendError, SendErrorKind, Stall,
    admin::{self, ErrorKind},
};
use ringpull_core::unstable::wire::code::response;

/// The end of `--help`.
pub(crate) const HELP: &str = "\
Exit codes:
  0  Done, or stopped by a bound, SIGINT, SIGTERM or a closed output pipe
  1  Any other failure; for doctor, a problem was found; sending or a change was interrupted
  2  A bad argument, name, filter or file
  3  A name server or broker cannot be reached
  4  Access was refused";

/// The discriminant is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Other = 1,
    Usage = 2,
    Unreachable = 3,
    Denied = 4,
}

/// The user gave something that cannot work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

/// A broker is known to be missing, though no request to it failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(pub(crate) String);

impl Failure {
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        if error.is::<Usage>() {
            return Self::Usage;
        }
        if error.is::<Unreachable>() {
            return Self::Unreachable;
        }
        if let Some(error) = error.downcast_ref() {
            return Self::of_consumer(error);
        }
        if let Some(problem) = error.downcast_ref() {
            return Self::of_problem(problem);
        }
        let unheard = error.downcast_ref().map(|it: &FlushError| &it.first);
        if let Some(error) = unheard.or(error.downcast_ref()) {
            return Self::of_producer(error);
        }
        match error.downcast_ref().map(admin::Error::kind) {
            Some(ErrorKind::Invalid) => Self::Usage,
            Some(ErrorKind::Unreachable) => Self::Unreachable,
            Some(ErrorKind::Denied) => Self::Denied,
            _ => Self::Other,
        }
    }

    fn of_consumer(error: &Error) -> Self {
        match error {
            Error::Invalid { .. } | Error::FilterRefused { .. } => Self::Usage,
            Error::NameServerUnreachable(_) => Self::Unreachable,
            Error::CredentialsRefused(_)
            | Error::GroupRefused { .. }
            | Error::TopicRefused { .. } => Self::Denied,
            _ => Self::Other,
        }
    }

    fn of_producer(error: &SendError) -> Self {
        match error.kind() {
            SendErrorKind::Invalid => Self::Usage,
            SendErrorKind::Unreachable => Self::Unreachable,
            SendErrorKind::Denied => Self::Denied,
            _ => Self::Other,
        }
    }

    fn of_problem(problem: &Problem) -> Self {
        match problem {
            Problem::Refused(error) => Self::of_consumer(error),
            Problem::NoNameServer(_)
            | Problem::BrokerUnavailable(_)
            | Problem::Queue(_, Stall::Unreachable) => Self::Unreachable,
            Problem::Queue(_, Stall::Refused(response::NO_PERMISSION)) => Self::Denied,
            _ => Self::Other,
        }
    }
}

impl From<Failure> for ExitCode {
    fn from(failure: Failure) -> Self {
        Self::from(failure as u8)
    }
}

/// The error and its causes, on one line. The library's errors already quote their own.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.ends_with(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Whoever read our output has gone, as `head` does.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}
