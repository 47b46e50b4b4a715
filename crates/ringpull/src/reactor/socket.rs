//! Opening a TCP socket, with the options that every connection has.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

use socket2::{Domain, Socket, Type};

/// The kernel lowers this to half the maximum of `net.ipv4.tcp_rmem`.
const RECEIVE_WINDOW_BYTES: libc::c_int = 16 << 20;

pub(super) fn begin_connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    socket.set_tcp_nodelay(true)?;
    widen_window(&socket)?;
    match socket.connect(&address.into()) {
        Err(error)
            if error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) =>
        {
            Err(error)
        }
        _ => Ok(socket.into()),
    }
}

/// The kernel sizes a window for one round trip, which near a broker is far less than the pulls in
/// flight bring. The rest then trickles in as we read, at twice the cost. Raising the low-water
/// mark grows the buffer to match, and unlike `SO_RCVBUF` leaves it free to grow further.
fn widen_window(socket: &Socket) -> io::Result<()> {
    match set_low_water_mark(socket, RECEIVE_WINDOW_BYTES) {
        Ok(()) => set_low_water_mark(socket, 1),
        Err(_) => Ok(()),
    }
}

fn set_low_water_mark(socket: &Socket, bytes: libc::c_int) -> io::Result<()> {
    let (value, len) = (
        (&raw const bytes).cast(),
        size_of_val(&bytes) as libc::socklen_t,
    );
    // SAFETY: the socket is open, and the call only reads `len` bytes at `value`, a live local.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_RCVLOWAT,
            value,
            len,
        )
    };
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use socket2::SockRef;

    use super::*;

    #[test]
    fn the_buffer_is_wide_and_one_byte_still_wakes_a_reader() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let ours = begin_connect(address).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let usual = TcpStream::connect(address).unwrap();
        let size = |socket| SockRef::from(socket).recv_buffer_size().unwrap();
        assert!(size(&ours) > size(&usual));

        server.write_all(b"!").unwrap();
        let patience = Timespec {
            tv_sec: 60,
            tv_nsec: 0,
        };
        assert_eq!(
            poll(&mut [PollFd::new(&ours, PollFlags::IN)], Some(&patience)),
            Ok(1)
        );
    }
}
