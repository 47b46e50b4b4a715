//! A member of the group `embassy`, on Ethernet and embassy-net, that expands zlib and LZ4.
//!
//! A task of its own moves the valve of a slow message, has that answered, and publishes it to
//! `reports`. The first line on the console is the name server's `host:port`.

#![no_std]
#![no_main]

mod hal;

use core::net::Ipv4Addr;

use embassy_futures::select::{Either, select};
use embassy_net::dns::DnsSocket;
use embassy_net::tcp::client::{TcpClient, TcpClientState};
use embassy_net::{Ipv4Cidr, Stack, StackResources, StaticConfigV4};
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;
use embassy_time::{Delay, Instant, Timer};
use firmware::board::{self, Uart};
use firmware::{Totals, VALVE_MS, ethernet, say};
use ringpull_core::bare::nal::Runner;
use ringpull_core::bare::{
    Config, Consumer, Error, Event, Handler, Memory, Message, NewMessage, Outcome, Producer,
    ProducerConfig, ProducerMemory, StartFrom, Ticket,
};
use static_cell::ConstStaticCell;

use hal::Ethernet;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// It is the DNS server too.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 1);

/// Four queues and the retry topic's. Each has one message at most that awaits its answer.
const QUEUES: usize = 5;
static TO_MOVE: Channel<CriticalSectionRawMutex, Ticket, QUEUES> = Channel::new();
static MOVED: Channel<CriticalSectionRawMutex, Ticket, QUEUES> = Channel::new();

fn now_ms() -> u64 {
    Instant::now().as_millis()
}

struct Commands(Totals);

impl Handler for Commands {
    fn handle(&mut self, message: &Message<'_>) -> Outcome {
        if !firmware::is_slow(message) {
            return self.0.handle(message);
        }
        if TO_MOVE.try_send(message.ticket()).is_err() {
            return Outcome::Retry;
        }
        self.0.handle(message);
        say!("moving");
        Outcome::Later
    }

    fn report(&mut self, event: Event<'_>) {
        self.0.report(event);
    }
}

async fn consume(stack: Stack<'_>, name_server: &str) -> Result<Totals, Error> {
    static MEMORY: ConstStaticCell<Memory<QUEUES, 2048>> = ConstStaticCell::new(Memory::new());
    static EXPANDED: ConstStaticCell<[u8; 8192]> = ConstStaticCell::new([0; 8192]);

    let buffers = TcpClientState::<2, 1024, 2048>::new();
    let (tcp, dns) = (TcpClient::new(stack, &buffers), DnsSocket::new(stack));
    let mut runner = Runner::<_, _, 2>::new(&tcp, now_ms, Delay).with_dns(&dns);

    let name_servers = [name_server];
    let config = Config::new("embassy", "mps2-0003", &name_servers).start_from(StartFrom::First);
    let mut consumer = Consumer::new(MEMORY.take(), config, now_ms())?;
    consumer.expand_into(EXPANDED.take());
    consumer.subscribe("commands", "open || close")?;

    let mut handler = Commands(Totals::default());
    loop {
        let event = select(MOVED.receive(), hal::key());
        match runner
            .consume_until(&mut consumer, &mut handler, event)
            .await
        {
            Some(Either::First(ticket)) => say!("moved {}", consumer.answer(ticket, Outcome::Ack)),
            Some(Either::Second(b'q')) => consumer.leave(),
            Some(Either::Second(_)) => {}
            None => return Ok(handler.0),
        }
    }
}

async fn move_valves(stack: Stack<'_>, name_server: &str) -> Result<Totals, Error> {
    static MEMORY: ConstStaticCell<ProducerMemory> = ConstStaticCell::new(ProducerMemory::new());

    let buffers = TcpClientState::<2, 256, 256>::new();
    let (tcp, dns) = (TcpClient::new(stack, &buffers), DnsSocket::new(stack));
    let mut runner = Runner::<_, _, 2>::new(&tcp, now_ms, Delay).with_dns(&dns);

    let name_servers = [name_server];
    let config = ProducerConfig::new(&name_servers, board::random());
    let mut producer = Producer::new(MEMORY.take(), config, now_ms())?;
    loop {
        let ticket = TO_MOVE.receive().await;
        Timer::after_millis(VALVE_MS).await;
        MOVED.send(ticket).await;
        let report = NewMessage::new("reports", b"valve 1")
            .tag("moved")
            .key("valve-1")
            .sharding_key("mps2-0003");
        match runner.publish(&mut producer, &report).await {
            Ok(receipt) => say!(
                "published {} at {}",
                receipt.queue_id,
                receipt.offset.unwrap_or(0)
            ),
            Err(error) => say!(
                "error: not published; may be stored: {}",
                error.may_be_stored
            ),
        }
    }
}

#[embassy_executor::task]
async fn consumer_task(stack: Stack<'static>, name_server: &'static str) {
    firmware::finish(consume(stack, name_server).await)
}

#[embassy_executor::task]
async fn valve_task(stack: Stack<'static>, name_server: &'static str) {
    firmware::finish(move_valves(stack, name_server).await)
}

#[embassy_executor::task]
async fn network_task(mut runner: embassy_net::Runner<'static, &'static mut Ethernet>) {
    runner.run().await
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static LINE: ConstStaticCell<[u8; 64]> = ConstStaticCell::new([0; 64]);
    static ETHERNET: ConstStaticCell<Ethernet> = ConstStaticCell::new(Ethernet::new());
    /// Two sockets each for the consumer and the producer, and one for DNS.
    static RESOURCES: static_cell::StaticCell<StackResources<5>> = static_cell::StaticCell::new();

    board::start();
    ethernet::start();
    let name_server = Uart::CONSOLE.read_line(LINE.take());
    let config = embassy_net::Config::ipv4_static(StaticConfigV4 {
        address: Ipv4Cidr::new(ADDRESS, 24),
        gateway: Some(GATEWAY),
        dns_servers: [GATEWAY].into(),
    });
    let resources = RESOURCES.init_with(StackResources::new);
    let (stack, runner) = embassy_net::new(ETHERNET.take(), config, resources, board::random());
    hal::run(|spawner| {
        spawner.spawn(network_task(runner).unwrap());
        spawner.spawn(consumer_task(stack, name_server).unwrap());
        spawner.spawn(valve_task(stack, name_server).unwrap());
    })
}
