//! RocketMQ's remoting protocol as bytes: frames, and the stored records in a pull's reply.
//!
//! Parsers borrow their input and never panic. A [`FrameWriter`] appends to a
//! [`List`](crate::storage::List), and leaves it as it was when it fails.
//!
//! ```
//! use ringpull_core::wire::{Frame, MAX_FRAME_BYTES, Records, code};
//!
//! # let received = include_bytes!("../../tests/wire_support/pull-5.5.0.bin");
//! let (reply, _size) = Frame::parse(received, MAX_FRAME_BYTES)?.expect("the frame is whole");
//! assert_eq!(reply.header.code(), code::response::SUCCESS);
//! for record in Records::new(reply.body) {
//!     let record = record?;
//!     assert!(record.crc_is_valid());
//!     println!("{} bytes at offset {}", record.body().len(), record.queue_offset());
//! }
//! # Ok::<(), ringpull_core::wire::Error>(())
//! ```

// A streaming parser takes `input: &mut &[u8]`, advances it past what it consumed and leaves an
// incomplete tail, to be presented again with more bytes appended. An error ends the stream.

mod append;
mod batch;
pub mod code;
mod cursor;
mod error;
mod facts;
mod found;
mod frame;
mod frame_writer;
mod header;
#[doc(hidden)]
pub mod json;
#[doc(hidden)]
pub mod operator;
mod plain;
mod properties;
pub mod property;
mod readers;
mod record;
mod record_writer;
mod reply;
mod request;
mod request_body;
mod retry_copy;
mod sign;
mod string;
#[doc(hidden)]
pub mod sys_flag;
mod walker;

pub use batch::{BatchEntries, BatchEntry};
pub use error::Error;
pub use frame::{Format, Frame, MAX_FRAME_BYTES};
pub use frame_writer::{FrameWriter, Head};
pub use header::{Fields, Header};
pub use properties::{Properties, PropertyIter};
pub use record::{Compression, OffsetId, Record, Records, body_crc};
pub use string::{Chars, Str};
#[doc(hidden)]
pub use {
    facts::{FactReader, Facts, TopicKind},
    found::Found,
    frame::{FrameReader, Part, Prefix},
    frame_writer::PROTOCOL_VERSION,
    header::Language,
    plain::PlainRecord,
    readers::{
        MembersReader, ResetItem, ResetReader, RouteItem, RouteReader, StatsItem, StatsReader,
        SubscriptionItem, SubscriptionTableReader,
    },
    record::{Layout, RecordHead, RecordTail},
    record_writer::{NewRecord, encode_batch_entry, encode_property},
    reply::Reply,
    request::{ConsumeFrom, Envelope, Request, Subscription, Subscriptions},
    request_body::write_queue,
    retry_copy::{Content, Extent, Origin, RetryCopy},
    sign::{Credentials, SIGNATURE_BYTES, Signer, without_line_end},
};
