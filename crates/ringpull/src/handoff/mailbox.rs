//! What other threads leave for a thread that sleeps in a reactor.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use crossbeam_queue::{ArrayQueue, SegQueue};
use crossbeam_utils::CachePadded;

use super::doorbell::{Doorbell, Urgency};

/// News that does not fit is found by the loop's next sweep.
const COMPLETIONS_CAPACITY: usize = 1024;

/// The sleeper is woken through a socket, because a glommio waker must stay on its thread.
pub(crate) struct Mailbox<T> {
    commands: SegQueue<T>,
    /// The slots of queues in which deliveries have been settled.
    completions: ArrayQueue<u16>,
    doorbell: CachePadded<Doorbell>,
    socket: OnceLock<UnixStream>,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        Self {
            commands: SegQueue::new(),
            completions: ArrayQueue::new(COMPLETIONS_CAPACITY),
            doorbell: CachePadded::default(),
            socket: OnceLock::new(),
        }
    }

    /// Returns the end that the reactor reads.
    pub(crate) fn connect(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        theirs.set_nonblocking(true)?;
        self.socket
            .set(ours)
            .map_err(|_| io::Error::other("the mailbox has a reader already"))?;
        Ok(theirs)
    }

    pub(crate) fn post(&self, command: T) {
        self.commands.push(command);
        self.ring(Urgency::Urgent);
    }

    /// Returns whether the news fitted.
    pub(crate) fn announce(&self, slot: u16) -> bool {
        self.completions.push(slot).is_ok()
    }

    pub(crate) fn ring(&self, urgency: Urgency) {
        if self.doorbell.ring(urgency)
            && let Some(mut socket) = self.socket.get()
        {
            // A full socket wakes the reader as well, and a closed one has none.
            let _ = socket.write(&[1]);
        }
    }

    pub(crate) fn take_command(&self) -> Option<T> {
        self.commands.pop()
    }

    pub(crate) fn take_completion(&self) -> Option<u16> {
        self.completions.pop()
    }

    pub(crate) fn stay_awake(&self) {
        self.doorbell.disarm();
    }

    /// Whether a reader that went to sleep has been woken since.
    #[cfg(feature = "simulation")]
    pub(crate) fn has_rung(&self) -> bool {
        !self.doorbell.is_armed()
    }

    /// Arms the doorbell, and returns whether nothing came in before that.
    pub(crate) fn may_sleep(&self, least: Urgency) -> bool {
        self.doorbell.arm(least);
        self.commands.is_empty() && self.completions.is_empty()
    }
}
