//! What other threads leave for a thread that sleeps in a reactor.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use crossbeam_queue::{ArrayQueue, SegQueue};
use crossbeam_utils::CachePadded;

use super::doorbell::{Doorbell, Urgency};

/// News that does not fit is found by the loop's next sweep.
const NEWS_CAPACITY: usize = 1024;

/// The sleeper is woken through a socket, because a glommio waker must stay on its thread.
pub(crate) struct Mailbox<T> {
    letters: SegQueue<T>,
    /// The slots of queues in which deliveries have been settled.
    news: ArrayQueue<u16>,
    doorbell: CachePadded<Doorbell>,
    socket: OnceLock<UnixStream>,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        Self {
            letters: SegQueue::new(),
            news: ArrayQueue::new(NEWS_CAPACITY),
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

    pub(crate) fn post(&self, letter: T) {
        self.letters.push(letter);
        self.ring(Urgency::Urgent);
    }

    /// Returns whether the news fitted.
    pub(crate) fn announce(&self, slot: u16) -> bool {
        self.news.push(slot).is_ok()
    }

    pub(crate) fn ring(&self, urgency: Urgency) {
        if self.doorbell.ring(urgency)
            && let Some(mut socket) = self.socket.get()
        {
            // A full socket wakes the reader as well, and a closed one has none.
            let _ = socket.write(&[1]);
        }
    }

    pub(crate) fn take_letter(&self) -> Option<T> {
        self.letters.pop()
    }

    pub(crate) fn take_news(&self) -> Option<u16> {
        self.news.pop()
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
        self.letters.is_empty() && self.news.is_empty()
    }
}
