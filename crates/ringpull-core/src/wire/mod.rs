//! RocketMQ's remoting protocol as bytes: frames, stored records and its dialect of JSON.
//!
//! Parsers borrow their input and never panic. Writers append to a
//! [`List`](crate::storage::List) and leave it as it was when they fail.
//!
//! # Streaming
//!
//! A parser that takes `input: &mut &[u8]` advances it past what it consumed and leaves an
//! incomplete tail. Present that tail again with more bytes appended. After an error the stream
//! cannot be resumed.

mod append;
mod batch;
pub mod code;
mod cursor;
mod error;
mod found;
mod frame;
mod frame_writer;
mod header;
pub mod json;
#[doc(hidden)]
pub mod operator;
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
pub mod sys_flag;
mod walker;

pub use batch::{BatchEntries, BatchEntry};
pub use error::Error;
pub use frame::{Format, Frame, FrameReader, MAX_FRAME_BYTES, Part, Prefix};
pub use frame_writer::{FrameWriter, Head, PROTOCOL_VERSION};
pub use header::{Fields, Header, Language};
pub use properties::{Properties, PropertyIter};
pub use record::{
    Compression, Layout, OffsetId, Record, RecordHead, RecordTail, Records, body_crc,
};
pub use sign::{Credentials, SIGNATURE_BYTES, Signer};
pub use string::{Chars, Str};
#[doc(hidden)]
pub use {
    found::Found,
    readers::{
        LockReader, MembersReader, ResetItem, ResetReader, RouteItem, RouteReader, StatsItem,
        StatsReader, SubscriptionItem, SubscriptionTableReader,
    },
    record_writer::{NewRecord, encode_batch_entry, encode_property},
    reply::Reply,
    request::{ConsumeFrom, Envelope, Request, Subscription, Subscriptions},
    request_body::write_queue,
};
