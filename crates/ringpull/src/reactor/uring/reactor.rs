//! An engine's turns over the ring: completions in, operations out.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use io_uring::{cqueue, opcode, types};

use super::operation::Operation;
use super::provided::Provided;
use super::ring::{Level, Ring, Wait};
use super::stream::Stream;
use super::streams::Streams;
use crate::reactor::{Engine, Next, READ_PER_TURN_BYTES, SocketId, Wanted};

/// All that the kernel may use between our calls.
#[derive(Default)]
struct Lent {
    streams: Streams,
    provided: Option<Provided>,
    /// Where a read of the doorbell puts its count.
    rings: Vec<u8>,
}

/// Whether the ring has a read of the doorbell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listening {
    No,
    Reading,
    /// The read has been asked to end.
    Stopping,
    /// The reactor is ending, or an executor reads the doorbell.
    Never,
}

pub(crate) struct Uring {
    ring: Ring,
    lent: Lent,
    doorbell: File,
    listening: Listening,
    /// The completions of receives, which wait for the engine's turn.
    arrivals: VecDeque<(usize, cqueue::Entry)>,
    scratch: Vec<u8>,
    /// The ring has refused a call, so nobody knows what the kernel still holds.
    is_broken: bool,
}

impl Uring {
    pub(super) fn new(ring: Ring, doorbell: File) -> Self {
        // Without these buffers, which count as locked memory, each socket uses its own.
        let provided = (ring.level() == Level::Deferred).then(|| Provided::register(&ring).ok());
        Self {
            ring,
            lent: Lent {
                provided: provided.flatten(),
                rings: vec![0; size_of::<u64>()],
                ..Lent::default()
            },
            doorbell,
            listening: Listening::No,
            arrivals: VecDeque::new(),
            scratch: vec![0; READ_PER_TURN_BYTES],
            is_broken: false,
        }
    }

    /// Runs the engine to its end. The thread sleeps in this ring, and does nothing else.
    pub(crate) fn run(mut self, engine: &mut dyn Engine, epoch: Instant) -> io::Result<()> {
        loop {
            match self.turn(engine, epoch.elapsed())? {
                Next::Done => return Ok(()),
                Next::Again => self.exchange(Wait::No)?,
                Next::Pause(Duration::ZERO) => {
                    self.exchange(Wait::No)?;
                    std::thread::yield_now();
                }
                Next::Pause(pause) => self.exchange(Wait::Exactly(pause))?,
                Next::Until(_) if self.has_input() => self.exchange(Wait::No)?,
                Next::Until(time) => {
                    self.exchange(Wait::AtMost(time.saturating_sub(epoch.elapsed())))?;
                }
            }
        }
    }

    /// Gives the engine what has arrived. Nothing that it writes goes before the next exchange.
    pub(super) fn turn(&mut self, engine: &mut dyn Engine, now: Duration) -> io::Result<Next> {
        (self.lent.streams.entries()).for_each(|stream| stream.output().begin_turn());
        if !engine.begin_turn(&mut self.lent.streams, now) {
            return Ok(Next::Done);
        }
        self.deliver(engine);
        for index in 0..self.lent.streams.end() {
            self.read_directly(engine, index)?;
        }
        self.deliver(engine);
        let streams = &mut self.lent.streams;
        for index in 0..streams.end() {
            if let Some(cause) = streams.get(index).ok().and_then(Stream::take_failure) {
                engine.on_error(streams, SocketId(index), cause);
            }
        }
        let has_more = streams.entries().any(|stream| stream.due().is_some());
        let next = engine.end_turn(streams, now, has_more);
        if matches!(next, Next::Pause(pause) if !pause.is_zero()) {
            streams.entries().for_each(Stream::read_after_pause);
        }
        Ok(next)
    }

    /// Whether bytes wait that no completion will announce.
    fn has_input(&mut self) -> bool {
        self.lent.streams.entries().any(|it| it.due().is_some())
    }

    /// Whether a turn is due, whatever the engine waits for.
    pub(super) fn has_news(&mut self) -> bool {
        !self.arrivals.is_empty() || self.lent.streams.entries().any(|it| it.needs_turn())
    }

    fn deliver(&mut self, engine: &mut dyn Engine) {
        while let Some((index, completion)) = self.arrivals.pop_front() {
            let (id, flags) = (SocketId(index), completion.flags());
            let stream = (self.lent.streams.get(index)).expect("a stream outlives its receive");
            let len = stream.end_receive(result_of(&completion), flags);
            let answer = match (cqueue::buffer_select(flags), &mut self.lent.provided) {
                (Some(buffer), Some(provided)) => {
                    let pass = |bytes: &[u8]| len.map(|_| engine.on_data(id, bytes));
                    // SAFETY: both come from this completion, which has left the queue.
                    unsafe { provided.consume(buffer, len.unwrap_or(0), pass) }
                }
                _ => len.map(|len| engine.on_data(id, stream.received(len))),
            };
            answer.into_iter().for_each(|it| stream.note_taken(it));
        }
    }

    /// Gives a socket that has more than its receive took its share of the turn.
    fn read_directly(&mut self, engine: &mut dyn Engine, index: usize) -> io::Result<()> {
        let (id, mut total) = (SocketId(index), 0);
        while total < READ_PER_TURN_BYTES
            && let Ok(stream) = self.lent.streams.get(index)
            && let Some(wanted) = stream.due()
        {
            let (socket, mut scratch) = (stream.fd(), std::mem::take(&mut self.scratch));
            let buffer = match wanted {
                Wanted::Any => &mut scratch[..],
                Wanted::AtMost(most) => &mut scratch[..most],
                Wanted::InPlace => engine.landing(id),
            };
            let (room, result) = (buffer.len(), self.read(socket, buffer));
            self.scratch = scratch;
            let stream = self.lent.streams.get(index)?;
            if let Some(len) = stream.end_read(result?, room) {
                total += len;
                stream.note_taken(match wanted {
                    Wanted::InPlace => engine.on_landed(id, len),
                    _ => engine.on_data(id, &self.scratch[..len]),
                });
            }
        }
        Ok(())
    }

    /// Takes what the socket has now. The kernel is done with `buffer` when this returns, so an
    /// engine's memory is never lent beyond a call. The outer error is the ring's.
    fn read(&mut self, socket: types::Fd, buffer: &mut [u8]) -> io::Result<io::Result<usize>> {
        debug_assert!(!buffer.is_empty());
        let room = u32::try_from(buffer.len()).unwrap_or(u32::MAX);
        let read = opcode::Recv::new(socket, buffer.as_mut_ptr(), room).flags(libc::MSG_DONTWAIT);
        let mut wait = Wait::No;
        self.is_broken = true;
        // SAFETY: this waits for the completion. A read that may not wait ends within the call that
        // takes it, so after an error it has ended or was not taken, and no further call is made.
        unsafe {
            self.ring
                .push(&read.build().user_data(Operation::Read.into()))
        }?;
        loop {
            self.ring.enter(wait)?;
            if let Some(completion) = self.reap()? {
                self.is_broken = false;
                return Ok(result_of(&completion));
            }
            wait = Wait::AtMost(Duration::from_secs(1));
        }
    }

    /// One system call: sends what the engine wrote, waits, and collects what has come.
    pub(super) fn exchange(&mut self, wait: Wait) -> io::Result<()> {
        self.is_broken = true;
        let (level, has_provided) = (self.ring.level(), self.lent.provided.is_some());
        for index in 0..self.lent.streams.end() {
            let Ok(stream) = self.lent.streams.get(index) else {
                continue;
            };
            if stream.is_free() {
                self.lent.streams.remove(index);
                continue;
            }
            let operations = stream.next_operations(index, level, has_provided);
            for entry in operations.iter().flatten() {
                // SAFETY: the stream owns what its operations name, and is kept until it is free.
                unsafe { self.ring.push(entry) }?;
            }
        }
        if self.listening == Listening::No {
            let (fd, count) = (types::Fd(self.doorbell.as_raw_fd()), &mut self.lent.rings);
            let read = opcode::Read::new(fd, count.as_mut_ptr(), count.len() as u32).build();
            // SAFETY: nothing else uses the count, and `drop` waits for the read.
            unsafe { self.ring.push(&read.user_data(Operation::Doorbell.into())) }?;
            self.listening = Listening::Reading;
        }
        self.ring.enter(wait)?;
        self.reap()?;
        let outputs = self.lent.streams.entries();
        outputs.for_each(|stream| stream.output().end_quick_send());
        self.is_broken = false;
        Ok(())
    }

    /// Takes all completions. Returns that of a direct read, if there is one.
    fn reap(&mut self) -> io::Result<Option<cqueue::Entry>> {
        let mut read = None;
        while let Some(completion) = self.ring.next_completion()? {
            match Operation::from(completion.user_data()) {
                Operation::Receive(index) => self.arrivals.push_back((index, completion)),
                Operation::Send(index) => {
                    let stream = self.lent.streams.get(index)?;
                    if let Err(cause) = stream.output().end_send(result_of(&completion)) {
                        stream.fail(cause);
                    }
                }
                Operation::Read => read = Some(completion),
                Operation::Doorbell if self.listening == Listening::Stopping => {
                    self.listening = Listening::Never;
                }
                Operation::Doorbell => self.listening = Listening::No,
                Operation::Cancel => {}
            }
        }
        Ok(read)
    }

    /// For a thread that sleeps elsewhere: returns the doorbell, which the ring's news now rings too.
    pub(super) fn share_doorbell(&mut self) -> io::Result<File> {
        self.ring.signal_through(self.doorbell.as_fd())?;
        self.listening = Listening::Never;
        self.doorbell.try_clone()
    }

    /// Switches that ringing on or off.
    pub(super) fn set_signal(&mut self, is_on: bool) {
        self.ring.set_signal(is_on);
    }

    /// Ends every operation, and waits until the kernel says so.
    fn wind_down(&mut self) -> io::Result<()> {
        self.lent.streams.entries().for_each(Stream::close);
        if self.listening == Listening::No {
            self.listening = Listening::Never;
        } else if self.listening == Listening::Reading {
            self.listening = Listening::Stopping;
            // SAFETY: a cancellation names no memory and no descriptor.
            unsafe { self.ring.push(&Operation::Doorbell.cancellation()) }?;
        }
        loop {
            for (index, completion) in self.arrivals.drain(..) {
                let stream = self.lent.streams.get(index)?;
                stream.end_receive(result_of(&completion), completion.flags());
            }
            let is_free = self.lent.streams.entries().all(|stream| stream.is_free());
            if is_free && self.listening == Listening::Never {
                return Ok(());
            }
            self.exchange(Wait::AtMost(Duration::from_secs(1)))?;
        }
    }
}

impl Drop for Uring {
    /// Closing a ring does not wait for its operations, which could then write to freed memory.
    fn drop(&mut self) {
        if self.is_broken || self.wind_down().is_err() {
            self.lent.streams.entries().for_each(Stream::close);
            std::mem::forget(std::mem::take(&mut self.lent));
        }
    }
}

fn result_of(completion: &cqueue::Entry) -> io::Result<usize> {
    let result = completion.result();
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}
