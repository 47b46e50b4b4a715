//! How a send ends, and what a broker's answer to one attempt means.

use core::fmt;

use crate::wire::code::response;
use crate::wire::{Error, HAS_OS, Header, proxy};

/// A broker has stored the message. Consumers get it whatever its [`Durability`], so sending it again
/// would repeat it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Receipt {
    /// The queue's id on its broker.
    pub queue_id: u32,
    /// The position in that queue. For a delayed message it is one in the broker's own waiting queue.
    pub offset: Option<u64>,
    /// How safe the message is.
    pub durability: Durability,
    /// An earlier attempt got no clear answer, so the message may be stored twice, with one id.
    pub may_be_repeated: bool,
}

/// How safe a stored message is from a crash of its broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Durability {
    /// As safe as the broker is set to make it.
    AsConfigured,
    /// The broker is set to flush before it answers, and that timed out.
    NotFlushed,
    /// The broker is set to wait for a slave, and has none or timed out.
    NotReplicated,
}

/// A message got no receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct SendError {
    /// Why its last attempt failed, or why there was none.
    pub cause: SendFault,
    /// Some attempt got no clear answer. If not, no consumer will ever see the message.
    pub may_be_stored: bool,
}

impl From<SendFault> for SendError {
    fn from(cause: SendFault) -> Self {
        Self {
            cause,
            may_be_stored: false,
        }
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.may_be_stored {
            true => "may have been stored",
            false => "was not stored",
        };
        write!(f, "{}; the message {verdict}", self.cause)
    }
}

impl core::error::Error for SendError {}

/// Why a message got no receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SendFault {
    /// Brokers would refuse the topic's name.
    #[error("a topic's name is 1 to 127 of A-Z a-z 0-9 _ - | %")]
    BadTopic,
    /// A 5.x broker stores no empty body.
    #[error("the body is empty")]
    EmptyBody,
    /// The tag, a key or a property could not be read back as it was given.
    #[error("a property is empty, or it or the tag or a key contains byte 0x01 or 0x02")]
    BadProperty,
    /// The producer holds all the messages that it can. Send it again when one has ended.
    #[error("too many messages await their receipts")]
    Backlog,
    /// This size of the producer's memory is too small for the message or its topic's route.
    #[error("the memory's {0} is too small")]
    TooSmall(&'static str),
    /// No name server answered in time.
    #[error("no name server answers")]
    NoNameServer,
    /// The name servers do not know the topic.
    #[error("the topic does not exist")]
    TopicMissing,
    /// The name servers' answer does not parse.
    #[error("the topic's route does not parse: {0}")]
    BadRoute(Error),
    /// The topic is read-only, or its brokers have no master.
    #[error("the topic has no writable queue on a master")]
    NotWritable,
    /// No broker could be reached, or none answered in time.
    #[error("the broker does not answer")]
    NoAnswer,
    /// The time ran out behind earlier messages.
    #[error("earlier messages took all the time")]
    NoTurn,
    /// The message is for a time, and the broker would deliver it at once.
    #[error("timed delivery needs a 5.x broker")]
    NoTimers,
    /// A broker answered with this [response code](crate::wire::code::response).
    #[error("the broker refuses with code {0}")]
    Refused(i32),
}

/// What a response code says of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Stored(Durability),
    /// A later attempt may succeed, on this broker too.
    Passing {
        may_be_stored: bool,
    },
    /// The broker works, but our route is out of date: the topic or the queue has gone.
    Stale,
    /// This broker will go on refusing the topic or the message, but another may not.
    NotHere,
    /// The fault lies in the request, and not with the broker. If it is a batch, smaller ones may pass.
    Never,
    /// A proxy finds that the request's header does not suit the topic's `message.type`.
    Mistyped(Mistype),
}

/// A proxy types a request by its header: a lone message with a sharding key is `FIFO`, and any batch
/// is `NORMAL`. Whether a message went alone depends on the load, and its fate must not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mistype {
    /// The topic is `FIFO`. A batch could say so only with one key, which older brokers would put in place of
    /// each entry's own.
    NeedsSingles,
    /// The topic is `NORMAL`, and the message has a sharding key.
    NeedsBatch,
    /// The topic is missing, or is for delayed messages alone, or for none.
    Hopeless,
}

impl Verdict {
    /// With the code that names the cause best.
    pub(super) fn of(header: &Header<'_>) -> (Self, i32) {
        let says = |text| HAS_OS && header.remark().contains(text);
        let code = match proxy::broker_code(header) {
            // Any exception gives this code, and so do refusals that have none of their own.
            response::SYSTEM_ERROR if says("AclException") => response::NO_PERMISSION,
            response::SYSTEM_ERROR if says("size exceeded") => response::MESSAGE_ILLEGAL,
            response::SYSTEM_ERROR if says("request queueId[") => response::INVALID_PARAMETER,
            code => code,
        };
        let verdict = match code {
            response::SUCCESS => Self::Stored(Durability::AsConfigured),
            response::FLUSH_DISK_TIMEOUT => Self::Stored(Durability::NotFlushed),
            response::SLAVE_NOT_AVAILABLE | response::FLUSH_SLAVE_TIMEOUT => {
                Self::Stored(Durability::NotReplicated)
            }
            response::SYSTEM_ERROR if says("timer message is not enabled") => Self::Never,
            // The exception may have been thrown after the append.
            response::SYSTEM_ERROR => Self::Passing {
                may_be_stored: true,
            },
            response::BUSY | response::SERVICE_NOT_AVAILABLE | response::GO_AWAY => Self::Passing {
                may_be_stored: false,
            },
            response::TOPIC_NOT_FOUND | response::INVALID_PARAMETER | response::NOT_LEADER => {
                Self::Stale
            }
            response::MESSAGE_ILLEGAL if says("TopicMessageType") => Self::Mistyped(match () {
                () if says("is FIFO, but actual type is NORMAL") => Mistype::NeedsSingles,
                () if says("is NORMAL, but actual type is FIFO") => Mistype::NeedsBatch,
                () => Mistype::Hopeless,
            }),
            response::MESSAGE_ILLEGAL => Self::Never,
            _ => Self::NotHere,
        };
        (verdict, code)
    }
}
