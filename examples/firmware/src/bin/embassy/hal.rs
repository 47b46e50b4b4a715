//! What a chip's embassy HAL would supply: the time, the Ethernet driver, the console and an executor.
//!
//! Nothing is woken without its cause, so a wake-up that the runner fails to ask for shows as a stall.

use core::cell::RefCell;
use core::future::poll_fn;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::task::{Context, Poll, Waker};

use embassy_executor::{Spawner, raw};
use embassy_net::driver::{self, Capabilities, HardwareAddress, LinkState};
use embassy_sync::blocking_mutex::CriticalSectionMutex;
use embassy_sync::waitqueue::AtomicWaker;
use embassy_time_queue_utils::Queue;
use firmware::board::{self, Uart};
use firmware::ethernet::{self, MTU};
use static_cell::StaticCell;

static FRAME: AtomicWaker = AtomicWaker::new();
static KEY: AtomicWaker = AtomicWaker::new();
static HAS_WORK: AtomicBool = AtomicBool::new(false);

struct Timers(CriticalSectionMutex<RefCell<Queue>>);

impl embassy_time_driver::Driver for Timers {
    fn now(&self) -> u64 {
        board::now_ms()
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        self.0
            .lock(|queue| queue.borrow_mut().schedule_wake(at, waker));
    }
}

embassy_time_driver::time_driver_impl!(
    static TIMERS: Timers = Timers(CriticalSectionMutex::new(RefCell::new(Queue::new())))
);

// SAFETY: this is the name and the signature that a raw executor calls when a task is woken.
#[unsafe(export_name = "__pender")]
fn note_work(_: *mut ()) {
    HAS_WORK.store(true, Relaxed);
}

/// Runs the tasks that `start` spawns, and sleeps while none has work.
pub fn run(start: impl FnOnce(Spawner)) -> ! {
    static EXECUTOR: StaticCell<raw::Executor> = StaticCell::new();
    let executor = &*EXECUTOR.init(raw::Executor::new(core::ptr::null_mut()));
    start(executor.spawner());
    loop {
        HAS_WORK.store(false, Relaxed);
        // SAFETY: this is the only call, and no task calls this function.
        unsafe { executor.poll() };
        let due_ms = TIMERS
            .0
            .lock(|queue| queue.borrow_mut().next_expiration(board::now_ms()));
        board::sleep_until(due_ms, || HAS_WORK.load(Relaxed) || ethernet::has_frame());
        if ethernet::has_frame() {
            FRAME.wake();
        }
        if Uart::CONSOLE.has_byte() {
            KEY.wake();
        }
    }
}

/// The next byte from the console.
pub async fn key() -> u8 {
    poll_fn(|context| {
        KEY.register(context.waker());
        Uart::CONSOLE.read().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

/// The frame that has arrived, and the one that goes out.
pub struct Ethernet([[u8; MTU]; 2]);

impl Ethernet {
    pub const fn new() -> Self {
        Self([[0; MTU]; 2])
    }
}

pub struct Received<'a>(&'a mut [u8]);
pub struct Room<'a>(&'a mut [u8; MTU]);

impl driver::Driver for Ethernet {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, context: &mut Context<'_>) -> Option<(Received<'_>, Room<'_>)> {
        FRAME.register(context.waker());
        let [incoming, outgoing] = &mut self.0;
        Some((Received(ethernet::receive(incoming)?), Room(outgoing)))
    }

    fn transmit(&mut self, _: &mut Context<'_>) -> Option<Room<'_>> {
        Some(Room(&mut self.0[1]))
    }

    fn link_state(&mut self, _: &mut Context<'_>) -> LinkState {
        LinkState::Up
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = MTU;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet(ethernet::ADDRESS)
    }
}

impl driver::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl driver::TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        ethernet::transmit(self.0, len, fill)
    }
}
