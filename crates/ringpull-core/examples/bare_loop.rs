//! Firmware's loop on a host, to try sizes against a cluster. It leaves when stdin ends.
//!
//! Usage: `bare_loop NAME_SERVER TOPIC`

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{env, error::Error, process, thread};

use ringpull_core::bare::{
    Closed, Config, Consumer, Event, Handler, Memory, Message, Network, Outcome, StartFrom,
};

const BROKERS: usize = 2;
type Sizes = Memory<10, 2048, BROKERS>;

/// Stands for the interrupt that wakes a board when a byte arrives.
const LONGEST_SLEEP_MS: u64 = 5;

#[derive(Default)]
struct Sockets([Option<TcpStream>; BROKERS + 1]);

impl Sockets {
    fn transfer(
        &mut self,
        link: usize,
        call: impl FnOnce(&mut TcpStream) -> io::Result<usize>,
    ) -> Result<usize, Closed> {
        match call(self.0[link].as_mut().ok_or(Closed)?) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            Ok(0) | Err(_) => Err(Closed),
            Ok(count) => Ok(count),
        }
    }
}

impl Network for Sockets {
    /// `std` can only connect by waiting. Firmware should return at once.
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed> {
        let stream = TcpStream::connect(address).map_err(|_| Closed)?;
        stream.set_nonblocking(true).map_err(|_| Closed)?;
        self.0[link] = Some(stream);
        Ok(())
    }

    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed> {
        self.transfer(link, |stream| stream.read(buffer))
    }

    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed> {
        self.transfer(link, |stream| stream.write(bytes))
    }

    fn close(&mut self, link: usize) {
        self.0[link] = None;
    }
}

struct Print;

impl Handler for Print {
    fn handle(&mut self, message: &Message<'_>) -> Outcome {
        println!("{}", message.body().escape_ascii());
        Outcome::Ack
    }

    fn report(&mut self, event: Event<'_>) {
        eprintln!("{event}");
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [name_server, topic] = arguments.as_slice() else {
        return Err("usage: bare_loop NAME_SERVER TOPIC".into());
    };
    let (device, name_servers) = (format!("host-{}", process::id()), [name_server.as_str()]);
    let config = Config::new("bare-loop", &device, &name_servers).start_from(StartFrom::First);
    let started = Instant::now();
    let now_ms = || started.elapsed().as_millis() as u64;

    let (mut memory, mut sockets) = (Sizes::new(), Sockets::default());
    let mut consumer = Consumer::new(&mut memory, config, now_ms())?;
    consumer.subscribe(topic, "*")?;

    let stdin = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !consumer.has_left() {
        if stdin.is_finished() {
            consumer.leave();
        }
        let due_ms = consumer.poll(now_ms(), &mut sockets, &mut Print);
        let sleep_ms = due_ms.saturating_sub(now_ms()).min(LONGEST_SLEEP_MS);
        thread::sleep(Duration::from_millis(sleep_ms));
    }
    Ok(())
}
