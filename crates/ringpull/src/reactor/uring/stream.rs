//! One socket: which operations the kernel has for it, and which it needs next.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;

use io_uring::squeue::Entry;
use io_uring::{cqueue, opcode, types};
use socket2::SockRef;

use super::operation::Operation;
use super::output::Output;
use super::provided;
use super::ring::Level;
use crate::reactor::{Wanted, closed_by_peer};

/// A receive only has to end a wait. What does not fit is read directly.
const OWN_BUFFER_BYTES: usize = 16 * 1024;
/// `IORING_RECVSEND_POLL_FIRST`: the socket was empty a moment ago, so trying it would be wasted.
const POLL_FIRST: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Input {
    /// No receive is out, and the socket had no more.
    Drained,
    /// No receive is out, and the socket is to be read directly.
    Due,
    /// A receive of up to this much into the stream's own buffer.
    Once(usize),
    /// A receive that goes on, into the provided buffers.
    Multishot,
    /// Such a receive has been asked to end.
    Stopping,
}

enum Phase {
    Open,
    /// The engine hears of it after the bytes that came before.
    Failed(io::Error),
    /// The engine has heard of it.
    Reported,
    /// The engine has let go. It lasts until the kernel has too.
    Closing,
    /// Its operations have been cancelled.
    Cancelled,
}

/// It owns the descriptor and the buffers that its operations name, and so must be kept until it
/// [`is_free`](Self::is_free).
pub(super) struct Stream {
    socket: TcpStream,
    phase: Phase,
    wanted: Wanted,
    input: Input,
    own: Vec<u8>,
    output: Output,
}

impl Stream {
    pub(super) fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            phase: Phase::Open,
            wanted: Wanted::Any,
            input: Input::Drained,
            own: Vec::new(),
            output: Output::default(),
        }
    }

    pub(super) fn fd(&self) -> types::Fd {
        types::Fd(self.socket.as_raw_fd())
    }

    pub(super) fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// How the engine wants the bytes, if the socket is to be read directly.
    pub(super) fn due(&self) -> Option<Wanted> {
        (self.is_open() && self.input == Input::Due).then_some(self.wanted)
    }

    /// Takes the engine's answer to some bytes.
    pub(super) fn note_taken(&mut self, answer: io::Result<Wanted>) {
        match answer {
            Ok(wanted) => self.wanted = wanted,
            Err(cause) => self.fail(cause),
        }
    }

    /// Takes the result of a direct read that had this much `room`. Returns its length, if any.
    pub(super) fn end_read(&mut self, result: io::Result<usize>, room: usize) -> Option<usize> {
        self.input = match result {
            Ok(len) if len == room => Input::Due,
            _ => Input::Drained,
        };
        self.length_of(result)
    }

    /// Takes the completion of a receive. Returns how many bytes it has for the engine, if any.
    pub(super) fn end_receive(&mut self, result: io::Result<usize>, flags: u32) -> Option<usize> {
        match self.input {
            Input::Once(room) => return self.end_read(result, room),
            _ if cqueue::more(flags) => {}
            // It ran out of buffers, or was stopped for a large body.
            _ => self.input = Input::Due,
        }
        self.length_of(result)
    }

    fn length_of(&mut self, result: io::Result<usize>) -> Option<usize> {
        use libc::{EAGAIN, ECANCELED, EINTR, ENOBUFS};
        match result {
            Ok(0) => self.fail(closed_by_peer()),
            Ok(len) => return self.is_open().then_some(len),
            Err(error) => match error.raw_os_error() {
                Some(EAGAIN | EINTR | ENOBUFS | ECANCELED) => {}
                _ => self.fail(error),
            },
        }
        None
    }

    /// The bytes of a receive that had no provided buffer.
    pub(super) fn received(&self, len: usize) -> &[u8] {
        debug_assert!(!self.is_receiving());
        &self.own[..len]
    }

    /// The first cause counts: the kernel tells the real one only once.
    pub(super) fn fail(&mut self, cause: io::Error) {
        if self.is_open() {
            self.phase = Phase::Failed(cause);
        }
    }

    pub(super) fn needs_turn(&self) -> bool {
        self.has_failed()
            || (self.is_open() && (self.input == Input::Due || self.output.needs_turn()))
    }

    fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed(_))
    }

    pub(super) fn take_failure(&mut self) -> Option<io::Error> {
        if self.has_failed()
            && let Phase::Failed(cause) = std::mem::replace(&mut self.phase, Phase::Reported)
        {
            return Some(cause);
        }
        None
    }

    /// After a pause one read takes all that has gathered, where a receive would take the first bytes.
    pub(super) fn read_after_pause(&mut self) {
        if self.input == Input::Drained {
            self.input = Input::Due;
        }
    }

    /// The operations that the stream needs now. The caller must submit them.
    pub(super) fn next_operations(
        &mut self,
        index: usize,
        level: Level,
        has_provided: bool,
    ) -> [Option<Entry>; 2] {
        let (send, receive) = (Operation::Send(index), Operation::Receive(index));
        match self.phase {
            Phase::Open => {
                let sending = self.output.begin_send(self.fd(), level);
                let sending = sending.map(|entry| entry.user_data(send.into()));
                [sending, self.next_receive(receive, level, has_provided)]
            }
            Phase::Closing => {
                self.phase = Phase::Cancelled;
                [
                    self.output.is_with_kernel().then(|| send.cancellation()),
                    self.is_receiving().then(|| receive.cancellation()),
                ]
            }
            _ => [None, None],
        }
    }

    fn next_receive(&mut self, name: Operation, level: Level, has_provided: bool) -> Option<Entry> {
        let entry = match (self.input, self.wanted) {
            (Input::Drained, Wanted::Any) if has_provided => {
                self.input = Input::Multishot;
                opcode::RecvMulti::new(self.fd(), provided::GROUP).build()
            }
            (Input::Drained, wanted) => {
                let room = match wanted {
                    Wanted::AtMost(most) => most.min(OWN_BUFFER_BYTES),
                    _ => OWN_BUFFER_BYTES,
                };
                self.input = Input::Once(room);
                self.own.resize(self.own.len().max(room), 0);
                let receive = opcode::Recv::new(self.fd(), self.own.as_mut_ptr(), room as u32);
                let hint = POLL_FIRST * u16::from(level == Level::Deferred);
                receive.ioprio(hint).build()
            }
            // Large bodies are coming, and each would have to be copied out of the provided buffers.
            (Input::Multishot, Wanted::AtMost(_) | Wanted::InPlace) => {
                self.input = Input::Stopping;
                return Some(name.cancellation());
            }
            _ => return None,
        };
        Some(entry.user_data(name.into()))
    }

    pub(super) fn close(&mut self) {
        if matches!(self.phase, Phase::Closing | Phase::Cancelled) {
            return;
        }
        // Last words, such as a TLS alert, go if the socket has room.
        if let bytes @ [_, ..] = self.output.fresh() {
            let _ = SockRef::from(&self.socket).send_with_flags(bytes, libc::MSG_NOSIGNAL);
        }
        // The descriptor stays open for a moment, and the peer need not wait for that.
        let _ = self.socket.shutdown(Shutdown::Both);
        self.phase = Phase::Closing;
    }

    fn is_receiving(&self) -> bool {
        !matches!(self.input, Input::Drained | Input::Due)
    }

    /// Whether both the engine and the kernel have let go of it.
    pub(super) fn is_free(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::Cancelled)
            && !self.is_receiving()
            && !self.output.is_with_kernel()
    }
}
