//! Open connections, and what waits to be written to them.

use std::collections::{BTreeMap, VecDeque};

use super::{Frame, ServerId, Settings, code};

/// Beyond so many relayed questions without an answer, the oldest is forgotten.
const UNANSWERED_MAX: usize = 1024;
/// A proxy drops replies from when more than this waits to be written, until less than half does.
const HIGH_WATER_BYTES: usize = 64 << 10;

/// One connection. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub usize);

/// What a server does to a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Writes one whole frame.
    Send(ConnectionId, Vec<u8>),
    /// Closes it.
    Close(ConnectionId),
}

#[derive(Debug)]
pub(super) struct Connection {
    pub server: ServerId,
    active_ms: u64,
    /// On a proxy's connection.
    unwritten: Option<Unwritten>,
}

#[derive(Debug, Default)]
struct Unwritten {
    bytes: usize,
    is_flooded: bool,
}

#[derive(Debug, Default)]
pub(super) struct Network {
    pub connections: BTreeMap<ConnectionId, Connection>,
    pub outputs: VecDeque<Output>,
    /// How many replies proxies have thrown away.
    pub dropped: u64,
    opened: usize,
    /// Who waits for a member's answer and with which `opaque`, by that of the relayed question.
    askers: BTreeMap<i32, (ConnectionId, i32)>,
    last_relayed: i32,
}

impl Network {
    pub(super) fn open(
        &mut self,
        server: ServerId,
        is_proxy: bool,
        active_ms: u64,
    ) -> ConnectionId {
        self.opened += 1;
        let id = ConnectionId(self.opened);
        let connection = Connection {
            server,
            active_ms,
            unwritten: is_proxy.then(Unwritten::default),
        };
        self.connections.insert(id, connection);
        id
    }

    /// Notes traffic, and gives the connection's server if it is open.
    pub(super) fn touch(&mut self, id: ConnectionId, now_ms: u64) -> Option<ServerId> {
        let connection = self.connections.get_mut(&id)?;
        connection.active_ms = now_ms;
        Some(connection.server)
    }

    pub(super) fn send(
        &mut self,
        id: ConnectionId,
        mut frame: Frame,
        with: &Settings,
        now_ms: u64,
    ) {
        if self.touch(id, now_ms).is_none() {
            return;
        }
        let mut unwritten = (self.connections.get_mut(&id)).and_then(|it| it.unwritten.as_mut());
        // A request that a proxy does not know is refused before the proxy's own code sees it.
        if let Some(unwritten) = unwritten
            .as_ref()
            .filter(|_| frame.code != code::UNSUPPORTED)
        {
            if unwritten.is_flooded {
                self.dropped += 1;
                return;
            }
            frame = frame.with("MSG_REGION", "").with("TRACE_ON", false);
        }
        frame.version = frame.version.min(with.release.version());
        let bytes = frame.encode(with.binary_replies).or_else(|refusal| {
            let reply = Frame::from(refusal).answering(frame.opaque);
            reply.encode(with.binary_replies)
        });
        if let (Some(unwritten), Ok(bytes)) = (&mut unwritten, &bytes) {
            unwritten.bytes += bytes.len();
            unwritten.is_flooded |= unwritten.bytes > HIGH_WATER_BYTES;
        }
        self.outputs
            .extend(bytes.map(|bytes| Output::Send(id, bytes)));
    }

    pub(super) fn note_written(&mut self, id: ConnectionId, bytes: usize) {
        if let Some(unwritten) =
            (self.connections.get_mut(&id)).and_then(|it| it.unwritten.as_mut())
        {
            unwritten.bytes = unwritten.bytes.saturating_sub(bytes);
            unwritten.is_flooded &= unwritten.bytes >= HIGH_WATER_BYTES / 2;
        }
    }

    /// Gives the `opaque` for a relayed question. It counts down, to differ from a test's own.
    pub(super) fn remember_asker(&mut self, asker: ConnectionId, opaque: i32) -> i32 {
        if self.askers.len() >= UNANSWERED_MAX {
            self.askers.pop_last();
        }
        self.last_relayed = self.last_relayed.wrapping_sub(1);
        self.askers.insert(self.last_relayed, (asker, opaque));
        self.last_relayed
    }

    pub(super) fn take_asker(&mut self, relayed: i32) -> Option<(ConnectionId, i32)> {
        self.askers.remove(&relayed)
    }

    pub(super) fn idle(&self, limit_ms: u64, now_ms: u64) -> Vec<ConnectionId> {
        let all = self.connections.iter();
        all.filter(|(_, connection)| now_ms.saturating_sub(connection.active_ms) > limit_ms)
            .map(|(&id, _)| id)
            .collect()
    }
}
