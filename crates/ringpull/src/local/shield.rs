//! Polls a user's future so that it cannot harm the executor, by its waker or by a panic.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use crate::base::wake::{Alarm, Sleeper};

/// The waker that users get. Unlike glommio's, it may be kept and dropped on any thread.
struct Bell {
    alarm: Alarm,
    /// glommio counts the wake-ups that wait for it in 16 bits, so only the first is passed on. Both
    /// sides swap it with `AcqRel`, so a poll sees what came before a wake-up that was not.
    has_rung: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.has_rung.swap(true, Ordering::AcqRel) {
            self.alarm.ring();
        }
    }
}

/// How a future ended.
pub(super) enum End<T> {
    Returned(T),
    Panicked,
    GivenUp,
}

/// Serves one task, for any number of futures in turn.
pub(super) struct Shield {
    sleeper: Sleeper,
    bell: Arc<Bell>,
    waker: Waker,
}

impl Shield {
    pub(super) fn new() -> Self {
        let sleeper = Sleeper::default();
        let (alarm, has_rung) = (sleeper.alarm(), AtomicBool::new(false));
        let bell = Arc::new(Bell { alarm, has_rung });
        let waker = Waker::from(bell.clone());
        Self {
            sleeper,
            bell,
            waker,
        }
    }

    /// Has the task poll again.
    pub(super) fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Makes a future and runs it. Each time that it has to wait, `may_wait` says whether it may.
    pub(super) async fn run<F: Future>(
        &mut self,
        make: impl FnOnce() -> F,
        mut may_wait: impl FnMut() -> bool,
    ) -> End<F::Output> {
        let mut future = pin!(Some(async { make().await }));
        let end = poll_fn(|context| {
            self.sleeper.register(context);
            self.bell.has_rung.swap(false, Ordering::AcqRel);
            let future = future.as_mut().as_pin_mut().expect("it is dropped last");
            let poll = || future.poll(&mut Context::from_waker(&self.waker));
            match catch_unwind(AssertUnwindSafe(poll)) {
                Ok(Poll::Ready(output)) => Poll::Ready(End::Returned(output)),
                Ok(Poll::Pending) if may_wait() => Poll::Pending,
                Ok(Poll::Pending) => Poll::Ready(End::GivenUp),
                Err(_) => Poll::Ready(End::Panicked),
            }
        })
        .await;
        // Dropping a future that has not ended runs the user's code too.
        let _ = catch_unwind(AssertUnwindSafe(|| future.set(None)));
        end
    }
}
