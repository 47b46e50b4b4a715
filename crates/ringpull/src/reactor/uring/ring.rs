//! One thread's io_uring, with what this kernel can do.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, squeue};

const SUBMISSIONS: u32 = 64;

/// Which of the kernel's abilities a ring uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    /// Linux 5.11: each operation is submitted anew, and reports its end.
    Basic,
    /// Linux 6.1: completions are made only within our own calls, so they interrupt no handler and
    /// end no pause. Receives are multishot, and a send that goes through reports nothing.
    Deferred,
}

/// How long [`Ring::enter`] waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    No,
    /// For one completion, or this long.
    AtMost(Duration),
    /// This long, whatever completes.
    Exactly(Duration),
}

pub(super) struct Ring {
    uring: IoUring,
    level: Level,
    /// Taken from the queue early, and older than those in it.
    completed: VecDeque<cqueue::Entry>,
    #[cfg(test)]
    audit: super::audit::Audit,
}

impl Ring {
    /// A ring of the highest level up to `most` that the kernel accepts. Only this thread may use it.
    pub(super) fn new(most: Level) -> io::Result<Self> {
        if most == Level::Deferred {
            let mut builder = IoUring::builder();
            builder.setup_single_issuer().setup_defer_taskrun();
            match builder.setup_taskrun_flag().build(SUBMISSIONS) {
                Ok(uring) if uring.params().is_feature_skip_cqe_on_success() => {
                    return Ok(Self::at(most, uring));
                }
                Err(error) if error.kind() != io::ErrorKind::InvalidInput => return Err(error),
                _ => {}
            }
        }
        let uring = IoUring::new(SUBMISSIONS)?;
        match uring.params().is_feature_ext_arg() {
            true => Ok(Self::at(Level::Basic, uring)),
            false => Err(io::Error::other("Linux is older than 5.11")),
        }
    }

    fn at(level: Level, uring: IoUring) -> Self {
        let completed = VecDeque::new();
        Self {
            uring,
            level,
            completed,
            #[cfg(test)]
            audit: super::audit::Audit::default(),
        }
    }

    pub(super) fn level(&self) -> Level {
        self.level
    }

    pub(super) fn submitter(&self) -> io_uring::Submitter<'_> {
        self.uring.submitter()
    }

    /// Queues an operation for the next [`enter`](Self::enter). After an error it is not queued.
    ///
    /// # Safety
    ///
    /// Its descriptor and its memory must stay valid, and otherwise untouched, until it has ended.
    pub(super) unsafe fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller vouches for the entry.
        while unsafe { self.uring.submission().push(entry) }.is_err() {
            self.enter(Wait::No)?;
        }
        #[cfg(test)]
        self.audit.note_push(entry);
        Ok(())
    }

    /// Submits all that is queued, and waits. A signal may end the wait early.
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<()> {
        // With nothing to submit or to run, the call would do nothing. So spinning makes none.
        if wait == Wait::No && !self.needs_call() && !self.uring.submission().taskrun() {
            return Ok(());
        }
        let mut outcome = match wait {
            Wait::No => self.uring.submit(),
            _ if !self.completed.is_empty() => self.uring.submit(),
            Wait::AtMost(timeout) => self.wait_for(1, timeout),
            Wait::Exactly(timeout) => self.wait_for(self.uring.params().cq_entries(), timeout),
        };
        loop {
            if let Err(error) = outcome {
                use libc::{EAGAIN, EBUSY, EINTR, ETIME};
                if !matches!(error.raw_os_error(), Some(ETIME | EINTR | EAGAIN | EBUSY)) {
                    return Err(error);
                }
            }
            // The kernel stops at an entry that it cannot take yet, or that is refused.
            if self.uring.submission().is_empty() {
                return Ok(());
            }
            self.set_aside();
            outcome = self.uring.submit();
        }
    }

    fn needs_call(&mut self) -> bool {
        let queue = self.uring.submission();
        !queue.is_empty() || queue.cq_overflow()
    }

    fn wait_for(&self, count: u32, timeout: Duration) -> io::Result<usize> {
        // Otherwise an idle consumer shows as a CPU that waits for a disk.
        let flags = match self.uring.params().is_feature_no_iowait() {
            true => EnterFlags::NO_IOWAIT,
            false => EnterFlags::empty(),
        };
        let timeout = Timespec::from(timeout);
        let arguments = SubmitArgs::new().timespec(&timeout);
        (self.uring.submitter()).submit_with_args_and_flags(count as usize, &arguments, flags)
    }

    /// Makes room in the completion queue, without which an old kernel takes no more.
    fn set_aside(&mut self) {
        self.completed.extend(self.uring.completion());
    }

    /// The next completion of those that the last call brought, also if they overflowed the queue.
    pub(super) fn next_completion(&mut self) -> io::Result<Option<cqueue::Entry>> {
        loop {
            let next = (self.completed.pop_front()).or_else(|| self.uring.completion().next());
            #[cfg(test)]
            next.iter().for_each(|it| self.audit.note_completion(it));
            if next.is_some() || !self.uring.submission().cq_overflow() {
                return Ok(next);
            }
            self.enter(Wait::No)?;
        }
    }

    /// Has the kernel write to `eventfd` when the ring has news, while that is switched on.
    pub(super) fn signal_through(&self, eventfd: BorrowedFd<'_>) -> io::Result<()> {
        self.uring.submitter().register_eventfd(eventfd.as_raw_fd())
    }

    /// News from before the signal was switched on is found by the next [`enter`](Self::enter).
    pub(super) fn set_signal(&mut self, is_on: bool) {
        match is_on {
            true => self.uring.completion().enable_eventfd(),
            false => self.uring.completion().disable_eventfd(),
        }
        fence(Ordering::SeqCst);
    }
}
