//! The bytes that one socket has yet to send.

use std::io;

use io_uring::squeue::{Entry, Flags};
use io_uring::{opcode, types};

use super::ring::Level;
use crate::reactor::shrink_when_calm;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// The kernel has no part in it, so more may be added.
    #[default]
    Open,
    /// A send that cannot wait, and so ends within the call that submits it. It reports only a
    /// failure, since a completion for each send would end the wait that shares the call.
    Quick,
    /// The socket had no room for all of it.
    Blocked,
    /// A send that may wait for room. The kernel reads the bytes until it reports its end.
    Held,
}

#[derive(Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    sent: usize,
    state: State,
    /// The engine has bytes that were not taken, and is owed a turn once these are sent.
    has_refused: bool,
}

impl Output {
    /// Takes all of `buffer`, or nothing if the socket is behind.
    pub(super) fn take(&mut self, buffer: &mut Vec<u8>) {
        match self.state {
            State::Open if self.bytes.is_empty() => std::mem::swap(&mut self.bytes, buffer),
            State::Open => self.bytes.append(buffer),
            _ => self.has_refused |= !buffer.is_empty(),
        }
    }

    /// Whether it has bytes to submit again, or room for those that it refused.
    pub(super) fn needs_turn(&self) -> bool {
        self.state == State::Blocked || (self.state == State::Open && self.has_refused)
    }

    pub(super) fn begin_turn(&mut self) {
        self.has_refused &= self.state != State::Open;
    }

    /// What has been taken since the last send, if the socket is not behind.
    pub(super) fn fresh(&self) -> &[u8] {
        match self.state {
            State::Open => &self.bytes,
            _ => &[],
        }
    }

    pub(super) fn is_with_kernel(&self) -> bool {
        matches!(self.state, State::Quick | State::Held)
    }

    /// The send that is due, if any. The bytes stay in place until it has ended.
    pub(super) fn begin_send(&mut self, socket: types::Fd, level: Level) -> Option<Entry> {
        if self.bytes.is_empty() || self.is_with_kernel() {
            return None;
        }
        let rest = &self.bytes[self.sent..];
        let (start, len) = (rest.as_ptr(), i32::try_from(rest.len()));
        let send = opcode::Send::new(socket, start, len.unwrap_or(i32::MAX) as u32);
        if self.state == State::Open && level == Level::Deferred && len.is_ok() {
            self.state = State::Quick;
            // `MSG_WAITALL` makes a short send count as a failure.
            let send = send.flags(libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | libc::MSG_WAITALL);
            return Some(send.build().flags(Flags::SKIP_SUCCESS));
        }
        self.state = State::Held;
        Some(send.flags(libc::MSG_NOSIGNAL).build())
    }

    /// Takes the result that a send has reported.
    pub(super) fn end_send(&mut self, result: io::Result<usize>) -> io::Result<()> {
        self.state = State::Blocked;
        match result {
            Ok(len) => self.sent += len,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        if self.sent == self.bytes.len() {
            self.clear();
        }
        Ok(())
    }

    /// Call it when all that was submitted has had its say: a quick send that kept silent is done.
    pub(super) fn end_quick_send(&mut self) {
        if self.state == State::Quick {
            self.clear();
        }
    }

    fn clear(&mut self) {
        let written = self.bytes.len();
        self.bytes.clear();
        shrink_when_calm(&mut self.bytes, written);
        (self.sent, self.state) = (0, State::Open);
    }
}
