//! What a consumer and a producer each bring to a poll.

use super::Event;
use super::buffer::Window;
use super::links::Links;
use crate::call::{Millis, Peer};
use crate::wire::Header;

/// What a body's reader made of a window.
pub(super) enum Step {
    /// This many bytes are dealt with, perhaps more than are in view. Zero waits for more.
    Pass(usize),
    /// No more of the body is wanted.
    Done,
}

/// What the next bytes of a connection are.
pub(super) trait Place {
    /// Between two frames.
    const HEADER: Self;

    fn is_header(&self) -> bool;
}

/// Machines, and the links that they talk through.
pub(super) trait Driver<'o> {
    type Reading: Place;

    fn links(&mut self) -> &mut Links<'o>;

    fn report(&mut self, event: Event<'static>);

    /// Gives a header to its machine. If that wants the body, `reading` is set to it.
    fn take_header(&mut self, reading: &mut Self::Reading, peer: Peer, header: &Header<'_>);

    fn take_body(&mut self, reading: &mut Self::Reading, window: Window<'_>) -> Step;

    /// A connection ended, perhaps inside a reply.
    fn handle_disconnect(&mut self, peer: Peer, reading: &mut Self::Reading);

    /// Lets every machine act, and returns when to call again.
    fn poll(&mut self, links: usize) -> Millis;
}
