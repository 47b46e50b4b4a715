//! What a sender is told: a receipt, an error, or the counts of both.

use std::fmt::{self, Display};
use std::sync::Arc;

use ringpull_core::unstable::send::{Durability, MessageId};
use ringpull_core::wire::code::response;

use crate::base::queue::MessageQueue;

/// What a broker said of one request's messages.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) queue: MessageQueue,
    /// That of the first. The others follow it.
    pub(super) offset: Option<u64>,
    pub(super) durability: Durability,
    pub(super) may_be_repeated: bool,
}

/// How the messages of one request have ended.
pub(super) type Ending = Result<Arc<Stored>, SendError>;

/// A broker has stored the message. Consumers get it whatever its [`durability`](Self::durability),
/// so sending it again would repeat it.
#[derive(Clone)]
pub struct Receipt {
    id: MessageId,
    stored: Arc<Stored>,
    /// The message's place in its request.
    index: u32,
}

impl Receipt {
    pub(super) fn new(id: MessageId, stored: Arc<Stored>, index: u32) -> Self {
        Self { id, stored, index }
    }

    /// What [`Message::id`](crate::Message::id) and Java's `getMsgId` give for the message.
    pub fn id(&self) -> String {
        text_of(self.id)
    }

    /// The queue that holds the message, or that will once its delay is over.
    pub fn queue(&self) -> &MessageQueue {
        &self.stored.queue
    }

    /// The message's offset in that queue. A delayed one has none yet, and neither has one in a
    /// static topic's queue while that is being moved.
    pub fn offset(&self) -> Option<u64> {
        self.stored.offset?.checked_add(self.index.into())
    }

    /// Whether the broker flushed and replicated the message, as far as it is set to before it answers.
    pub fn durability(&self) -> Durability {
        self.stored.durability
    }

    /// Whether an earlier attempt got no clear answer. The message may then be stored twice, with one id.
    pub fn may_be_repeated(&self) -> bool {
        self.stored.may_be_repeated
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("id", &self.id())
            .field("queue", self.queue())
            .field("offset", &self.offset())
            .field("durability", &self.durability())
            .field("may_be_repeated", &self.may_be_repeated())
            .finish()
    }
}

pub(super) fn text_of(id: MessageId) -> String {
    id.digits().into_iter().map(char::from).collect()
}

/// What kind of thing kept a message from its receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendErrorKind {
    /// The topic's name, the body or a property cannot be sent.
    Invalid,
    /// [`Producer::try_enqueue`](crate::Producer::try_enqueue) found the memory budget used up.
    Full,
    /// The topic does not exist, and was not to be created or could not be.
    TopicMissing,
    /// The topic, or the queue that the message is bound to, was read-only or without a master for
    /// the whole time-out.
    NotWritable,
    /// No name server or broker answered within the time-out.
    Unreachable,
    /// The time ran out behind other messages.
    TimedOut,
    /// Access control or the topic's permissions forbid it.
    Denied,
    /// A broker refuses with this response code.
    Refused(i32),
    /// The cluster cannot do it: a timed message met a 4.9 broker, or the topic's route is unusable.
    Unsupported,
    /// The producer was shut down, or has failed.
    Stopped,
}

/// A message got no receipt. The text names the topic, the server and the cause, and holds no secret.
#[derive(Clone, Debug)]
pub struct SendError {
    kind: SendErrorKind,
    may_be_stored: bool,
    text: Arc<str>,
}

impl SendError {
    #[cold]
    pub(super) fn new(kind: SendErrorKind, topic: &str, cause: impl Display) -> Self {
        Self {
            kind,
            may_be_stored: false,
            text: format!("cannot send to topic {topic:?}: {cause}").into(),
        }
    }

    /// For the messages that a producer holds when its thread fails.
    pub(super) fn failed(cause: impl Display) -> Self {
        Self {
            kind: SendErrorKind::Stopped,
            may_be_stored: true,
            text: format!("the producer has failed: {cause}").into(),
        }
    }

    pub(super) fn stopped(topic: &str) -> Self {
        Self::new(SendErrorKind::Stopped, topic, "the producer has stopped")
    }

    pub(super) fn with_doubt(self, may_be_stored: bool) -> Self {
        Self {
            may_be_stored,
            ..self
        }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> SendErrorKind {
        self.kind
    }

    /// Whether some attempt got no clear answer. If not, no consumer will ever see the message.
    pub fn may_be_stored(&self) -> bool {
        self.may_be_stored
    }

    /// Whether sending the message again may succeed, with nothing mended by anyone.
    pub fn is_retryable(&self) -> bool {
        use SendErrorKind::{Full, NotWritable, Refused, TimedOut, Unreachable};
        match self.kind {
            Refused(code) => matches!(
                code,
                response::SYSTEM_ERROR
                    | response::BUSY
                    | response::SERVICE_NOT_AVAILABLE
                    | response::NOT_LEADER
                    | response::GO_AWAY
            ),
            kind => matches!(kind, Full | NotWritable | Unreachable | TimedOut),
        }
    }
}

impl Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        match self.may_be_stored {
            true => f.write_str("; the message may have been stored"),
            false => Ok(()),
        }
    }
}

impl std::error::Error for SendError {}

/// Messages failed, and nobody was waiting to hear of it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{messages} messages got no receipt: {first}")]
#[non_exhaustive]
pub struct FlushError {
    /// How many.
    pub messages: u64,
    /// The error of the first.
    #[source]
    pub first: SendError,
}

/// A producer's counts, since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ProducerStats {
    /// Messages that got a receipt, whatever their durability.
    pub stored: u64,
    /// Those of them that are [`Durability::NotFlushed`].
    pub unflushed: u64,
    /// Those of them that are [`Durability::NotReplicated`].
    pub unreplicated: u64,
    /// Messages that were accepted, and ended with an error.
    pub failed: u64,
    /// Messages that were accepted, and have not ended.
    pub pending: u64,
    /// What those take of the memory budget.
    pub pending_bytes: usize,
    /// The requests that brokers stored. `stored` over this is the mean size of a batch.
    pub requests: u64,
}

impl ProducerStats {
    pub(super) fn count(&mut self, messages: u64, ending: &Ending) {
        self.pending -= messages;
        let Ok(stored) = ending else {
            self.failed += messages;
            return;
        };
        self.stored += messages;
        self.requests += 1;
        match stored.durability {
            Durability::NotFlushed => self.unflushed += messages,
            Durability::NotReplicated => self.unreplicated += messages,
            _ => {}
        }
    }
}
