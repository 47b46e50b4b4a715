//! A member of the consumer group `devices`, on a Cortex-M4 with no allocator.
//!
//! It reads the topic `commands`, and prints a line for each message and event. A `q` on the
//! console makes it leave the group and print its totals.

#![no_std]
#![no_main]

mod board;
mod modem;

use ringpull_core::bare::{
    Config, Consumer, Defect, Error, Event, Handler, Memory, Message, Outcome, StartFrom,
};
use ringpull_core::wire::body_crc;
use static_cell::ConstStaticCell;

use board::Uart;
use modem::Modem;

/// Four queues and the retry topic's, and records of up to 2 KiB.
static MEMORY: ConstStaticCell<Memory<5, 2048>> = ConstStaticCell::new(Memory::new());

/// The bridge knows this address.
const NAME_SERVERS: &[&str] = &["name-server:9876"];

macro_rules! say {
    ($($arguments:tt)*) => {{
        let mut console = Uart::CONSOLE;
        let Ok(()) = ufmt::uwriteln!(&mut console, $($arguments)*);
    }};
}

#[derive(Default)]
struct Totals {
    count: u32,
    /// The sum of the bodies' checksums.
    checksum: u32,
}

impl Handler for Totals {
    fn handle(&mut self, message: &Message<'_>) -> Outcome {
        let crc = body_crc(message.body());
        // Stands for work that can fail.
        if message.properties().get("fail-once").is_some() && message.reconsume_times() == 0 {
            say!("failed-once {}", crc);
            return Outcome::RetryAtLevel(1);
        }
        self.count += 1;
        self.checksum = self.checksum.wrapping_add(crc);
        say!("message {} {}", crc, message.reconsume_times());
        Outcome::Ack
    }

    fn report(&mut self, event: Event<'_>) {
        match event {
            Event::Taken { queue, offset, .. } => {
                say!("taken {} {} at {}", queue.topic(), queue.id(), offset);
            }
            Event::Released { queue, .. } => say!("released {} {}", queue.topic(), queue.id()),
            Event::Undeliverable { offset, defect, .. } => {
                let defect = match defect {
                    Defect::TooLarge(_) => "too-large",
                    Defect::Compressed => "compressed",
                    _ => "damaged",
                };
                say!("undeliverable {} at {}", defect, offset);
            }
            Event::Failed { request, code, .. } => {
                say!("warning: {} failed with {}", request, code.unwrap_or(-1));
            }
            Event::Warning { text, name, .. } => say!("warning: {} {}", text, name),
            Event::TooSmall(size) => say!("error: {} is too small", size),
            _ => say!("error: a reply or the allocation is unusable"),
        }
    }
}

fn consume(totals: &mut Totals) -> Result<(), Error> {
    let mut clock = board::start();
    let mut modem = Modem::default();
    let config = Config::new("devices", "mps2-0001", NAME_SERVERS)
        .start_from(StartFrom::First)
        // A serial line is slow.
        .request_timeout_ms(60_000);
    let mut consumer = Consumer::new(MEMORY.take(), config, clock.now_ms())?;
    consumer.subscribe("commands", "open || close")?;

    while !consumer.has_left() {
        if Uart::CONSOLE.read() == Some(b'q') {
            consumer.leave();
        }
        let due_ms = consumer.poll(clock.now_ms(), &mut modem, totals);
        modem.discard_strays();
        clock.sleep_until(due_ms);
    }
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut totals = Totals::default();
    match consume(&mut totals) {
        Ok(()) => say!("left {} {}", totals.count, totals.checksum),
        Err(_) => say!("error: the settings are invalid"),
    }
    say!("stack {}", board::stack_high_water());
    board::stop()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    Uart::CONSOLE.write(b"error: panic\n");
    board::stop()
}
