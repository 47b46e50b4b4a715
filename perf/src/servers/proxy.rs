//! A TCP proxy that makes a broker seem far away.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use crate::system;

/// Listens on loopback until the process ends, and adds `round_trip` to whatever passes.
pub(crate) fn start(broker: SocketAddr, round_trip: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let bridge = move |client: TcpStream| {
        let server = TcpStream::connect(broker)?;
        delay(client.try_clone()?, server.try_clone()?, round_trip / 2)?;
        delay(server, client, round_trip / 2)
    };
    thread::spawn(move || {
        for client in listener.incoming() {
            if let Err(error) = client.and_then(bridge) {
                eprintln!("the delay proxy dropped a connection: {error}");
            }
        }
    });
    Ok(address)
}

/// Reading and writing have a thread each, so that bytes in transit hold up none behind them.
fn delay(mut from: TcpStream, mut to: TcpStream, one_way: Duration) -> io::Result<()> {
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
        for (due, bytes) in in_transit {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
