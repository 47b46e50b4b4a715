//! What ringpull's own crates need beyond the documented API. It changes in any release.
#![allow(missing_docs)]

pub use crate::assignment::*;
pub use crate::call::{Addressee, Destination, MASTER, Millis, NEVER, Replicas, Unsent};
pub use crate::disposition::Disposition;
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

pub mod pop {
    pub use crate::pop::*;
}

pub mod pull {
    pub use crate::pull::*;
}

pub mod send {
    pub use crate::send::*;
}

pub mod wire {
    pub use crate::wire::*;
    pub use crate::wire::{
        batch::*, facts::*, found::*, frame::*, frame_writer::*, header::*, logical::*, plain::*,
        prefix::*, readers::*, record::*, record_writer::*, reply::*, request::*, request_body::*,
        retry_copy::*, sign::*, survey::*,
    };

    pub mod json {
        pub use crate::wire::json::*;
    }

    pub mod operator {
        pub use crate::wire::operator::*;
    }

    pub mod proxy {
        pub use crate::wire::proxy::*;
    }

    pub mod pop {
        pub use crate::wire::pop::*;
    }

    pub mod sys_flag {
        pub use crate::wire::sys_flag::*;
    }
}
