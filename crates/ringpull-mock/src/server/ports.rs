//! The servers' ports: those that listen, and those that a stopped server has left.
//!
//! Tests run side by side, each with a mock of its own. A port that was simply closed could be given
//! to another of them, which would then answer in the stopped server's place.

use std::{
    collections::BTreeMap,
    io,
    net::{Shutdown, SocketAddr},
};

use mio::net::TcpListener;
use socket2::{Domain, SockRef, Socket, Type};

use crate::model::ServerId;

#[derive(Default)]
pub(crate) struct Ports {
    listeners: BTreeMap<ServerId, TcpListener>,
    /// The port that each server closed last. It is bound and does not listen, so it refuses clients.
    reserved: BTreeMap<ServerId, Socket>,
}

impl Ports {
    pub(super) fn open(&mut self, server: ServerId, listener: TcpListener) {
        self.listeners.insert(server, listener);
    }

    pub(super) fn listeners(&self) -> impl Iterator<Item = (&ServerId, &TcpListener)> {
        self.listeners.iter()
    }

    pub(crate) fn close(&mut self, server: ServerId) {
        let Some(listener) = self.listeners.remove(&server) else {
            return;
        };
        let address = listener.local_addr();
        // A child process that is being started has a copy of the socket, which would go on
        // listening after ours is dropped.
        _ = SockRef::from(&listener).shutdown(Shutdown::Read);
        drop(listener);
        // If somebody has taken the port in that instant, a restart says so.
        if let Ok(socket) = address.and_then(reserve) {
            self.reserved.insert(server, socket);
        }
    }

    /// Frees the port that `server` closed, for it to listen there again.
    pub(crate) fn release(&mut self, server: ServerId) {
        self.reserved.remove(&server);
    }
}

fn reserve(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // The server's closed connections linger on the port.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
