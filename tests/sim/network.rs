//! Connections. Each frame takes its own time, which stands for a broker's thread pools too.
//!
//! A plan with a bandwidth gives each member a thin link. Replies queue on their connection, and the
//! connections take turns on the link with a segment each, as TCP has them do.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::net::SocketAddr;

use ringpull::testing::simulation::Sockets;
use ringpull_mock::model::{ConnectionId, Frame, Output};

use crate::world::{Event, Micros, SECOND, World, trace};

const SEGMENT_BYTES: usize = 8 * 1024;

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
    /// The replies that wait for a thin link, and how much of the first has crossed it.
    queued: VecDeque<Vec<u8>>,
    crossed: usize,
    /// When the last request will have crossed it the other way.
    uploaded_at: Micros,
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
    /// By process: when its link will have carried the segments that it has taken.
    link_free_at: BTreeMap<usize, Micros>,
    pub(crate) requests: u64,
    /// Those that reached a broker, by code, in a run that may pop.
    pub(crate) served: BTreeMap<i32, u64>,
    /// The records that have reached members.
    pub(crate) fetched_bytes: usize,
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
            queued: VecDeque::new(),
            crossed: 0,
            uploaded_at: 0,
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
        let has_ended = socket.is_closed_by_server && socket.queued.is_empty();
        if socket.unread.is_empty() && !has_ended {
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
        if let (Packet::Request { frame, .. }, Some(rate)) = (&packet, self.plan.bandwidth) {
            let uploaded_at = &mut self.network.sockets[socket].uploaded_at;
            *uploaded_at = self.now.max(*uploaded_at) + frame.len() as Micros * SECOND / rate;
            at += *uploaded_at - self.now;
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
            Packet::Reply(frame) => self.receive(socket, frame),
        }
    }

    fn receive(&mut self, socket: usize, mut frame: Vec<u8>) {
        if self.strikes(self.weather.lost_replies) {
            self.note_written(socket, frame.len());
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
        }
        let queued = &mut self.network.sockets[socket].queued;
        queued.push_back(frame);
        if queued.len() == 1 {
            self.send_segment(socket);
        }
    }

    /// No kernel buffer helps a proxy here: a reply waits in it until the member has all of it.
    fn note_written(&mut self, socket: usize, len: usize) {
        if let Some(connection) = self.network.sockets[socket].connection {
            self.model.note_written(connection, len);
        }
    }

    /// Gives the link the next segment of a connection's replies.
    fn send_segment(&mut self, socket: usize) {
        let state = &self.network.sockets[socket];
        let left = state.queued.iter().map(Vec::len).sum::<usize>() - state.crossed;
        if state.queued.is_empty() || state.is_closed_by_client {
            return;
        }
        let Some(rate) = self.plan.bandwidth else {
            return self.take_segment(socket, left);
        };
        let len = left.min(SEGMENT_BYTES);
        let free_at = self.network.link_free_at.entry(state.process).or_default();
        *free_at = self.now.max(*free_at) + len as Micros * SECOND / rate;
        let arrives_at = *free_at;
        self.at(arrives_at, move |world| world.take_segment(socket, len));
    }

    fn take_segment(&mut self, socket: usize, mut len: usize) {
        let Socket {
            process, engine, ..
        } = self.network.sockets[socket];
        while let state = &mut self.network.sockets[socket]
            && let Some(frame) = state.queued.front()
        {
            let part = len.min(frame.len() - state.crossed);
            state.unread.extend(&frame[state.crossed..][..part]);
            (state.crossed, len) = (state.crossed + part, len - part);
            let Some(frame) = state.queued.pop_front_if(|it| it.len() == state.crossed) else {
                break;
            };
            state.crossed = 0;
            self.note_written(socket, frame.len());
            // A torn one does not decode.
            if let Ok(reply) = Frame::decode(&frame) {
                self.audit_reply(process, &reply);
            }
        }
        self.wake_engine(process, engine);
        self.send_segment(socket);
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
