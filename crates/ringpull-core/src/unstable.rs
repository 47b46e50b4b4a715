//! What ringpull's own crates need beyond the documented API. It changes in any release.
#![allow(missing_docs)]

pub use crate::assignment::*;
pub use crate::call::{Addressee, MASTER, Millis, NEVER, Replicas, Unsent};
pub use crate::group::Group;
pub use crate::pull::Queue;
pub use crate::settings::*;
pub use crate::tables::*;
pub use crate::text::Text;

pub mod cluster {
    pub use crate::cluster::*;
}

pub mod filter {
    pub use crate::filter::*;
}

pub mod group {
    pub use crate::group::*;
}

pub mod name {
    pub use crate::name::*;
}

pub mod pull {
    pub use crate::pull::*;
}

pub mod wire {
    pub use crate::wire::facts::{FactReader, Facts, TopicKind};
    pub use crate::wire::found::Found;
    pub use crate::wire::frame::{FrameReader, Part};
    pub use crate::wire::frame_writer::PROTOCOL_VERSION;
    pub use crate::wire::header::Language;
    pub use crate::wire::plain::PlainRecord;
    pub use crate::wire::prefix::Prefix;
    pub use crate::wire::readers::{
        MembersReader, ResetItem, ResetReader, RouteItem, RouteReader, SubscriptionItem,
        SubscriptionTableReader,
    };
    pub use crate::wire::record::{Layout, RecordHead, RecordTail};
    pub use crate::wire::record_writer::{NewRecord, encode_batch_entry, encode_property};
    pub use crate::wire::reply::Reply;
    pub use crate::wire::request::{Envelope, Request};
    pub use crate::wire::request_body::*;
    pub use crate::wire::retry_copy::{Content, Extent, Origin, RetryCopy};
    pub use crate::wire::sign::{Credentials, SIGNATURE_BYTES, Signer, without_line_end};
    pub use crate::wire::*;

    pub mod json {
        pub use crate::wire::json::*;
    }

    pub mod operator {
        pub use crate::wire::operator::*;
    }

    pub mod sys_flag {
        pub use crate::wire::sys_flag::*;
    }
}
