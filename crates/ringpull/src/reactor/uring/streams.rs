//! A ring's sockets, as an engine sees them. Its calls only leave work for the end of the turn.

use std::io;
use std::net::SocketAddr;

use super::stream::Stream;
use crate::reactor::socket::begin_connect;
use crate::reactor::table::Table;
use crate::reactor::{Net, SocketId};

pub(super) type Streams = Table<Stream>;

impl Net for Streams {
    fn connect(&mut self, address: SocketAddr) -> io::Result<SocketId> {
        Ok(SocketId(self.insert(Stream::new(begin_connect(address)?))))
    }

    fn write(&mut self, id: SocketId, buffer: &mut Vec<u8>) -> io::Result<()> {
        self.get(id.0)?.output().take(buffer);
        Ok(())
    }

    fn close(&mut self, id: SocketId) {
        self.get(id.0).into_iter().for_each(Stream::close);
    }
}
