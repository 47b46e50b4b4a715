//! Runs an engine beside other tasks. They wait in glommio's rings, so the thread must sleep there.
//!
//! The sockets stay in our ring, which rings the doorbell when it has news. glommio reads that.

use std::future::poll_fn;
use std::io;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use glommio::io::BufferedFile;
use glommio::timer::Timer;

use super::reactor::Uring;
use super::ring::{Level, Wait};
use crate::reactor::{Engine, Next};

/// For a deferred ring, Linux 7.3 rings the doorbell from an RCU callback, milliseconds after the bytes
/// came. A ring that makes its completions at once wakes the thread at once.
pub(crate) const LEVEL: Level = Level::Basic;

/// glommio can fall asleep with a task ready: when one of its timers fires just as it cancels that
/// timer, or just before it would run the task. A later timer ends that sleep.
const BACKSTOPS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];
/// It can also do so on a wake-up for which no timer is near.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Runs the engine to its end, as a task of this thread's executor. `after_turn` may wake others.
pub(crate) async fn run(
    mut reactor: Uring,
    engine: &mut dyn Engine,
    epoch: Instant,
    mut after_turn: impl FnMut(Duration),
) -> io::Result<()> {
    let doorbell = reactor.share_doorbell()?;
    // SAFETY: the descriptor is open, and `into_raw_fd` passes on its sole ownership.
    let doorbell = unsafe { BufferedFile::from_raw_fd(doorbell.into_raw_fd()) };
    let listen = || doorbell.read_at(0, size_of::<u64>());
    let (mut ringing, mut timers) = (pin!(listen()), Timers::new());
    loop {
        reactor.set_signal(false);
        reactor.exchange(Wait::No)?;
        let now = epoch.elapsed();
        let next = reactor.turn(engine, now)?;
        after_turn(now);
        let is_pause = matches!(next, Next::Pause(_));
        // The sends go first, so that their completions ring no bell.
        reactor.exchange(Wait::No)?;
        reactor.set_signal(!is_pause);
        reactor.exchange(Wait::No)?;
        let mut timeout = Some(match next {
            Next::Done => return Ok(()),
            Next::Pause(pause) => pause,
            Next::Until(time) if !reactor.has_news() => time.saturating_sub(epoch.elapsed()),
            Next::Until(_) | Next::Again => Duration::ZERO,
        });
        poll_fn(|context| {
            let mut has_rung = false;
            if !is_pause && let Poll::Ready(read) = ringing.as_mut().poll(context) {
                read?;
                ringing.set(listen());
                has_rung = true;
            }
            match timeout.take() {
                // The other tasks get their turn even if ours is due already.
                Some(_) if has_rung => timers.arm(Duration::ZERO, context),
                Some(timeout) => timers.arm(timeout.min(LONGEST_SLEEP), context),
                None if has_rung => return Poll::Ready(io::Result::Ok(())),
                None => return timers.poll(context).map(Ok),
            }
            Poll::Pending
        })
        .await?;
    }
}

struct Timers {
    deadline: Timer,
    backstops: [Timer; BACKSTOPS.len()],
}

impl Timers {
    fn new() -> Self {
        Self {
            deadline: Timer::new(Duration::ZERO),
            backstops: BACKSTOPS.map(Timer::new),
        }
    }

    /// Leaves a timer that has yet to fire, however short the time-out. glommio looks at its rings
    /// only when no task is ready, so a task that woke itself would keep the others from their I/O.
    fn arm(&mut self, timeout: Duration, context: &mut Context<'_>) {
        let mut timeout = timeout.max(Duration::from_nanos(250));
        self.deadline.reset(timeout);
        while self.poll(context).is_ready() {
            timeout *= 2;
            self.deadline.reset(timeout);
        }
        for (backstop, delay) in self.backstops.iter_mut().zip(BACKSTOPS) {
            backstop.reset(timeout + delay);
            let _ = Pin::new(backstop).poll(context);
        }
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.deadline).poll(context).map(drop)
    }
}
