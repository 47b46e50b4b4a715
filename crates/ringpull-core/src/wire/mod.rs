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
pub(crate) mod batch;
pub mod code;
mod cursor;
mod error;
pub(crate) mod facts;
pub(crate) mod found;
pub(crate) mod frame;
pub(crate) mod frame_writer;
pub(crate) mod header;
pub(crate) mod json;
pub(crate) mod logical;
pub(crate) mod operator;
pub(crate) mod plain;
pub(crate) mod pop;
pub(crate) mod prefix;
mod properties;
pub mod property;
pub(crate) mod proxy;
pub(crate) mod readers;
pub(crate) mod record;
pub(crate) mod record_writer;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod request_body;
pub(crate) mod retry_copy;
pub(crate) mod sign;
mod string;
pub(crate) mod survey;
pub(crate) mod sys_flag;
mod target;
mod walker;

pub use batch::{BatchEntries, BatchEntry};
pub use error::Error;
pub(crate) use facts::{FactReader, Facts, TopicKind};
pub(crate) use found::Found;
pub use frame::Frame;
pub use frame_writer::{FrameWriter, Head};
pub(crate) use header::Language;
pub use header::{Fields, Header};
pub(crate) use prefix::Prefix;
pub use prefix::{Format, MAX_FRAME_BYTES};
pub use properties::{Properties, PropertyIter};
pub(crate) use readers::{
    MappingItem, MembersReader, ResetItem, ResetReader, RouteItem, RouteReader,
    SubscriptionTableReader,
};
pub use record::{Compression, OffsetId, Record, Records, body_crc};
pub(crate) use record::{Layout, RecordHead};
pub(crate) use reply::Reply;
pub(crate) use request::{Envelope, Request};
pub(crate) use request_body::{ConsumeFrom, Locks, Subscription, Subscriptions, write_queue};
pub(crate) use retry_copy::{Content, Extent, Origin, RetryCopy};
pub(crate) use sign::{Credentials, SIGNATURE_BYTES, Signer, without_line_end};
pub use string::{Chars, Str};
pub(crate) use target::{Digits, HAS_OS};
