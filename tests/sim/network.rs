//! Connections. Each frame takes its own time, which stands for a broker's thread pools too.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::net::SocketAddr;

use ringpull::testing::simulation::Sockets;
use ringpull_mock::model::{ConnectionId, Frame, Output};

use crate::world::{Event, Micros, SECOND, World, trace};

pub(crate) enum Packet {
    Request { frame: Vec<u8>, sent_at: Micros },
    Reply(Vec<u8>),
    ClientClosed,
    ServerClosed,
}

pub(crate) struct Socket {
    pub(crate) process: usize,
    engine: usize,
    address: SocketAddr,
    pub(crate) connection: Option<ConnectionId>,
    unread: VecDeque<u8>,
    /// The start of a request.
    unsent: Vec<u8>,
    /// The arrival of the last frame, which a close must not overtake.
    busy_until: Micros,
    pub(crate) stalled_until: Micros,
    /// It carries no more frames, and the client is never told.
    pub(crate) is_silent: bool,
    pub(crate) is_closed_by_client: bool,
    is_closed_by_server: bool,
}

#[derive(Default)]
pub(crate) struct Network {
    pub(crate) sockets: Vec<Socket>,
    by_connection: BTreeMap<ConnectionId, usize>,
    /// Addresses from which nothing comes back, not even a refusal, and until when.
    unreachable: BTreeMap<SocketAddr, Micros>,
    pub(crate) requests: u64,
}

/// One engine's view of the network.
pub(crate) struct Endpoint<'a> {
    pub(crate) world: &'a mut World,
    pub(crate) process: usize,
    pub(crate) engine: usize,
}

impl Sockets for Endpoint<'_> {
    fn connect(&mut self, address: SocketAddr) -> io::Result<usize> {
        let world = &mut *self.world;
        let socket = world.network.sockets.len();
        let is_silent = world.network.unreachable.get(&address) > Some(&world.now);
        let connection = (!is_silent)
            .then(|| world.model.connect(address, world.now_ms()))
            .flatten();
        trace!(
            world,
            "m{} opens #{socket} to {address}: {connection:?}", self.process
        );
        world
            .network
            .by_connection
            .extend(connection.map(|id| (id, socket)));
        world.network.sockets.push(Socket {
            process: self.process,
            engine: self.engine,
            address,
            connection,
            unread: VecDeque::new(),
            unsent: Vec::new(),
            busy_until: 0,
            stalled_until: 0,
            is_silent,
            is_closed_by_client: false,
            is_closed_by_server: false,
        });
        if connection.is_none() {
            world.transmit(socket, Packet::ServerClosed);
        }
        Ok(socket)
    }

    fn read(&mut self, socket: usize, buffer: &mut [u8]) -> io::Result<usize> {
        let socket = &mut self.world.network.sockets[socket];
        if socket.unread.is_empty() && !socket.is_closed_by_server {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let most = match self.world.rng.u8(..8) {
            0 => buffer.len().min(self.world.rng.usize(1..200)),
            _ => buffer.len(),
        };
        socket.unread.read(&mut buffer[..most])
    }

    fn write(&mut self, socket: usize, bytes: &[u8]) -> io::Result<usize> {
        let mut unsent = std::mem::take(&mut self.world.network.sockets[socket].unsent);
        unsent.extend_from_slice(bytes);
        while let Some(&prefix) = unsent.first_chunk()
            && let len = 4 + u32::from_be_bytes(prefix) as usize
            && len <= unsent.len()
        {
            let rest = unsent.split_off(len);
            let frame = std::mem::replace(&mut unsent, rest);
            self.world.network.requests += 1;
            let sent_at = self.world.now;
            self.world
                .transmit(socket, Packet::Request { frame, sent_at });
        }
        self.world.network.sockets[socket].unsent = unsent;
        Ok(bytes.len())
    }

    fn close(&mut self, socket: usize) {
        self.world.close_socket(socket);
    }
}

impl World {
    pub(crate) fn close_socket(&mut self, socket: usize) {
        if !std::mem::replace(&mut self.network.sockets[socket].is_closed_by_client, true) {
            trace!(
                self,
                "m{} closes #{socket}", self.network.sockets[socket].process
            );
            self.transmit(socket, Packet::ClientClosed);
        }
    }

    /// Silences the connections to `address` for good, and those that are opened before `until`.
    pub(crate) fn silence_address(&mut self, address: SocketAddr, until: Micros) {
        self.network.unreachable.insert(address, until);
        for socket in &mut self.network.sockets {
            socket.is_silent |= socket.address == address;
        }
    }

    pub(crate) fn send_server_output(&mut self) {
        while let Some(output) = self.model.poll_output() {
            let (connection, packet) = match output {
                Output::Send(connection, frame) => (connection, Packet::Reply(frame)),
                Output::Close(connection) => (connection, Packet::ServerClosed),
            };
            self.transmit(self.network.by_connection[&connection], packet);
        }
    }

    fn transmit(&mut self, socket: usize, packet: Packet) {
        let mut at = self.now + self.rng.u64(self.plan.latency.clone());
        if self.strikes(self.weather.late_frames) {
            at += self.rng.u64(..2 * SECOND);
        }
        let busy_until = &mut self.network.sockets[socket].busy_until;
        *busy_until = at.max(*busy_until);
        if matches!(packet, Packet::ClientClosed | Packet::ServerClosed) {
            at = *busy_until;
        }
        self.agenda.add(at, Event::Arrival { socket, packet });
    }

    pub(crate) fn arrive(&mut self, socket: usize, packet: Packet) {
        let state = &mut self.network.sockets[socket];
        let due = match packet {
            // Or else the server would list a member that is gone for two minutes more.
            Packet::ClientClosed if state.is_silent => self.weather.until,
            _ if state.is_silent => return,
            _ => state
                .stalled_until
                .max(self.processes[state.process].isolated_until),
        };
        if self.now < due {
            return self.agenda.add(due, Event::Arrival { socket, packet });
        }
        let (process, engine, connection) = (state.process, state.engine, state.connection);
        match packet {
            Packet::Request { frame, sent_at } => self.serve(socket, &frame, sent_at),
            Packet::ClientClosed => connection
                .into_iter()
                .for_each(|id| self.model.disconnect(id, self.now / 1000)),
            _ if state.is_closed_by_client || state.is_closed_by_server => {}
            Packet::ServerClosed => {
                state.is_closed_by_server = true;
                self.wake_engine(process, engine);
            }
            Packet::Reply(frame) => {
                self.receive(socket, frame);
                self.wake_engine(process, engine);
            }
        }
    }

    fn receive(&mut self, socket: usize, mut frame: Vec<u8>) {
        if self.strikes(self.weather.lost_replies) {
            return trace!(self, "#{socket} loses {}", describe(&frame));
        }
        trace!(
            self,
            "m{} #{socket} < {}",
            self.network.sockets[socket].process,
            describe(&frame)
        );
        if self.strikes(self.weather.torn_replies) {
            trace!(self, "#{socket} ends in the middle of that");
            frame.truncate(self.rng.usize(..frame.len()));
            let state = &mut self.network.sockets[socket];
            state.is_silent = self.rng.bool();
            state.is_closed_by_server = !state.is_silent;
        } else {
            let process = self.network.sockets[socket].process;
            self.audit_reply(process, &Frame::decode(&frame).unwrap());
        }
        self.network.sockets[socket].unread.extend(&frame);
    }
}

pub(crate) fn describe(frame: &[u8]) -> String {
    let Frame {
        code,
        opaque,
        remark,
        mut fields,
        body,
        ..
    } = Frame::decode(frame).unwrap();
    fields.retain(|name, _| {
        name.contains("ffset")
            || ["topic", "queueId", "sysFlag", "maxMsgNums", "timestamp"].contains(&&**name)
    });
    let text = str::from_utf8(&body)
        .ok()
        .filter(|text| text.starts_with('{'));
    format!(
        "{code} ({opaque:x}) {remark} {fields:?} {:.200}",
        text.unwrap_or("")
    )
}
