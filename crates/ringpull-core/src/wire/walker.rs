//! Gives each JSON token its path, so that a body's reader is one `match`.

use super::{
    Error, HAS_OS, Str,
    json::{Token, Tokenizer},
};

/// The deepest path that any reader matches.
const MAX_PATH: usize = 4;

/// One step of a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Step {
    /// An array's element, or the value of any key not listed here.
    #[default]
    Other,
    /// Inside an object that serves as a key.
    InKey,
    Brokers,
    Addresses,
    BrokerName,
    Queues,
    ReadQueues,
    WriteQueues,
    Perm,
    Members,
    Locked,
    Offsets,
    Topic,
    QueueId,
    Offset,
    Subscriptions,
    Expression,
    ExpressionType,
    Version,
    Attributes,
    Spans,
    Delay,
    Mappings,
    Scope,
    Epoch,
    TotalQueues,
    LedQueues,
    MayAct,
}

const KEYS: &[(&str, Step)] = &[
    ("brokerDatas", Step::Brokers),
    ("brokerAddrs", Step::Addresses),
    ("brokerName", Step::BrokerName),
    ("queueDatas", Step::Queues),
    ("readQueueNums", Step::ReadQueues),
    ("writeQueueNums", Step::WriteQueues),
    ("perm", Step::Perm),
    ("consumerIdList", Step::Members),
    ("lockOKMQSet", Step::Locked),
    ("offsetTable", Step::Offsets),
    ("topic", Step::Topic),
    ("queueId", Step::QueueId),
    ("offset", Step::Offset),
    ("attributes", Step::Attributes),
    ("consumeTimeSpanSet", Step::Spans),
    ("delayTime", Step::Delay),
    ("topicQueueMappingByBroker", Step::Mappings),
];

/// The keys of bodies that firmware never asks for.
const HOST_KEYS: &[(&str, Step)] = &[
    ("brokerAddrTable", Step::Brokers),
    ("subscriptionTable", Step::Subscriptions),
    ("subString", Step::Expression),
    ("expressionType", Step::ExpressionType),
    ("subVersion", Step::Version),
    ("scope", Step::Scope),
    ("epoch", Step::Epoch),
    ("totalQueues", Step::TotalQueues),
    ("currIdMap", Step::LedQueues),
    ("enableActingMaster", Step::MayAct),
];

/// What was found at a path.
#[derive(Clone, Copy, Debug)]
pub(super) enum Found<'a> {
    /// The key that is the path's last step.
    Key(Str<'a>),
    /// A string or number.
    Value(Str<'a>),
    /// The value `true`. Firmware reads none.
    True,
    /// The end of an object that is a value.
    End,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Walker {
    tokens: Tokenizer,
    path: [Step; MAX_PATH],
}

impl Walker {
    pub(super) fn is_complete(&self) -> bool {
        self.tokens.is_complete()
    }

    pub(super) fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<(&[Step], Found<'a>)>, Error> {
        loop {
            let outer = self.tokens.depth();
            let Some(token) = self.tokens.next(input)? else {
                return Ok(None);
            };
            let depth = self.tokens.depth();
            let found = match token {
                Token::ObjectStart => None,
                _ if outer == 0 => return Err(Error::NotAnObject),
                Token::KeyStart => self.enter(outer, Step::InKey),
                Token::KeyEnd | Token::ArrayStart => self.enter(depth, Step::Other),
                Token::Key(key) => {
                    let find = |keys: &'static [(&str, Step)]| keys.iter().find(|it| key.is(it.0));
                    let known = find(KEYS).or_else(|| HAS_OS.then(|| find(HOST_KEYS))?);
                    self.enter(depth, known.map_or(Step::Other, |(_, step)| *step));
                    Some(Found::Key(key))
                }
                Token::String(value) | Token::Number(value) => Some(Found::Value(value)),
                Token::ObjectEnd => Some(Found::End),
                Token::Bool(true) if HAS_OS => Some(Found::True),
                Token::ArrayEnd | Token::Bool(_) | Token::Null => None,
            };
            if let Some(found) = found.filter(|_| depth <= MAX_PATH) {
                return Ok(self.path.get(..depth).map(|path| (path, found)));
            }
        }
    }

    /// Sets the step taken inside the container at `depth`. That alone finds nothing.
    fn enter(&mut self, depth: usize, step: Step) -> Option<Found<'static>> {
        *self.path.get_mut(depth.checked_sub(1)?)? = step;
        None
    }
}
