//! The MPS2 board: two UARTs, a clock, sleep, and the stack's high-water mark.

use core::cell::Cell;
use core::convert::Infallible;

use cortex_m::interrupt::{self, Mutex};
use cortex_m::peripheral::syst::SystClkSource;
use cortex_m::peripheral::{NVIC, SCB, SYST};

const TICKS_PER_MS: u32 = 25_000;
/// The longest sleep.
const WAKE_MS: u32 = 10;
const TIMER: usize = 0x4000_0000;
/// The receive interrupts of the first two UARTs and of the Ethernet controller.
const INTERRUPTS: u32 = 1 << 13 | 0b101;

/// The board's 32 interrupt vectors, in place of the runtime's 240. None is ever taken.
// SAFETY: this is the name and the section that the runtime's linker script expects.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [usize; 32] = [0; 32];

/// A register of one of the board's peripherals. Only this module can name one.
#[derive(Clone, Copy)]
pub(crate) struct Register(usize);

impl Register {
    /// One of the 64 registers of the Ethernet controller.
    pub(crate) const fn ethernet(offset: u8) -> Self {
        Self(0x4020_0000 + (offset & !3) as usize)
    }

    pub(crate) fn read(self) -> u32 {
        // SAFETY: every `Register` is an aligned address in the board's map, outside Rust's memory.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    pub(crate) fn write(self, value: u32) {
        // SAFETY: as for `read`. None of these peripherals writes to memory.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

/// A CMSDK UART.
#[derive(Clone, Copy)]
pub struct Uart(usize);

impl Uart {
    pub const CONSOLE: Self = Self(0x4000_4000);
    pub const MODEM: Self = Self(0x4000_5000);

    const DATA: usize = 0x00;
    const STATE: usize = 0x04;
    const CONTROL: usize = 0x08;
    const CLEAR_INTERRUPT: usize = 0x0C;
    const BAUD_DIVIDER: usize = 0x10;
    const TX: u32 = 1;
    const RX: u32 = 2;
    const RX_INTERRUPT: u32 = 8;

    fn register(self, offset: usize) -> Register {
        Register(self.0 + offset)
    }

    fn enable(self) {
        self.register(Self::BAUD_DIVIDER).write(16);
        self.register(Self::CONTROL)
            .write(Self::TX | Self::RX | Self::RX_INTERRUPT);
    }

    pub fn has_byte(self) -> bool {
        self.register(Self::STATE).read() & Self::RX != 0
    }

    /// The next byte, if one has arrived. QEMU holds back the one after it until then.
    pub fn read(self) -> Option<u8> {
        self.has_byte()
            .then(|| self.register(Self::DATA).read() as u8)
    }

    /// Waits for a line, and returns as much of it as `buffer` holds.
    pub fn read_line(self, buffer: &mut [u8]) -> &str {
        let mut len = 0;
        loop {
            sleep_until(u64::MAX, || false);
            match (self.read(), buffer.get_mut(len)) {
                (Some(b'\r' | b'\n'), _) => break,
                (Some(byte), Some(place)) => (*place, len) = (byte, len + 1),
                _ => {}
            }
        }
        str::from_utf8(&buffer[..len]).unwrap_or_default()
    }

    /// Waits only for the line, never for a peer.
    pub fn write(self, bytes: &[u8]) {
        for &byte in bytes {
            while self.register(Self::STATE).read() & Self::TX != 0 {}
            self.register(Self::DATA).write(byte.into());
        }
    }
}

impl ufmt::uWrite for Uart {
    type Error = Infallible;

    #[inline(never)]
    fn write_str(&mut self, text: &str) -> Result<(), Infallible> {
        self.write(text.as_bytes());
        Ok(())
    }
}

const TIMER_CONTROL: Register = Register(TIMER);
const TIMER_VALUE: Register = Register(TIMER + 4);
const TIMER_RELOAD: Register = Register(TIMER + 8);

/// The milliseconds so far, and the timer's value at the last of them.
static CLOCK: Mutex<Cell<(u64, u32)>> = Mutex::new(Cell::new((0, 0)));

/// Milliseconds since the start, from a 32-bit timer that counts down and wraps every 171 s.
pub fn now_ms() -> u64 {
    interrupt::free(|section| {
        let clock = CLOCK.borrow(section);
        let (ms, counted_to) = clock.get();
        let elapsed_ms = counted_to.wrapping_sub(TIMER_VALUE.read()) / TICKS_PER_MS;
        let ms = ms + u64::from(elapsed_ms);
        clock.set((ms, counted_to.wrapping_sub(elapsed_ms * TICKS_PER_MS)));
        ms
    })
}

/// Stands for a random number generator, which the board lacks. Under QEMU the timer's low bits vary.
pub fn random() -> u64 {
    u64::from(TIMER_VALUE.read()).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Sleeps until `due_ms`, or until the console has a byte or there is other input.
pub fn sleep_until(due_ms: u64, has_input: impl Fn() -> bool) {
    loop {
        for uart in [Uart::CONSOLE, Uart::MODEM] {
            uart.register(Uart::CLEAR_INTERRUPT).write(Uart::RX);
        }
        // SAFETY: clearing a pending interrupt that has no handler affects only `wfi`.
        unsafe { (*NVIC::PTR).icpr[0].write(INTERRUPTS) };
        SCB::clear_pendst();
        if Uart::CONSOLE.has_byte() || has_input() || now_ms() >= due_ms {
            return;
        }
        cortex_m::asm::wfi();
    }
}

/// Sets the board up. Interrupts stay masked: they only end a `wfi`.
pub fn start() {
    interrupt::disable();
    Uart::CONSOLE.enable();
    Uart::MODEM.enable();
    // SAFETY: with interrupts masked, unmasking these runs no handler.
    unsafe { (*NVIC::PTR).iser[0].write(INTERRUPTS) };
    // SAFETY: nothing else uses the core's peripherals.
    let mut tick: SYST = unsafe { cortex_m::Peripherals::steal() }.SYST;
    tick.set_clock_source(SystClkSource::Core);
    tick.set_reload(WAKE_MS * TICKS_PER_MS);
    tick.enable_interrupt();
    tick.enable_counter();

    TIMER_RELOAD.write(u32::MAX);
    TIMER_VALUE.write(u32::MAX);
    TIMER_CONTROL.write(1);
}

/// The most stack that has been used, in bytes. The runtime painted all of it before `main`.
pub fn stack_high_water() -> usize {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let (bottom, top) = (
        &raw const _stack_end as usize,
        &raw const _stack_start as usize,
    );
    let is_used = |address: &usize| {
        let word: u32;
        // SAFETY: the address is in RAM. Assembly may read what Rust has no allocation for.
        unsafe {
            core::arch::asm!("ldr {}, [{}]", out(reg) word, in(reg) *address, options(readonly, nostack));
        }
        word != cortex_m_rt::STACK_PAINT_VALUE
    };
    top - (bottom..top).step_by(4).find(is_used).unwrap_or(top)
}

/// Resets the board, which ends a QEMU that was started with `-no-reboot`.
pub fn stop() -> ! {
    SCB::sys_reset()
}
