//! POP on the wire: its requests, their replies, and the receipts that name what was taken.

mod receipt;
mod reply;
mod request;

pub use receipt::{Item, MAX_POP_MESSAGES, Mark, Offsets, Receipt, is_revived_for};
pub use reply::{ModeReader, PopReply};
pub use request::{AckEntries, MAX_ACK_SPAN, PopRequest, Source};
