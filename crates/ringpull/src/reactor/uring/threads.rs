//! The threads of loops, which outlast their consumers.
//!
//! glommio never closes the eventfd of an executor that has run a task, and an executor cannot move
//! to another thread. So a thread that has one waits for the next loop, instead of ending. A process
//! then holds as many as it ever ran at once.

use std::fs::{self, File};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Mutex, mpsc};
use std::task::Poll;
use std::time::Duration;

use glommio::LocalExecutor;
use glommio::timer::Timer;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::executor::{self, Occupancy};
use super::reactor::Uring;
use super::ring::Level;
use crate::base::sync::lock;
use crate::base::wake::{Alarm, Sleeper};

/// glommio can fall asleep with a task ready. A timer ends that sleep.
const BACKSTOP: Duration = Duration::from_secs(1);

static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

/// What a thread does for one loop. Its result is dropped once the thread is ready for the next.
type Work = Box<dyn FnOnce(&mut Host) -> Box<dyn Send> + Send>;

/// What a new thread would have that a waiting one cannot be given.
#[derive(Clone, PartialEq, Eq)]
struct Kind {
    name: String,
    occupancy: Occupancy,
    /// The network namespace, and the lines on privileges and seccomp filters, of the thread that
    /// starts it.
    confinement: String,
}

struct Spare {
    kind: Kind,
    work: mpsc::Sender<(Work, CpuSet)>,
    alarm: Alarm,
}

/// A loop's thread, with its executor once it has needed one.
pub(crate) struct Host {
    occupancy: Occupancy,
    executor: Option<LocalExecutor>,
}

impl Host {
    /// Makes a reactor, and the executor if there is none yet, or says why io_uring cannot be used.
    pub(crate) fn reactor(&mut self, doorbell: &File, most: Level) -> Result<Uring, String> {
        let ring = executor::checked_ring(most)?;
        let doorbell = doorbell.try_clone().map_err(|error| error.to_string())?;
        if self.executor.is_none() {
            self.executor = Some(executor::make(self.occupancy)?);
        }
        Ok(Uring::new(ring, doorbell))
    }

    /// Runs a task to its end. Call it only after [`reactor`](Self::reactor) has succeeded.
    pub(crate) fn run<T>(&mut self, task: impl Future<Output = T>) -> T {
        // An executor that a panic has passed through is not used again.
        let executor = self.executor.take().expect("a reactor was made first");
        let output = executor.run(task);
        self.executor = Some(executor);
        output
    }
}

/// Runs `work` on a thread with this name and the caller's CPUs: one that waits, or a new one.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    occupancy: Occupancy,
    work: impl FnOnce(&mut Host) -> T + Send + 'static,
) -> io::Result<()> {
    let mut work: Work = Box::new(|host| Box::new(work(host)));
    let kind = Kind {
        name: name.to_owned(),
        occupancy,
        confinement: confinement(),
    };
    let cpus = sched_getaffinity(None)?;
    let spare = lock(&SPARES).extract_if(.., |it| it.kind == kind).next();
    if let Some(spare) = spare {
        // The send fails if a task that was left on the executor has panicked.
        let Err(mpsc::SendError((unsent, _))) = spare.work.send((work, cpus)) else {
            spare.alarm.ring();
            return Ok(());
        };
        work = unsent;
    }
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread.spawn(move || serve(&kind, work)).map(drop)
}

fn confinement() -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    let is_limit = |line: &&str| {
        ["Cap", "NoNewPrivs", "Seccomp"]
            .iter()
            .any(|it| line.starts_with(it))
    };
    let network = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    (status.lines().filter(is_limit))
        .chain(network.to_str())
        .collect()
}

fn serve(kind: &Kind, mut work: Work) {
    let (occupancy, executor) = (kind.occupancy, None);
    let mut host = Host {
        occupancy,
        executor,
    };
    loop {
        let result = work(&mut host);
        if host.executor.is_none() {
            return;
        }
        let (sleeper, (sender, receiver)) = (Sleeper::default(), mpsc::channel());
        lock(&SPARES).push(Spare {
            kind: kind.clone(),
            work: sender,
            alarm: sleeper.alarm(),
        });
        drop(result);
        let next = match occupancy {
            Occupancy::Sole => receiver.recv().ok(),
            // Files that were dropped are closed, and tasks that were detached go on.
            Occupancy::Shared => host.run(receive(&receiver, sleeper)),
        };
        let Some((next, cpus)) = next else { return };
        // It fails only if the cpuset has changed since, and then the kernel has chosen the mask.
        let _ = sched_setaffinity(None, &cpus);
        work = next;
    }
}

async fn receive<T>(receiver: &mpsc::Receiver<T>, mut sleeper: Sleeper) -> Option<T> {
    let mut backstop = Timer::new(BACKSTOP);
    poll_fn(move |context| {
        sleeper.register(context);
        while Pin::new(&mut backstop).poll(context).is_ready() {
            backstop.reset(BACKSTOP);
        }
        match receiver.try_recv() {
            Err(mpsc::TryRecvError::Empty) => Poll::Pending,
            received => Poll::Ready(received.ok()),
        }
    })
    .await
}
