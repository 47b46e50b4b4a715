//! The async runner, on an executor that wakes it only for a cause. `tests/embedded` has it on embassy-net.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use embedded_hal_async::delay::DelayNs;
use embedded_io_async::{ErrorKind, ErrorType, Read, Write};
use embedded_nal_async::{AddrType, Dns, TcpConnect};
use ringpull_core::bare::nal::Runner;
use ringpull_core::bare::{
    Config, Consumer, Memory, Network, NewMessage, Producer, ProducerConfig, ProducerMemory,
    StartFrom,
};
use ringpull_mock::model::ConnectionId;

use crate::rig::{EPOCH_MS, GROUP, Log, NAME_SERVER, Rig, TOPIC, Wires};

thread_local! {
    static NOW_MS: Cell<u64> = const { Cell::new(0) };
    /// The earliest time that the task has asked to be woken at.
    static ALARM_MS: Cell<u64> = const { Cell::new(u64::MAX) };
}

fn now_ms() -> u64 {
    NOW_MS.get()
}

fn sleep(ms: u64) -> impl Future<Output = ()> {
    let end = now_ms() + ms;
    poll_fn(move |_| {
        if now_ms() >= end {
            return Poll::Ready(());
        }
        ALARM_MS.set(ALARM_MS.get().min(end));
        Poll::Pending
    })
}

struct Delay;

impl DelayNs for Delay {
    async fn delay_ns(&mut self, ns: u32) {
        sleep(ns.div_ceil(1_000_000).into()).await;
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Stack {
    rig: RefCell<Rig>,
    links: RefCell<BTreeMap<usize, Option<ConnectionId>>>,
    connections: Cell<usize>,
    connect_ms: Cell<u64>,
    /// A connection takes no bytes until it is this old.
    blocked_ms: u64,
    polls: Cell<usize>,
}

impl Stack {
    fn new(connect_ms: u64, blocked_ms: u64) -> Self {
        Self {
            rig: RefCell::new(Rig::new(1)),
            links: RefCell::default(),
            connections: Cell::new(0),
            connect_ms: Cell::new(connect_ms),
            blocked_ms,
            polls: Cell::new(0),
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut Wires<'_>) -> T) -> T {
        let (cluster, links) = (
            &mut self.rig.borrow_mut().cluster,
            &mut self.links.borrow_mut(),
        );
        act(&mut Wires { cluster, links })
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (woken, mut future) = (Arc::new(Woken::default()), pin!(future));
        let waker = Waker::from(woken.clone());
        loop {
            self.polls.set(self.polls.get() + 1);
            assert!(self.polls.get() < 100_000, "the runner spins");
            ALARM_MS.set(u64::MAX);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.with(|Wires { cluster, links }| {
                cluster.model.tick(cluster.now);
                cluster.carry_outputs();
                if !woken.0.swap(false, Relaxed) && !cluster.has_input(links) {
                    let next = cluster
                        .model
                        .next_deadline()
                        .map_or(u64::MAX, |at| at - EPOCH_MS);
                    NOW_MS.set(ALARM_MS.get().min(next).max(now_ms()));
                    assert!(now_ms() < 1_000_000, "the runner stalls");
                    cluster.now = EPOCH_MS + now_ms();
                }
            });
        }
    }
}

/// It keeps what is written until it is flushed, as TLS does.
struct Connection<'a> {
    stack: &'a Stack,
    link: usize,
    opened_ms: u64,
    unflushed: Vec<u8>,
}

impl TcpConnect for Stack {
    type Error = ErrorKind;
    type Connection<'a> = Connection<'a>;

    async fn connect(&self, remote: SocketAddr) -> Result<Connection<'_>, ErrorKind> {
        sleep(self.connect_ms.get()).await;
        let connection = Connection {
            stack: self,
            link: self.connections.replace(self.connections.get() + 1),
            opened_ms: now_ms(),
            unflushed: Vec::new(),
        };
        let connected = self.with(|wires| wires.connect(connection.link, &remote.to_string()));
        connected.map_or(Err(ErrorKind::ConnectionRefused), |()| Ok(connection))
    }
}

impl Dns for Stack {
    type Error = ();

    async fn get_host_by_name(&self, host: &str, _: AddrType) -> Result<IpAddr, ()> {
        sleep(30).await;
        (host == "mq.test")
            .then_some(Ipv4Addr::LOCALHOST.into())
            .ok_or(())
    }

    async fn get_host_by_address(&self, _: IpAddr, _: &mut [u8]) -> Result<usize, ()> {
        Err(())
    }
}

impl ErrorType for Connection<'_> {
    type Error = ErrorKind;
}

impl Read for Connection<'_> {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ErrorKind> {
        poll_fn(
            |_| match self.stack.with(|wires| wires.read(self.link, buffer)) {
                Ok(0) => Poll::Pending,
                read => Poll::Ready(Ok(read.unwrap_or(0))),
            },
        )
        .await
    }
}

impl Write for Connection<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        sleep((self.opened_ms + self.stack.blocked_ms).saturating_sub(now_ms())).await;
        self.unflushed.extend(bytes);
        Ok(bytes.len())
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        while !self.unflushed.is_empty() {
            let written = self
                .stack
                .with(|wires| wires.write(self.link, &self.unflushed));
            self.unflushed.drain(..written.unwrap());
        }
        Ok(())
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.stack.with(|wires| wires.close(self.link));
    }
}

fn consumer(name_servers: &'static [&str]) -> Consumer<'static> {
    let config = Config::new(GROUP, "a", name_servers).start_from(StartFrom::First);
    let mut consumer = Consumer::new(Box::leak(Box::<Memory>::default()), config, 0).unwrap();
    consumer.subscribe(TOPIC, "*").unwrap();
    consumer
}

#[test]
fn a_consumer_finds_its_name_server_by_name_outlives_its_connections_and_leaves() {
    let (stack, mut log) = (Stack::new(200, 300), Log::new());
    let mut consumer = consumer(&["mq.test:9876"]);
    let mut runner = Runner::<_, _, 2>::new(&stack, now_ms, Delay).with_dns(&stack);
    for numbers in [0..100, 100..200] {
        stack.rig.borrow_mut().publish(numbers.clone());
        stack.block_on(runner.consume_until(&mut consumer, &mut log, sleep(20_000)));
        log.acknowledged.sort_unstable();
        assert_eq!(log.acknowledged, Vec::from_iter(0..numbers.end));
        stack.rig.borrow_mut().cluster.cut_all();
    }
    consumer.leave();
    stack.block_on(runner.consume(&mut consumer, &mut log));
    assert!(stack.links.borrow().is_empty());
}

#[test]
fn events_that_come_faster_than_a_connect_do_not_starve_it() {
    let (stack, mut log) = (Stack::new(500, 0), Log::new());
    stack.rig.borrow_mut().publish(0..10);
    let mut consumer = consumer(&[NAME_SERVER]);
    let mut runner = Runner::<_, _, 2>::new(&stack, now_ms, Delay);
    while now_ms() < 10_000 {
        stack.block_on(runner.consume_until(&mut consumer, &mut log, sleep(20)));
    }
    assert_eq!((log.acknowledged.len(), stack.connections.get()), (10, 2));
}

#[test]
fn an_event_is_heard_although_connects_never_end() {
    let (stack, mut log) = (Stack::new(10, 0), Log::new());
    let mut consumer = consumer(&[NAME_SERVER]);
    let mut runner = Runner::<_, _, 2>::new(&stack, now_ms, Delay);
    stack.block_on(runner.consume_until(&mut consumer, &mut log, sleep(5000)));
    stack.connect_ms.set(1_000_000);
    stack.rig.borrow_mut().cluster.cut_all();
    while now_ms() < 100_000 {
        let began = now_ms();
        stack.block_on(runner.consume_until(&mut consumer, &mut log, sleep(100)));
        assert!(now_ms() - began <= 3100, "from {began} to {}", now_ms());
    }
}

#[test]
fn a_producer_sleeps_through_slow_connects_and_full_sockets() {
    let stack = Stack::new(400, 400);
    let mut memory: ProducerMemory = ProducerMemory::new();
    let config = ProducerConfig::new(&[NAME_SERVER], 0);
    let mut producer = Producer::new(&mut memory, config, 0).unwrap();
    let mut runner = Runner::<_, _, 2>::new(&stack, now_ms, Delay);
    let message = NewMessage::new(TOPIC, b"21.5");
    let receipt = stack
        .block_on(runner.publish(&mut producer, &message))
        .unwrap();
    assert_eq!((receipt.offset, now_ms()), (Some(0), 1600));
    // Looking every 5 ms would take 320.
    assert!(stack.polls.get() < 30, "{} polls", stack.polls.get());
}

#[test]
fn what_keeps_a_link_from_connecting_is_reported_once() {
    let cases: [(&[&str], &str); 5] = [
        (&["mq.test"], "not host:port"),
        (&["other.test:9876"], "did not resolve"),
        (&["[::1]:9876"], "did not resolve"),
        (&["127.0.0.1:1"], "no connection"),
        (&[NAME_SERVER], "BROKERS + 1"),
    ];
    for (name_servers, fault) in cases {
        NOW_MS.set(0);
        let (stack, mut log) = (Stack::new(10, 0), Log::new());
        let mut runner = Runner::<_, _, 1>::new(&stack, now_ms, Delay).with_dns(&stack);
        stack.block_on(runner.consume_until(&mut consumer(name_servers), &mut log, sleep(20_000)));
        let reports = log.events.iter().filter(|event| event.contains(fault));
        assert_eq!(reports.count(), 1, "{fault}: {:#?}", log.events);
    }
}
