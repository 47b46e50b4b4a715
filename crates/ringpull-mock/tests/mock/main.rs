//! The model on a virtual clock, and the mock over real sockets.

mod groups;
mod pulls;
mod requests;
mod rig;
mod sends;
mod sockets;
