//! The reactors, under a scheduler that keeps taking their CPU away.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use super::epoll::Epoll;
use super::{Engine, Net, Next, SocketId, Wanted, uring};
use crate::base::cpus::pin_this_thread;

/// Nothing but its own timer ever wakes it.
struct Napper {
    until: Duration,
}

impl Engine for Napper {
    fn begin_turn(&mut self, _: &mut dyn Net, _: Duration) -> bool {
        true
    }

    fn on_data(&mut self, _: SocketId, _: &[u8]) -> io::Result<Wanted> {
        unreachable!("it has no socket")
    }

    fn on_error(&mut self, _: &mut dyn Net, _: SocketId, _: io::Error) {
        unreachable!("it has no socket")
    }

    fn end_turn(&mut self, _: &mut dyn Net, now: Duration, _: bool) -> Next {
        if now < self.until {
            Next::Until(now + Duration::from_micros(20))
        } else {
            Next::Done
        }
    }
}

#[test]
fn a_loop_that_often_loses_its_cpu_misses_no_timer() {
    let cpu = rustix::thread::sched_getcpu();
    let (has_ended, end) = mpsc::channel();
    let (_ringer, doorbell) = UnixStream::pair().unwrap();
    doorbell.set_nonblocking(true).unwrap();
    thread::spawn(move || {
        pin_this_thread(cpu).unwrap();
        let until = Duration::from_secs(3);
        match uring::executor() {
            Ok(executor) => uring::run(&executor, &mut Napper { until }, doorbell, Instant::now()),
            Err(_) => {
                let reactor = Epoll::new(doorbell).unwrap();
                reactor.run(&mut Napper { until }, Instant::now()).unwrap();
            }
        }
        has_ended.send(()).unwrap();
    });

    pin_this_thread(cpu).unwrap();
    let began = Instant::now();
    let outcome = loop {
        // A thread that has just slept takes the CPU at once, wherever the loop happens to be.
        thread::sleep(Duration::from_millis(2));
        let woke = Instant::now();
        while woke.elapsed() < Duration::from_millis(2) {}
        match end.try_recv() {
            Err(TryRecvError::Empty) if began.elapsed() < Duration::from_secs(60) => {}
            outcome => break outcome,
        }
    };
    assert_eq!(outcome, Ok(()), "the loop overslept");
}
