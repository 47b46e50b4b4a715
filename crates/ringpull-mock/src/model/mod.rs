//! A deterministic cluster with no sockets, threads or clock. Not part of the stable API.
//!
//! Frames and the time (epoch milliseconds, never going back) go in. After each call, drain
//! [`Model::poll_output`]; call [`Model::tick`] at [`Model::next_deadline`].

mod admin;
mod broker;
pub mod code;
mod config;
mod frame;
mod inspect;
mod name_server;
mod network;
mod proxy;
mod queue;
mod record;
mod settings;
mod store;

use std::{collections::BTreeMap, net::SocketAddr};

pub use broker::Lock;
use broker::{Broker, Replica};
pub use config::{CleanupPolicy, GroupConfig, QueueType, TopicConfig};
pub use frame::Frame;
use network::Network;
pub use network::{ConnectionId, Output};
pub use settings::{PopService, Release, Settings};
use store::Store;

use crate::Refusal;

/// How often silent connections, silent members and old locks are looked for.
const HOUSEKEEPING_MS: u64 = 10_000;
const CLUSTER: &str = "DefaultCluster";
const DEFAULT_TOPIC: &str = "TBW102";

/// A name server, a proxy, a master or a slave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerId(usize);

#[derive(Debug)]
struct Server {
    address: SocketAddr,
    running: bool,
    /// A broker appears in routes; a name server knows of brokers.
    registered: bool,
    /// `None` for a name server or a proxy.
    replica: Option<Replica>,
}

/// Name servers and brokers that answer as RocketMQ 5.5.0 does, or as 4.9.7.
#[derive(Debug, Default)]
pub struct Model {
    /// May be changed at any time.
    pub settings: Settings,
    servers: Vec<Server>,
    /// By broker name.
    stores: BTreeMap<String, Store>,
    proxies: BTreeMap<ServerId, proxy::Proxy>,
    network: Network,
    request_counts: BTreeMap<i32, u64>,
    housekeeping_ms: u64,
    /// Counts publications, to spread them over queues.
    turn: usize,
}

impl Model {
    /// A cluster with no servers yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// Opens a connection to `address`, or refuses it if no server runs there.
    pub fn connect(&mut self, address: SocketAddr, now_ms: u64) -> Option<ConnectionId> {
        let listens = |server: &Server| server.running && server.address == address;
        let server = ServerId(self.servers.iter().position(listens)?);
        if self.network.connections.is_empty() {
            self.housekeeping_ms = now_ms + HOUSEKEEPING_MS;
        }
        Some(
            self.network
                .open(server, self.proxies.contains_key(&server), now_ms),
        )
    }

    /// Handles one whole frame, length included. One that cannot be read closes the connection.
    pub fn receive(&mut self, connection: ConnectionId, frame: &[u8], now_ms: u64) {
        match Frame::decode(frame) {
            Ok(frame) if frame.is_response() => self.pass_back(frame, now_ms),
            Ok(frame) => {
                self.count(frame.code);
                self.handle(connection, &frame, now_ms);
            }
            Err(_) => self.cut(connection, now_ms),
        }
    }

    /// Handles a decoded request without counting it. One on a closed connection changes nothing.
    pub fn handle(&mut self, connection: ConnectionId, request: &Frame, now_ms: u64) {
        let Some(server) = self.network.touch(connection, now_ms) else {
            return;
        };
        let is_proxy = self.proxies.contains_key(&server);
        let outcome = match self.broker(server, now_ms) {
            Some(mut broker) => broker.handle(connection, request),
            None if is_proxy => self.answer_as_proxy((server, connection), request, now_ms),
            None => self
                .answer_as_name_server(server, request, now_ms)
                .map(Some),
        };
        let reply = outcome.unwrap_or_else(|refusal| Some(refusal.into()));
        if let Some(reply) = reply.filter(|_| !request.is_oneway()) {
            self.send(connection, reply.answering(request.opaque), now_ms);
        }
        self.settle(now_ms);
    }

    /// Gives a member's answer to whoever had the broker relay the question.
    pub(crate) fn pass_back(&mut self, answer: Frame, now_ms: u64) {
        if let Some((asker, opaque)) = self.network.take_asker(answer.opaque) {
            self.send(asker, answer.answering(opaque), now_ms);
        }
    }

    /// Sends any frame to a client.
    pub fn send(&mut self, connection: ConnectionId, frame: Frame, now_ms: u64) {
        self.network.send(connection, frame, &self.settings, now_ms);
    }

    /// Notes that the client closed `connection`.
    pub fn disconnect(&mut self, connection: ConnectionId, now_ms: u64) {
        if let Some(closed) = self.network.connections.remove(&connection) {
            self.with_members(closed.server, now_ms, |it| it.leave(connection, None));
        }
    }

    /// Closes `connection` from the server's side.
    pub fn cut(&mut self, connection: ConnectionId, now_ms: u64) {
        if self.network.connections.contains_key(&connection) {
            self.network.outputs.push_back(Output::Close(connection));
            self.disconnect(connection, now_ms);
        }
    }

    /// Does what is due: delayed messages, held pulls, silent peers.
    pub fn tick(&mut self, now_ms: u64) {
        self.each_broker(now_ms, |broker| broker.tick());
        if now_ms >= self.housekeeping_ms {
            self.housekeeping_ms = now_ms + HOUSEKEEPING_MS.min(self.settings.silence_ms.max(1));
            let mut silent = self.network.idle(self.settings.silence_ms, now_ms);
            self.each_broker(now_ms, |broker| {
                broker.forget_old_locks();
                silent.extend(broker.silent_members());
            });
            for proxy in Vec::from_iter(self.proxies.keys().copied()) {
                self.with_members(proxy, now_ms, |it| silent.extend(it.silent_members()));
            }
            for connection in silent {
                self.cut(connection, now_ms);
            }
        }
        self.settle(now_ms);
    }

    /// When [`tick`](Self::tick) next has work.
    pub fn next_deadline(&self) -> Option<u64> {
        let running = self.servers.iter().filter(|server| server.running);
        let brokers = running.filter_map(|server| {
            let replica = server.replica.as_ref()?;
            replica.next_deadline(self.stores.get(&replica.name)?, &self.settings)
        });
        let connected = !self.network.connections.is_empty();
        brokers
            .chain(connected.then_some(self.housekeeping_ms))
            .min()
    }

    /// The next thing for the caller to do on a connection.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.network.outputs.pop_front()
    }

    /// Counts a request. Codes come from the network, so only so many different ones are kept.
    pub(crate) fn count(&mut self, code: i32) {
        if self.request_counts.len() < 1024 || self.request_counts.contains_key(&code) {
            *self.request_counts.entry(code).or_default() += 1;
        }
    }

    fn broker(&mut self, server: ServerId, now_ms: u64) -> Option<Broker<'_>> {
        let server = self.servers.get_mut(server.0)?;
        let replica = server.replica.as_mut()?;
        Some(Broker {
            settings: &self.settings,
            address: server.address,
            store: self.stores.get_mut(&replica.name)?,
            replica,
            network: &mut self.network,
            now_ms,
        })
    }

    fn each_broker(&mut self, now_ms: u64, mut act: impl FnMut(&mut Broker<'_>)) {
        for index in 0..self.servers.len() {
            if self.servers[index].running
                && let Some(mut broker) = self.broker(ServerId(index), now_ms)
            {
                act(&mut broker);
            }
        }
    }

    /// Wakes the pulls that new messages answer, then enforces retention.
    fn settle(&mut self, now_ms: u64) {
        self.each_broker(now_ms, |broker| {
            broker.wake_pulls();
            broker.wake_pops();
        });
        for store in self.stores.values_mut() {
            store.grown.clear();
            store.retain(self.settings.retention_bytes);
        }
    }
}

fn unsupported(request: &Frame) -> Refusal {
    let remark = format!("request type {} not supported", request.code);
    Refusal::new(code::UNSUPPORTED, remark)
}
