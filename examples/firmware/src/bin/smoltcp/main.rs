//! A member of the group `smoltcp`, on Ethernet and smoltcp, in one loop.
//!
//! A slow message is answered when its valve has moved. The first line on the console is the name server's
//! `host:port`.

#![no_std]
#![no_main]

mod device;

use core::net::Ipv4Addr;

use firmware::board::{self, Uart, now_ms};
use firmware::{Totals, VALVE_MS, ethernet, say};
use ringpull_core::bare::smoltcp::{Connections, next_poll_ms};
use ringpull_core::bare::{
    Config, Consumer, Error, Event, Handler, Memory, Message, Outcome, StartFrom, Ticket,
};
use smoltcp::iface::{self, Interface, SocketSet, SocketStorage};
use smoltcp::socket::{dns, tcp};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};
use static_cell::ConstStaticCell;

use device::Device;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 2);
/// It is the DNS server too.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 1);

/// Four queues and the retry topic's.
const QUEUES: usize = 5;
static MEMORY: ConstStaticCell<Memory<QUEUES, 2048>> = ConstStaticCell::new(Memory::new());
static DEVICE: ConstStaticCell<Device> = ConstStaticCell::new(Device::new());
/// For each socket to receive and to send.
static NAME_SERVER_BUFFERS: ConstStaticCell<([u8; 512], [u8; 256])> =
    ConstStaticCell::new(([0; 512], [0; 256]));
static BROKER_BUFFERS: ConstStaticCell<([u8; 2048], [u8; 1024])> =
    ConstStaticCell::new(([0; 2048], [0; 1024]));

#[derive(Default)]
struct Valves {
    totals: Totals,
    /// When each valve that is moving will have moved. A queue has one message at most that awaits its
    /// answer.
    moving: [Option<(u64, Ticket)>; QUEUES],
}

impl Handler for Valves {
    fn handle(&mut self, message: &Message<'_>) -> Outcome {
        if !firmware::is_slow(message) {
            return self.totals.handle(message);
        }
        let Some(free) = self.moving.iter_mut().find(|valve| valve.is_none()) else {
            return Outcome::Retry;
        };
        *free = Some((now_ms() + VALVE_MS, message.ticket()));
        self.totals.handle(message);
        say!("moving");
        Outcome::Later
    }

    fn report(&mut self, event: Event<'_>) {
        self.totals.report(event);
    }
}

fn consume(name_servers: &[&str]) -> Result<Totals, Error> {
    let device = DEVICE.take();
    let mut config = iface::Config::new(EthernetAddress(ethernet::ADDRESS).into());
    config.random_seed = board::random();
    let interface = &mut Interface::new(config, device, Instant::ZERO);
    interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(ADDRESS.into(), 24)]));
    let _ = interface.routes_mut().add_default_ipv4_route(GATEWAY);

    let (mut queries, mut storage) = ([None], [SocketStorage::EMPTY; 3]);
    let sockets = &mut SocketSet::new(&mut storage[..]);
    let dns = sockets.add(dns::Socket::new(&[GATEWAY.into()], &mut queries[..]));
    let mut add = |receive: &'static mut [u8], send: &'static mut [u8]| {
        let [receive, send] = [receive, send].map(tcp::SocketBuffer::new);
        sockets.add(tcp::Socket::new(receive, send))
    };
    let (small, large) = (NAME_SERVER_BUFFERS.take(), BROKER_BUFFERS.take());
    let tcp = [
        add(&mut small.0, &mut small.1),
        add(&mut large.0, &mut large.1),
    ];
    let mut connections = Connections::new(tcp, (board::random() >> 48) as u16).with_dns(dns);

    let config = Config::new("smoltcp", "mps2-0002", name_servers).start_from(StartFrom::First);
    let mut consumer = Consumer::new(MEMORY.take(), config, now_ms())?;
    consumer.subscribe("commands", "open || close")?;

    let mut valves = Valves::default();
    while !consumer.has_left() {
        let now = now_ms();
        if Uart::CONSOLE.read() == Some(b'q') {
            consumer.leave();
        }
        for valve in &mut valves.moving {
            if let Some((_, ticket)) = valve.take_if(|(due_ms, _)| *due_ms <= now) {
                say!("moved {}", consumer.answer(ticket, Outcome::Ack));
            }
        }
        interface.poll(Instant::from_millis(now.cast_signed()), device, sockets);
        let due = consumer.poll(now, &mut connections.on(interface, sockets), &mut valves);
        let due = due.min(next_poll_ms(interface, sockets, now));
        let due = valves
            .moving
            .iter()
            .flatten()
            .fold(due, |due, valve| due.min(valve.0));
        board::sleep_until(due, ethernet::has_frame);
    }
    Ok(valves.totals)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    board::start();
    ethernet::start();
    firmware::finish(consume(&[Uart::CONSOLE.read_line(&mut [0; 64])]))
}
