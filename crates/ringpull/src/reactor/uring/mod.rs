//! The reactor on io_uring: sockets, the doorbell and deadlines all go through one ring.
//!
//! A turn ends in one `io_uring_enter`, which sends what the engine wrote, waits, and collects what
//! has come. The engine is a task of a glommio [`executor`], but the ring is our own: glommio has no
//! multishot receive, and one of its sleeps takes nine system calls and a `membarrier`.
//!
//! | The socket | Is read by |
//! |---|---|
//! | Quiet, with small replies | A multishot receive into [`provided`] buffers, which needs no new submission |
//! | Quiet, with large replies or an old kernel | One receive at a time, into the [`stream`]'s own buffer |
//! | Busy | Direct reads that cannot wait. They take a burst in one piece, or land a body in place |
//!
//! Memory that the kernel holds between calls belongs to the reactor, which frees it only after the
//! completion. An engine's memory is lent for one call, so closing a socket cannot endanger it.

#[cfg(test)]
mod audit;
pub(crate) mod executor;
mod operation;
mod output;
mod provided;
pub(crate) mod reactor;
pub(crate) mod ring;
pub(crate) mod shared;
mod stream;
mod streams;
pub(crate) mod threads;
