//! Wakes a user's task from our threads, whatever its runtime.
//!
//! glommio corrupts memory when a waker is dropped on another thread while its task ends, and it
//! offers no way to ask whether a waker is one of its own. So every waker is treated as if it were:
//! we clone and drop it only on the thread that polled with it. Other threads only call
//! `wake_by_ref`, under a lock that keeps the task alive, and glommio carries that call home itself.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use super::error::{Error, failed};
use super::sync::lock;

/// The wakers that wait to be dropped by one thread. `None` once that thread has ended, and with
/// it any executor that a drop could race with.
type Returns = Mutex<Option<Vec<Waker>>>;

struct Home(Arc<Returns>);

impl Drop for Home {
    fn drop(&mut self) {
        let mut returns = lock(&self.0);
        let returned = returns.take();
        drop(returns);
        drop(returned);
    }
}

thread_local! {
    static HOME: Home = Home(Arc::new(Mutex::new(Some(Vec::new()))));
}

/// A waker that goes back to the thread that cloned it, wherever this is dropped.
struct Homing {
    waker: Waker,
    home: Arc<Returns>,
}

impl Homing {
    /// Each call also drops what was returned to this thread, which bounds that.
    fn new(waker: &Waker) -> Self {
        let home = HOME.try_with(|home| home.0.clone()).unwrap_or_default();
        let returned = lock(&home).as_mut().map(std::mem::take);
        drop(returned);
        Self {
            waker: waker.clone(),
            home,
        }
    }
}

impl Drop for Homing {
    fn drop(&mut self) {
        let is_home = HOME.try_with(|home| Arc::ptr_eq(&home.0, &self.home));
        if is_home != Ok(true)
            && let Some(returns) = &mut *lock(&self.home)
        {
            returns.push(std::mem::replace(&mut self.waker, Waker::noop().clone()));
        }
    }
}

type Place = Mutex<Option<Homing>>;

/// The side of a future or a stream.
#[derive(Default)]
pub(crate) struct Sleeper {
    place: Arc<Place>,
    /// The addresses that make up the kept waker. Comparing them takes no lock, which the thread
    /// that woke us may still hold.
    kept: (usize, usize),
}

fn addresses(waker: &Waker) -> (usize, usize) {
    (
        waker.data().addr(),
        std::ptr::from_ref(waker.vtable()).addr(),
    )
}

impl Sleeper {
    /// Call it before the last look at what is awaited.
    pub(crate) fn register(&mut self, context: &Context<'_>) {
        if addresses(context.waker()) != self.kept {
            let homing = Homing::new(context.waker());
            self.kept = addresses(&homing.waker);
            // A waker's drop may run its task's destructors, so it follows the unlocking.
            let former = lock(&self.place).replace(homing);
            drop(former);
        }
    }

    pub(crate) fn alarm(&self) -> Alarm {
        Alarm(Arc::downgrade(&self.place))
    }
}

impl Drop for Sleeper {
    /// Waits out an alarm that is ringing, so that the waker is released here and not there.
    fn drop(&mut self) {
        let kept = lock(&self.place).take();
        drop(kept);
    }
}

/// The side that wakes the task. It may go to any thread.
#[derive(Clone)]
pub(crate) struct Alarm(Weak<Place>);

impl Alarm {
    pub(crate) fn ring(&self) {
        if let Some(place) = self.0.upgrade()
            && let Some(kept) = &*lock(&place)
        {
            kept.waker.wake_by_ref();
        }
    }

    pub(crate) fn has_sleeper(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}

/// Begins a blocking call on a thread of its own at once. It goes on if the future is dropped.
pub(crate) fn off_thread<T: Send + 'static>(
    name: &str,
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Pending<T> {
    let (sleeper, (sender, receiver)) = (Sleeper::default(), mpsc::channel());
    let (alarm, failure) = (sleeper.alarm(), sender.clone());
    let run = move || {
        let outcome = catch_unwind(AssertUnwindSafe(call));
        let _ = sender.send(outcome.unwrap_or_else(|_| Err(failed("a thread panicked"))));
        alarm.ring();
    };
    if let Err(error) = std::thread::Builder::new().name(name.to_owned()).spawn(run) {
        let _ = failure.send(Err(failed(format_args!(
            "cannot start thread {name}: {error}"
        ))));
    }
    Pending { sleeper, receiver }
}

/// The outcome of [`off_thread`].
pub(crate) struct Pending<T> {
    sleeper: Sleeper,
    receiver: mpsc::Receiver<Result<T, Error>>,
}

impl<T> Pending<T> {
    pub(crate) async fn outcome(mut self) -> Result<T, Error> {
        poll_fn(move |context| {
            self.sleeper.register(context);
            self.receiver.try_recv().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
