//! A TCP proxy that makes a broker seem far away, and counts what passes.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use crate::system;

/// It listens on loopback until the process ends.
pub(crate) struct Proxy {
    address: SocketAddr,
    sent: Arc<Meter>,
    fetched: Arc<Meter>,
}

/// What has passed, over all connections.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) requests: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_fetched: u64,
}

impl Traffic {
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            bytes_sent: self.bytes_sent - earlier.bytes_sent,
            bytes_fetched: self.bytes_fetched - earlier.bytes_fetched,
        }
    }
}

/// One direction's totals.
#[derive(Default)]
struct Meter {
    frames: AtomicU64,
    bytes: AtomicU64,
}

impl Proxy {
    /// Adds `round_trip` to whatever passes.
    pub(crate) fn start(broker: SocketAddr, round_trip: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self {
            address: listener.local_addr()?,
            sent: Arc::default(),
            fetched: Arc::default(),
        };
        let (sent, fetched, one_way) = (proxy.sent.clone(), proxy.fetched.clone(), round_trip / 2);
        let bridge = move |client: TcpStream| {
            let server = TcpStream::connect(broker)?;
            delay(
                client.try_clone()?,
                server.try_clone()?,
                one_way,
                sent.clone(),
            )?;
            delay(server, client, one_way, fetched.clone())
        };
        thread::spawn(move || {
            for client in listener.incoming() {
                if let Err(error) = client.and_then(&bridge) {
                    eprintln!("the delay proxy dropped a connection: {error}");
                }
            }
        });
        Ok(proxy)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn traffic(&self) -> Traffic {
        Traffic {
            requests: self.sent.frames.load(Relaxed),
            bytes_sent: self.sent.bytes.load(Relaxed),
            bytes_fetched: self.fetched.bytes.load(Relaxed),
        }
    }
}

/// Reading and writing have a thread each, so that bytes in transit hold up none behind them.
fn delay(
    mut from: TcpStream,
    mut to: TcpStream,
    one_way: Duration,
    meter: Arc<Meter>,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_transit) = sync_channel(1024);
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if sender
                .send((Instant::now() + one_way, buffer[..length].to_vec()))
                .is_err()
            {
                break;
            }
        }
    });
    thread::spawn(move || {
        system::sleep_precisely()?;
        let mut framing = Framing::default();
        for (due, bytes) in in_transit {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            meter.frames.fetch_add(framing.count(&bytes), Relaxed);
            meter.bytes.fetch_add(bytes.len() as u64, Relaxed);
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}

/// Where a stream stands among its frames, each of which begins with the length of its rest.
#[derive(Default)]
struct Framing {
    length_so_far: Vec<u8>,
    rest_of_frame: usize,
}

impl Framing {
    /// Takes the stream's next bytes, and returns how many lengths they complete.
    fn count(&mut self, mut bytes: &[u8]) -> u64 {
        let mut frames = 0;
        loop {
            let skipped = self.rest_of_frame.min(bytes.len());
            self.rest_of_frame -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else {
                return frames;
            };
            bytes = rest;
            self.length_so_far.push(byte);
            if let Ok(length) = self.length_so_far[..].try_into() {
                self.rest_of_frame = u32::from_be_bytes(length) as usize;
                self.length_so_far.clear();
                frames += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_counted_however_the_stream_is_cut() {
        let stream = b"\0\0\0\x05\0\0\0\x01a\0\0\0\0\0\0\0\x02bc";
        for size in 1..=stream.len() {
            let mut framing = Framing::default();
            let frames = stream.chunks(size).map(|bytes| framing.count(bytes));
            assert_eq!(frames.sum::<u64>(), 3, "in pieces of {size}");
        }
    }
}
