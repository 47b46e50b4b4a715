//! What a consumer reports, and how the machines' events map onto that.

use core::fmt;

use crate::allocation::{AllocationError, Queue};
use crate::group::{Refusal, Table};
use crate::pull::Operation;
use crate::{group, pull, wire};

/// Why a record cannot be handed to the handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Defect {
    /// The record has this many bytes, which is more than `RECEIVE`.
    #[error("a record of {0} bytes exceeds the receive buffer")]
    TooLarge(usize),
    /// The body is compressed, and there is no buffer to expand it into, or no feature for its codec.
    #[error("the body is compressed")]
    Compressed,
    /// The body does not match its checksum.
    #[error("the body does not match its checksum")]
    BadChecksum,
    /// The record is a batch whose entries do not parse.
    #[error("the batch's entries do not parse")]
    BadBatch,
    /// The body does not fit the buffer that it is expanded into.
    #[error("the expanded body exceeds its buffer")]
    ExpandsTooFar,
    /// The body is not what its codec writes.
    #[error("the compressed body does not parse")]
    BadCompression,
}

/// A change or a fault. After a fault the consumer keeps trying. Fixed texts are for people to
/// read, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event<'a> {
    /// Consumption of a queue begins, or begins anew after its offset was moved.
    #[non_exhaustive]
    Taken {
        /// The queue.
        queue: Queue<'a>,
        /// The first offset to be read.
        offset: u64,
    },
    /// A queue is no longer ours.
    #[non_exhaustive]
    Released {
        /// The queue.
        queue: Queue<'a>,
    },
    /// A record was not handled, and [the policy](super::Config::undeliverable) applies to it.
    #[non_exhaustive]
    Undeliverable {
        /// Its queue.
        queue: Queue<'a>,
        /// Its position there.
        offset: u64,
        /// What is wrong with it.
        defect: Defect,
    },
    /// A request failed. Most kinds are reported once for a run of failures.
    #[non_exhaustive]
    Failed {
        /// What was asked for.
        request: &'static str,
        /// The server's [response code](wire::code::response), or `None` if there was no answer.
        code: Option<i32>,
    },
    /// A server sent bytes that do not parse.
    Malformed(wire::Error),
    /// This parameter of [`Memory`](super::Memory) is too small for what a server sent or for our
    /// share of the queues. Until it is raised, some messages may not be consumed.
    TooSmall(&'static str),
    /// The allocation strategy failed. We keep the queues that we have.
    AllocationFailed(AllocationError),
    /// Something else that needs an operator's eye.
    #[non_exhaustive]
    Warning {
        /// What happened.
        text: &'static str,
        /// The topic or broker concerned, or empty.
        name: &'a str,
        /// The queue and the offset concerned.
        position: Option<(u32, u64)>,
    },
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taken { queue, offset } => write!(f, "took {queue} at offset {offset}"),
            Self::Released { queue } => write!(f, "released {queue}"),
            Self::Undeliverable {
                queue,
                offset,
                defect,
            } => write!(f, "cannot deliver offset {offset} of {queue}: {defect}"),
            Self::Failed { request, code } => match code {
                Some(code) => write!(f, "{request} failed with code {code}"),
                None => write!(f, "{request} got no answer"),
            },
            Self::Malformed(error) => write!(f, "a server's bytes do not parse: {error}"),
            Self::TooSmall(size) => write!(f, "the memory's {size} is too small"),
            Self::AllocationFailed(error) => write!(f, "cannot divide the queues: {error}"),
            Self::Warning {
                text,
                name,
                position,
            } => match position {
                Some((id, offset)) => write!(f, "{text}: {name}, queue {id}, offset {offset}"),
                None if name.is_empty() => f.write_str(text),
                None => write!(f, "{text}: {name}"),
            },
        }
    }
}

impl<'a> Event<'a> {
    fn failed(request: &'static str, code: Option<i32>) -> Self {
        Self::Failed { request, code }
    }

    pub(super) fn warning(text: &'static str, name: &'a str) -> Self {
        Self::Warning {
            text,
            name,
            position: None,
        }
    }

    pub(super) fn warning_at(text: &'static str, queue: Queue<'a>, offset: u64) -> Self {
        Self::Warning {
            text,
            name: queue.topic(),
            position: Some((queue.id(), offset)),
        }
    }

    pub(super) fn of_group(event: group::Event<'a>) -> Option<Self> {
        use group::Event as Group;
        let (text, name) = match event {
            Group::Started | Group::Left => return None,
            // Each of its routes was reported as malformed.
            Group::RouteUnusable { .. } => return None,
            Group::Failed { request, code, .. } => return Some(Self::failed(request, code)),
            Group::Malformed { peer, error, .. } => {
                return Some(match (error, peer) {
                    (wire::Error::Full, group::Peer::NameServer(_)) => {
                        Self::TooSmall("BROKERS or NAME")
                    }
                    (wire::Error::Full, _) => Self::TooSmall("MEMBERS or NAME"),
                    _ => Self::Malformed(error),
                });
            }
            Group::Full { table, .. } => {
                return Some(Self::TooSmall(match table {
                    Table::Brokers => "BROKERS",
                    Table::Queues => "QUEUES",
                }));
            }
            Group::AllocationFailed { error, .. } => return Some(Self::AllocationFailed(error)),
            Group::NoNameServer => ("no name server answers", ""),
            Group::TopicMissing { topic } => ("the topic does not exist", topic),
            Group::EndUnknown { topic } => ("the end is unknown; history may be read", topic),
            Group::NotListed { broker } => ("the broker does not list this member", broker),
            Group::ListedTwice { broker } => ("the broker lists this member twice", broker),
            // Only a host compares subscriptions.
            Group::Mismatch { .. } => return None,
            Group::Refused { refusal, topic } => {
                let text = match refusal {
                    Refusal::Credentials => "the broker refuses the credentials",
                    Refusal::Group => "the broker refuses the group",
                    Refusal::Topic => "the broker refuses the topic",
                    _ => "the broker refuses the filter",
                };
                (text, topic.unwrap_or(""))
            }
        };
        Some(Self::warning(text, name))
    }

    /// `committed` stands in for an event that names no offset.
    pub(super) fn of_queue(event: pull::Event, queue: Queue<'a>, committed: u64) -> Self {
        use pull::Event as Of;
        let (text, offset) = match event {
            Of::Started { offset } => return Self::Taken { queue, offset },
            Of::FenceDenied { code } => return Self::failed("fence", Some(code)),
            Of::Failed { operation, code } => {
                let request = match operation {
                    Operation::Lock => "fence",
                    Operation::FindStart => "start offset",
                    Operation::Pull => "pull",
                    Operation::Commit => "commit",
                    Operation::SendBack => "send-back",
                    Operation::RetryCopy => "retry copy",
                };
                return Self::failed(request, code);
            }
            Of::BadReply { cursor } => ("a pull's reply is unusable", cursor),
            Of::Gap(gap) => ("the broker has no messages before the offset", gap.end),
            Of::Reset { to, .. } => ("an operator moved the offset", to),
            Of::Replaced { to, .. } => ("the queue was replaced or cut short", to),
            Of::FellBack { committed, .. } => ("the stored offset fell; rewriting", committed),
            Of::Overtaken { stored } => ("another has stored a later offset", stored),
            Of::DeadLettered { offset, .. } => ("the message is dead-lettered", offset),
            Of::FenceTimedOut => ("the previous owner did not let go", committed),
            Of::LockLost => ("the lock is lost", committed),
            Of::Expired => ("no pull is answered; starting afresh", committed),
            Of::GaveUp { offset } => ("the message is dropped", offset),
            Of::DrainTimedOut { offset, .. } => ("handed over unfinished", offset),
            Of::CommitLost { offset } => ("the last commit is unconfirmed", offset),
        };
        Self::warning_at(text, queue, offset)
    }
}
