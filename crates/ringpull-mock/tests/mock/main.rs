//! The model on a virtual clock, and the mock over real sockets.

mod groups;
mod headers;
mod operations;
mod pulls;
mod release_4_9;
mod requests;
mod rig;
mod sends;
mod sockets;
mod topic_kinds;
