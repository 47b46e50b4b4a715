//! What the three firmwares in `src/bin` share: the board, and what they do with a message.
//!
//! Each reads the topic `commands`, and prints a line for each message and event. A `q` on the console
//! makes it leave its group and print its totals.

#![no_std]

pub mod board;
pub mod ethernet;

use ringpull_core::bare::{Defect, Error, Event, Handler, Message, Outcome};
use ringpull_core::wire::body_crc;

use board::Uart;

/// Prints a line on the console.
#[macro_export]
macro_rules! say {
    ($($arguments:tt)*) => {{
        let mut console = $crate::board::Uart::CONSOLE;
        let Ok(()) = ufmt::uwriteln!(&mut console, $($arguments)*);
    }};
}

/// How long a valve takes to move.
pub const VALVE_MS: u64 = 2000;

/// Whether a message stands for a valve that is to move.
pub fn is_slow(message: &Message<'_>) -> bool {
    message.properties().get("slow").is_some()
}

#[derive(Default)]
pub struct Totals {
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

/// Prints how the run ended, and stops the board.
pub fn finish(result: Result<Totals, Error>) -> ! {
    match result {
        Ok(totals) => say!("left {} {}", totals.count, totals.checksum),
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
