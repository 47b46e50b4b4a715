//! A loop's handler and its lanes, from opening to closing.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use glommio::Task;

use super::handler::LocalHandler;
use super::lane::handle_next;
use super::shield::{End, Shield};
use super::staff::{SPARE_LANES, Staff};
use crate::handoff::job::Job;
use crate::handoff::pool::Pool;

/// A message's state has 12 bits for its lane.
pub(crate) const MAX_CONCURRENCY: usize = 4000;
const _: () = assert!(MAX_CONCURRENCY + SPARE_LANES <= 1 << 12);
/// The engine sweeps as often while a message is out, so this needs no timer of its own.
const SWEEP: Duration = Duration::from_millis(50);

struct Lane {
    waker: Waker,
    task: Task<()>,
}

/// What lanes are built with.
pub(crate) struct LaneSettings {
    /// This loop's jobs.
    pub(crate) pool: Arc<Pool>,
    /// The consumer's, which says when no message may start any more.
    pub(crate) common_pool: Arc<Pool>,
    pub(crate) concurrency: usize,
    pub(crate) consume_timeout: Duration,
}

pub(crate) struct Lanes<H> {
    handler: H,
    settings: LaneSettings,
    staff: RefCell<Staff>,
    /// By number. They are started when first needed.
    lanes: RefCell<Vec<Lane>>,
    sweep_at: Cell<Duration>,
    is_closed: Cell<bool>,
}

impl<H: LocalHandler> Lanes<H> {
    /// Call it on an executor.
    pub(crate) async fn open(
        make: impl FnOnce() -> H,
        settings: LaneSettings,
    ) -> io::Result<Rc<Self>> {
        let opened = async || {
            let mut handler = make();
            handler.open().await.map(|()| handler)
        };
        let End::Returned(handler) = Shield::new().run(opened, || true).await else {
            return Err(io::Error::other("it panicked"));
        };
        Ok(Rc::new(Self {
            handler: handler?,
            staff: RefCell::new(Staff::new(settings.concurrency)),
            settings,
            lanes: RefCell::default(),
            sweep_at: Cell::default(),
            is_closed: Cell::new(false),
        }))
    }

    /// Follows each turn of the engine, which may have offered jobs or failed an attempt.
    pub(crate) fn after_turn(self: &Rc<Self>, now: Duration) {
        if now >= self.sweep_at.get() {
            self.sweep_at.set(now + SWEEP);
            // A lane that is woken looks whether its attempt has been failed.
            let wake = |lane: usize| self.lanes.borrow()[lane].waker.wake_by_ref();
            (self.staff.borrow_mut()).sweep(now, self.settings.consume_timeout, wake);
        }
        self.call_lane();
    }

    fn call_lane(self: &Rc<Self>) {
        let is_needed = self.settings.pool.has_jobs() && !self.is_closed.get();
        let Some(number) = is_needed.then(|| self.staff.borrow_mut().call()).flatten() else {
            return;
        };
        let mut lanes = self.lanes.borrow_mut();
        if let Some(lane) = lanes.get(number) {
            return lane.waker.wake_by_ref();
        }
        let (shield, queue) = (Shield::new(), glommio::executor().current_task_queue());
        let waker = shield.waker().clone();
        // `spawn_local` would poll it at once, and each lane could start the next on the same stack.
        let task = glommio::spawn_local_into(self.clone().work(number, shield), queue);
        let task = task.expect("the queue of a running task exists");
        lanes.push(Lane { waker, task });
    }

    async fn work(self: Rc<Self>, number: usize, mut shield: Shield) {
        let roster = self.settings.common_pool.roster();
        let may_wait = || {
            self.call_lane();
            !self.is_closed.get()
        };
        while !self.is_closed.get() {
            let Some(mut job) = self.next_job(number) else {
                self.staff.borrow_mut().rest(number);
                shield.run(|| self.called(number), || true).await;
                continue;
            };
            let lane = number as u16;
            while handle_next(
                &self.handler,
                &mut job,
                (lane, &mut shield),
                roster,
                may_wait,
            )
            .await
            {
                // A lane that was replaced finishes its job, as a worker does.
                self.staff.borrow_mut().go_on(number);
            }
            job.finish();
            glommio::yield_if_needed().await;
        }
    }

    fn next_job(&self, number: usize) -> Option<Job> {
        let has_place = self.staff.borrow_mut().go_on(number);
        has_place.then(|| self.settings.pool.take(1))?
    }

    /// Whoever changes what this reads wakes the lane.
    fn called(&self, number: usize) -> impl Future<Output = ()> {
        poll_fn(
            move |_| match self.staff.borrow().is_idle(number) && !self.is_closed.get() {
                true => Poll::Pending,
                false => Poll::Ready(()),
            },
        )
    }

    /// Drops the calls that still run, and closes the handler.
    pub(crate) async fn close(self: Rc<Self>) {
        self.is_closed.set(true);
        self.settings.pool.close();
        let lanes = self.lanes.take();
        lanes.iter().for_each(|lane| lane.waker.wake_by_ref());
        for lane in lanes {
            lane.task.await;
        }
        let this = Rc::into_inner(self).expect("every lane has ended");
        let closed = async move || { this.handler }.close().await;
        if matches!(Shield::new().run(closed, || true).await, End::Panicked) {
            tracing::error!("a handler panicked while closing");
        }
    }
}
