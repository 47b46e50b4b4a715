//! A member of the group `devices` with no IP stack: a serial modem makes its connections.

#![no_std]
#![no_main]

mod modem;
mod runtime;

use firmware::Totals;
use firmware::board::{self, Uart, now_ms};
use ringpull_core::bare::{Config, Consumer, Error, Memory, StartFrom};
use static_cell::ConstStaticCell;

use modem::Modem;

/// Four queues and the retry topic's, records of up to 2 KiB, and 1.5 KiB to send from.
static MEMORY: ConstStaticCell<Memory<5, 2048, 1, 4, 2, 64, 1536>> =
    ConstStaticCell::new(Memory::new());

/// The bridge knows this address.
const NAME_SERVERS: &[&str] = &["name-server:9876"];

fn consume() -> Result<Totals, Error> {
    let (mut modem, mut totals) = (Modem::default(), Totals::default());
    let config = Config::new("devices", "mps2-0001", NAME_SERVERS)
        .start_from(StartFrom::First)
        // A serial line is slow.
        .request_timeout_ms(60_000);
    let mut consumer = Consumer::new(MEMORY.take(), config, now_ms())?;
    consumer.subscribe("commands", "open || close")?;

    while !consumer.has_left() {
        if Uart::CONSOLE.read() == Some(b'q') {
            consumer.leave();
        }
        let due_ms = consumer.poll(now_ms(), &mut modem, &mut totals);
        modem.discard_strays();
        board::sleep_until(due_ms, || Uart::MODEM.has_byte());
    }
    Ok(totals)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    board::start();
    firmware::finish(consume())
}
