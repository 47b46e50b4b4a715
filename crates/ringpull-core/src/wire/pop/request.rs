//! The requests of POP.

use core::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::receipt::{Item, Mark, Receipt};
use crate::storage::List;
use crate::wire::code::request as code;
use crate::wire::json::Writer;
use crate::wire::{Digits, Error, FrameWriter, Subscription};

/// An entry of a batch has a bit for each offset from its receipt's start, and at most this many.
pub const MAX_ACK_SPAN: u64 = 6144;
const BITS_BYTES: usize = MAX_ACK_SPAN as usize / 8;

/// Who pops what, and where.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Source<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub broker: &'a str,
}

/// The entries of a batch of acknowledgements, wherever the caller keeps them.
pub trait AckEntries {
    /// Passes each to `visit`. None may be empty, or span more than [`MAX_ACK_SPAN`].
    fn for_each(&self, visit: &mut dyn FnMut(&Item));
}

impl fmt::Debug for dyn AckEntries + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        self.for_each(&mut |item| _ = list.entry(item));
        list.finish()
    }
}

/// A request that only a member which may pop makes. All but `Mode` go to a master.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum PopRequest<'a> {
    /// Answered with a body for [`ModeReader`](super::ModeReader), if the broker lists the member.
    Mode {
        client_id: &'a str,
        group: &'a str,
        topic: &'a str,
    },
    /// Takes messages from one queue or from all, and from the POP retry topic. A queue in which the
    /// group has no offset starts at its oldest message.
    Pop {
        group: &'a str,
        subscription: Subscription<'a>,
        queue_id: Option<u32>,
        max_messages: u32,
        invisible_ms: u32,
        hold_ms: u32,
    },
    /// Waits like a pop, and takes nothing.
    Watch { source: Source<'a>, hold_ms: u32 },
    Ack {
        source: Source<'a>,
        receipt: Receipt,
        offset: u64,
    },
    BatchAck {
        source: Source<'a>,
        entries: &'a dyn AckEntries,
    },
    /// Hides a message for so long from now, under a new receipt. Unless it `counts`, the message then
    /// comes back with the reconsume count that it has.
    Hide {
        source: Source<'a>,
        receipt: Receipt,
        offset: u64,
        invisible_ms: u32,
        counts: bool,
    },
    /// A pull of the one message before `to`. The KV service pops from where the last pull ended.
    Rewind {
        source: Source<'a>,
        mark: Mark,
        queue_id: u32,
        to: u64,
    },
    /// Asks for the group's offset in the POP retry topic of this form.
    RetryOffset { source: Source<'a>, mark: Mark },
    /// Asks where that topic ends.
    RetryEnd { source: Source<'a>, mark: Mark },
    /// Stores the group's offset there.
    RetryCommit {
        source: Source<'a>,
        mark: Mark,
        offset: u64,
    },
}

impl PopRequest<'_> {
    pub(in crate::wire) fn code(&self) -> i32 {
        match self {
            Self::Mode { .. } => code::QUERY_ASSIGNMENT,
            Self::Pop { .. } => code::POP,
            Self::Watch { .. } => code::NOTIFICATION,
            Self::Ack { .. } => code::ACK,
            Self::BatchAck { .. } => code::BATCH_ACK,
            Self::Hide { .. } => code::CHANGE_INVISIBLE_TIME,
            Self::Rewind { .. } => code::PULL,
            Self::RetryOffset { .. } => code::QUERY_OFFSET,
            Self::RetryEnd { .. } => code::MAX_OFFSET,
            Self::RetryCommit { .. } => code::COMMIT,
        }
    }

    pub(in crate::wire) fn write_fields<B: List<u8>>(&self, frame: &mut FrameWriter<'_, B>) {
        match *self {
            Self::Mode { .. } | Self::BatchAck { .. } => frame,
            Self::Pop {
                group,
                subscription,
                queue_id,
                max_messages,
                invisible_ms,
                hold_ms,
            } => frame
                .waiting(group, subscription.topic, queue_id, hold_ms)
                .number("maxMsgNums", max_messages.into())
                .number("invisibleTime", invisible_ms.into())
                .field("initMode", "0")
                .field("expType", subscription.expression_type())
                .field("exp", subscription.expression),
            Self::Watch { source, hold_ms } => {
                frame.waiting(source.group, source.topic, None, hold_ms)
            }
            Self::Ack {
                source,
                receipt,
                offset,
            } => frame.popped(source, receipt, offset),
            Self::Hide {
                source,
                receipt,
                offset,
                invisible_ms,
                counts,
            } => frame
                .popped(source, receipt, offset)
                .number("invisibleTime", invisible_ms.into())
                .field("suspend", if counts { "" } else { "true" }),
            // Before a queue's first message lies -1, to which the broker answers with the first.
            Self::Rewind {
                source,
                mark,
                queue_id,
                to,
            } => frame
                .real_queue(source, mark, queue_id)
                .number("queueOffset", to.cast_signed().saturating_sub(1))
                .field("maxMsgNums", "1")
                .field("sysFlag", "4")
                .field("commitOffset", "0")
                .field("suspendTimeoutMillis", "0")
                .field("subVersion", "0")
                .field("subscription", "*")
                .field("expressionType", "TAG"),
            Self::RetryOffset { source, mark } => frame
                .real_queue(source, mark, 0)
                .field("setZeroIfNotFound", "false"),
            Self::RetryCommit {
                source,
                mark,
                offset,
            } => frame
                .real_queue(source, mark, 0)
                .offset("commitOffset", offset),
            Self::RetryEnd { source, mark } => frame
                .pieces("topic", &mark.topic(source.group, source.topic))
                .field("queueId", "0"),
        };
    }

    pub(in crate::wire) fn write_body(&self, out: &mut impl List<u8>) -> Result<(), Error> {
        let mut json = Writer::new(out);
        match *self {
            // A broker answers only for strategies that it knows. The mode is the same under each.
            Self::Mode {
                client_id,
                group,
                topic,
            } => {
                json.begin_object()
                    .member("topic", topic)
                    .member("consumerGroup", group)
                    .member("clientId", client_id)
                    .member("strategyName", "AVG")
                    .member("messageModel", "CLUSTERING")
                    .end_object();
            }
            Self::BatchAck { source, entries } => {
                json.begin_object().member("brokerName", source.broker);
                json.key("acks").begin_array();
                entries.for_each(&mut |item| write_entry(&mut json, source, item));
                json.end_array().end_object();
            }
            _ => {}
        }
        json.finish()
    }
}

fn write_entry(json: &mut Writer<'_, impl List<u8>>, source: Source<'_>, item: &Item) {
    let receipt = item.receipt;
    let (mut bits, mut len) = ([0u8; BITS_BYTES], 0);
    for bit in item.offsets.iter().map(|it| (it - receipt.start) as usize) {
        debug_assert!(
            bit < BITS_BYTES * 8,
            "wider entries are acknowledged singly"
        );
        if let Some(byte) = bits.get_mut(bit / 8) {
            (*byte, len) = (*byte | 1 << (bit % 8), bit / 8 + 1);
        }
    }
    let mut text = [0; BITS_BYTES / 3 * 4];
    let len = STANDARD.encode_slice(&bits[..len], &mut text).unwrap_or(0);
    json.begin_object()
        .string_after(r#""c":"#, source.group)
        .string_after(r#","t":"#, source.topic)
        .string_after(r#","r":"#, receipt.mark.digit());
    json.fixed(r#","so":"#).number(receipt.start.cast_signed());
    json.fixed(r#","q":"#).number(receipt.queue_id.into());
    json.fixed(r#","rq":"#).number(receipt.revive_queue.into());
    json.fixed(r#","pt":"#).number(receipt.pop_time);
    json.fixed(r#","it":"#).number(receipt.invisible_ms);
    json.string_after(r#","b":"#, str::from_utf8(&text[..len]).unwrap_or_default())
        .end_object();
}

impl<B: List<u8>> FrameWriter<'_, B> {
    fn pieces(&mut self, name: &str, pieces: &[&str]) -> &mut Self {
        let value_at = self.begin_field(name);
        pieces.iter().for_each(|it| self.value(it.as_bytes()));
        self.end_field(value_at);
        self
    }

    /// With a `bornTime` of 0 the broker times the hold by its own clock, so ours may be wrong.
    fn waiting(&mut self, group: &str, topic: &str, queue: Option<u32>, hold_ms: u32) -> &mut Self {
        self.field("consumerGroup", group)
            .field("topic", topic)
            .number("queueId", queue.map_or(-1, i64::from))
            .number("pollTime", hold_ms.into())
            .field("bornTime", "0")
    }

    fn real_queue(&mut self, source: Source<'_>, mark: Mark, queue_id: u32) -> &mut Self {
        self.field("consumerGroup", source.group)
            .pieces("topic", &mark.topic(source.group, source.topic))
            .number("queueId", queue_id.into())
    }

    fn popped(&mut self, source: Source<'_>, receipt: Receipt, offset: u64) -> &mut Self {
        self.real_queue(source, receipt.mark, receipt.queue_id)
            .offset("offset", offset);
        let value_at = self.begin_field("extraInfo");
        let start = receipt.start.cast_signed();
        let revive_queue = receipt.revive_queue.into();
        for number in [start, receipt.pop_time, receipt.invisible_ms, revive_queue] {
            self.value(Digits::new().format(number).as_bytes());
            self.value(b" ");
        }
        for piece in [receipt.mark.digit(), " ", source.broker] {
            self.value(piece.as_bytes());
        }
        for number in [receipt.queue_id.into(), offset.cast_signed()] {
            self.value(b" ");
            self.value(Digits::new().format(number).as_bytes());
        }
        self.end_field(value_at);
        self
    }
}

#[cfg(test)]
mod tests {
    use std::string::String;
    use std::vec::Vec;

    use super::*;
    use crate::wire::{Envelope, Frame, Request};

    const SOURCE: Source<'_> = Source {
        group: "g",
        topic: "T",
        broker: "b",
    };
    const RECEIPT: Receipt = Receipt {
        mark: Mark::Retry,
        queue_id: 3,
        start: 40,
        pop_time: 1_798_604_442_633,
        invisible_ms: 8000,
        revive_queue: 2,
    };

    fn encode(request: &PopRequest<'_>) -> Vec<u8> {
        let mut out = Vec::new();
        let request = Request::Pop(request);
        request.encode(Envelope::default(), &mut out).unwrap();
        out
    }

    impl AckEntries for Item {
        fn for_each(&self, visit: &mut dyn FnMut(&Item)) {
            visit(self);
        }
    }

    #[test]
    fn a_bit_stands_for_an_offset_from_the_start_of_the_scan() {
        let item = Item {
            receipt: RECEIPT,
            offsets: [42, 47, 52, 57, 62].into_iter().collect(),
        };
        let bytes = encode(&PopRequest::BatchAck {
            source: SOURCE,
            entries: &item,
        });
        let (frame, _) = Frame::parse(&bytes, 1 << 20).unwrap().unwrap();
        assert_eq!(frame.header.code(), 200_151);
        assert_eq!(
            String::from_utf8_lossy(frame.body),
            r#"{"brokerName":"b","acks":[{"c":"g","t":"T","r":"1","so":40,"q":3,"rq":2,"pt":1798604442633,"it":8000,"b":"hBBC"}]}"#
        );
    }

    #[test]
    fn a_single_message_is_named_by_its_real_topic_and_its_handle() {
        let bytes = encode(&PopRequest::Ack {
            source: SOURCE,
            receipt: RECEIPT,
            offset: 42,
        });
        let (frame, _) = Frame::parse(&bytes, 1 << 20).unwrap().unwrap();
        let field = |name| frame.header.field(name).unwrap();
        assert!(field("topic").is("%RETRY%g_T"));
        assert!(field("extraInfo").is("40 1798604442633 8000 2 1 b 3 42"));
    }
}
