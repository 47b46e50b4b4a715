//! The reactor on glommio, which waits through io_uring.
//!
//! The engine is the executor's only task, and its waker never leaves this thread: glommio corrupts
//! memory when one is dropped elsewhere.

use std::future::poll_fn;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::panic::catch_unwind;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_io::{AsyncRead, AsyncWrite};
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{MembarrierCommand, membarrier};

use super::Engine;
use super::readiness::{Pump, Sleeper, Sockets, Table, run_until_idle};
use super::socket::begin_connect;

const MIN_MEMLOCK_BYTES: u64 = 512 * 1024;
/// glommio arms this timer just before it runs the tasks that were woken. If it fires in between,
/// because the thread lost its CPU, glommio runs none and goes to sleep, perhaps for ever.
const NO_PREEMPTION: Duration = Duration::from_secs(365 * 24 * 3600);
/// The same happens if our own timer fires just as glommio cancels it. A later one ends that sleep.
const BACKSTOP: Duration = Duration::from_millis(100);

/// For this long after a read, the loop waits in `ppoll`. One sleep in glommio takes nine system
/// calls and a `membarrier`, which doubles the cost of a message that comes alone.
const LINGER: Duration = Duration::from_millis(5);
/// `ppoll` costs more with each socket, so a loop with more than this sleeps in glommio at once.
const MAX_LINGER_SOCKETS: usize = 15;

/// glommio registers for `membarrier` before its first sleep. With several threads that waits some
/// 15 ms for the kernel's grace period; while the process has only one, it is free.
pub(crate) fn register_while_alone() {
    // This folder has two hard links, and one more for each thread.
    if std::fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3) {
        let _ = membarrier(MembarrierCommand::RegisterPrivateExpedited);
    }
}

/// Builds an executor on this thread, or says why io_uring cannot be used.
pub(crate) fn executor() -> Result<LocalExecutor, String> {
    check_support()?;
    // The default would reserve 10 MiB for file I/O, which we never do.
    let builder = || {
        LocalExecutorBuilder::default()
            .io_memory(64 * 1024)
            .preempt_timer(NO_PREEMPTION)
    };
    match catch_unwind(|| builder().make()) {
        Ok(made) => made.map_err(|error| error.to_string()),
        Err(_) => Err("glommio panicked while setting up its rings".to_owned()),
    }
}

/// Says why pull loops could not use io_uring in this process, if they could not.
// It comes before glommio is set up, which would panic or end the process for these reasons.
#[cfg_attr(not(feature = "admin"), allow(unreachable_pub))]
pub fn check_support() -> Result<(), String> {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let mut version = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|part| part.parse::<u32>().unwrap_or(0));
    if (version.next(), version.next()) < (Some(5), Some(8)) {
        return Err(format!("Linux {release} is older than 5.8"));
    }
    if let Some(limit) = getrlimit(Resource::Memlock)
        .current
        .filter(|&limit| limit < MIN_MEMLOCK_BYTES)
    {
        return Err(format!(
            "`ulimit -l` is {} KiB, and 512 are needed",
            limit / 1024
        ));
    }
    let mut parameters = rustix::io_uring::io_uring_params::default();
    // SAFETY: the parameters are all zero, so they name no descriptor and no memory for the kernel
    // to use, and the ring is closed without being mapped.
    let ring = unsafe { rustix::io_uring::io_uring_setup(2, &mut parameters) };
    ring.map(drop)
        .map_err(|error| format!("io_uring_setup failed: {error}"))
}

pub(crate) fn run(
    executor: &LocalExecutor,
    engine: &mut dyn Engine,
    doorbell: UnixStream,
    epoch: Instant,
) {
    executor.run(async {
        let direct_doorbell = doorbell.try_clone().ok();
        let mut doorbell = adopt(doorbell.into());
        let [mut timer, mut backstop] = [Duration::ZERO; 2].map(Timer::new);
        let mut uring = Uring {
            sockets: Table(Vec::new()),
            waker: Waker::noop().clone(),
            is_eager: false,
            doorbell: direct_doorbell,
            has_read: false,
            linger_until: epoch,
        };
        let mut pump = Pump::default();
        poll_fn(|context| {
            uring.waker.clone_from(context.waker());
            loop {
                while let Poll::Ready(Ok(1..)) =
                    Pin::new(&mut doorbell).poll_read(context, &mut [0; 64])
                {}
                let Some(timeout) = run_until_idle(engine, &mut pump, &mut uring, epoch) else {
                    return Poll::Ready(());
                };
                backstop.reset(timeout + BACKSTOP);
                let _ = Pin::new(&mut backstop).poll(context);
                timer.reset(timeout);
                if Pin::new(&mut timer).poll(context).is_pending() {
                    return Poll::Pending;
                }
                // The deadline has passed already. Going straight on would never let the executor
                // see which sockets are ready, so sleep for a moment all the same.
                timer.reset(Duration::from_micros(50));
                if Pin::new(&mut timer).poll(context).is_pending() {
                    return Poll::Pending;
                }
            }
        })
        .await;
    });
}

/// glommio's stream only calls `recv` and `send`, so any stream socket will do.
fn adopt(socket: OwnedFd) -> glommio::net::TcpStream {
    // SAFETY: the descriptor is open, and `into_raw_fd` passes on its sole ownership.
    unsafe { glommio::net::TcpStream::from_raw_fd(socket.into_raw_fd()) }
}

struct Socket {
    watched: glommio::net::TcpStream,
    /// The same socket. glommio reads one only after its ring has reported it ready, so eager
    /// turns (see [`Sleeper::set_eager`]) read through this.
    direct: std::net::TcpStream,
    /// The last read came short, or `ppoll` saw nothing, so the next eager read is skipped.
    is_drained: bool,
    is_write_blocked: bool,
}

struct Uring {
    sockets: Table<Socket>,
    waker: Waker,
    is_eager: bool,
    /// Like [`Socket::direct`]. Without it the loop never lingers.
    doorbell: Option<UnixStream>,
    has_read: bool,
    linger_until: Instant,
}

fn would_block(poll: Poll<io::Result<usize>>) -> io::Result<usize> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

impl Sleeper for Uring {
    fn set_eager(&mut self, is_eager: bool) {
        self.is_eager = is_eager;
    }

    fn linger(&mut self, timeout: Duration) -> bool {
        let now = Instant::now();
        if std::mem::take(&mut self.has_read) {
            self.linger_until = now + LINGER;
        }
        let left = self.linger_until.saturating_duration_since(now);
        let sockets = &mut self.sockets.0;
        let is_cheap = sockets.len() <= MAX_LINGER_SOCKETS
            && sockets
                .iter()
                .flatten()
                .all(|socket| !socket.is_write_blocked);
        let (Some(mut doorbell), Ok(wait), true) = (
            self.doorbell.as_ref(),
            Timespec::try_from(timeout.min(left)),
            is_cheap && !left.is_zero(),
        ) else {
            return false;
        };
        let mut watched: [_; MAX_LINGER_SOCKETS + 1] = std::array::from_fn(|index| {
            let socket = sockets.get(index).and_then(Option::as_ref);
            let fd = socket.map_or(doorbell.as_fd(), |socket| socket.direct.as_fd());
            PollFd::from_borrowed_fd(fd, PollFlags::IN)
        });
        let count = poll(&mut watched[..=sockets.len()], Some(&wait)).unwrap_or(0);
        let is_ready = watched.map(|fd| !fd.revents().is_empty());
        if is_ready[sockets.len()] {
            let _ = io::Read::read(&mut doorbell, &mut [0; 64]);
        }
        for (socket, is_ready) in sockets.iter_mut().zip(is_ready) {
            socket
                .iter_mut()
                .for_each(|socket| socket.is_drained = !is_ready);
        }
        count > 0 || timeout <= left
    }
}

impl Sockets for Uring {
    fn connect(&mut self, address: SocketAddr) -> io::Result<usize> {
        let direct = begin_connect(address)?;
        let watched = adopt(direct.as_fd().try_clone_to_owned()?);
        Ok(self.sockets.insert(Socket {
            watched,
            direct,
            is_drained: false,
            is_write_blocked: false,
        }))
    }

    fn read(&mut self, socket: usize, buffer: &mut [u8]) -> io::Result<usize> {
        let socket = self.sockets.get(socket)?;
        let was_drained = std::mem::take(&mut socket.is_drained);
        let len = if !self.is_eager {
            would_block(
                Pin::new(&mut socket.watched)
                    .poll_read(&mut Context::from_waker(&self.waker), buffer),
            )?
        } else if was_drained {
            return Err(io::ErrorKind::WouldBlock.into());
        } else {
            io::Read::read(&mut socket.direct, buffer)?
        };
        socket.is_drained = self.is_eager && len < buffer.len();
        self.has_read = true;
        Ok(len)
    }

    fn write(&mut self, socket: usize, bytes: &[u8]) -> io::Result<usize> {
        let socket = self.sockets.get(socket)?;
        let written =
            Pin::new(&mut socket.watched).poll_write(&mut Context::from_waker(&self.waker), bytes);
        socket.is_write_blocked = written.is_pending();
        would_block(written)
    }

    fn close(&mut self, socket: usize) {
        if let Some(socket) = self.sockets.remove(socket) {
            // A poll that is still in the ring would keep the connection open.
            let _ = socket.direct.shutdown(Shutdown::Both);
        }
    }
}
