//! The network on smoltcp, against a listener on the same interface. `tests/embedded` has it on Ethernet.

use std::net::Ipv4Addr;

use ringpull_core::bare::smoltcp::{Connections, next_poll_ms};
use ringpull_core::bare::{Closed, Network};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Loopback, Medium};
use smoltcp::socket::{dns, tcp};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

const SERVER: &str = "127.0.0.1:9876";

struct Board {
    device: Loopback,
    interface: Interface,
    sockets: SocketSet<'static>,
    now_ms: u64,
}

impl Board {
    fn new() -> Self {
        let mut device = Loopback::new(Medium::Ethernet);
        let config = Config::new(EthernetAddress([2, 0, 0, 0, 0, 1]).into());
        let mut interface = Interface::new(config, &mut device, Instant::ZERO);
        interface.update_ip_addrs(|all| all.extend([IpCidr::new(Ipv4Addr::LOCALHOST.into(), 8)]));
        Self {
            device,
            interface,
            sockets: SocketSet::new(Vec::new()),
            now_ms: 0,
        }
    }

    fn socket(&mut self) -> SocketHandle {
        let buffer = || tcp::SocketBuffer::new(vec![0; 8]);
        self.sockets.add(tcp::Socket::new(buffer(), buffer()))
    }

    fn listener(&mut self) -> SocketHandle {
        let handle = self.socket();
        self.tcp(handle).listen(9876).unwrap();
        handle
    }

    fn tcp(&mut self, handle: SocketHandle) -> &mut tcp::Socket<'static> {
        self.sockets.get_mut(handle)
    }

    fn on<'a>(&'a mut self, connections: &'a mut Connections<1>) -> impl Network {
        connections.on(&mut self.interface, &mut self.sockets)
    }

    /// Runs the loop for 200 ms.
    fn settle(&mut self, connections: &mut Connections<1>) {
        for _ in 0..20 {
            self.now_ms += 10;
            let now = Instant::from_millis(self.now_ms.cast_signed());
            self.interface
                .poll(now, &mut self.device, &mut self.sockets);
            self.on(connections);
        }
    }
}

#[test]
fn bytes_move_once_connected_and_the_end_comes_after_the_last_of_them() {
    let mut board = Board::new();
    let (server, connections) = (board.listener(), &mut Connections::new([board.socket()], 0));
    assert_eq!(board.on(connections).connect(0, SERVER), Ok(()));
    assert_eq!(board.on(connections).write(0, b"0123456789"), Ok(0));
    assert_eq!(next_poll_ms(&mut board.interface, &board.sockets, 0), 0);
    board.settle(connections);
    assert_eq!(
        next_poll_ms(&mut board.interface, &board.sockets, 200),
        u64::MAX
    );
    assert_eq!(board.on(connections).read(0, &mut [0; 8]), Ok(0));
    assert_eq!(board.on(connections).write(0, b"0123456789"), Ok(8));
    assert_eq!(board.on(connections).write(0, b"89"), Ok(0));
    board.tcp(server).send_slice(b"bye").unwrap();
    board.tcp(server).close();
    board.settle(connections);
    assert_eq!(board.on(connections).read(0, &mut [0; 8]), Ok(3));
    assert_eq!(board.on(connections).read(0, &mut [0; 8]), Err(Closed));
}

#[test]
fn a_server_hears_that_a_connection_is_gone_although_its_socket_is_used_again_at_once() {
    let mut board = Board::new();
    let (first, connections) = (board.listener(), &mut Connections::new([board.socket()], 0));
    board.on(connections).connect(0, SERVER).unwrap();
    board.settle(connections);
    board.tcp(first).send_slice(b"stale").unwrap();
    board.settle(connections);
    let second = board.listener();
    let mut network = board.on(connections);
    network.close(0);
    network.connect(0, SERVER).unwrap();
    drop(network);
    board.settle(connections);
    assert!(!board.tcp(first).is_open() && board.tcp(second).may_send());
    assert_eq!(board.on(connections).read(0, &mut [0; 8]), Ok(0));
}

#[test]
fn two_users_of_one_interface_take_different_ports_from_the_same_seed() {
    let mut board = Board::new();
    let ports = [(); 2].map(|()| {
        let socket = board.socket();
        board
            .on(&mut Connections::new([socket], u16::MAX))
            .connect(0, SERVER)
            .unwrap();
        board.tcp(socket).local_endpoint().unwrap().port
    });
    assert_eq!(ports, [0xC000, 0xC001]);
}

#[test]
fn a_link_that_does_not_connect_says_why_and_gives_its_query_back() {
    let mut board = Board::new();
    let without_dns = &mut Connections::new([board.socket()], 0);
    let dns = dns::Socket::new(&[Ipv4Addr::LOCALHOST.into()], &mut vec![None].leak()[..]);
    let with_dns = &mut Connections::new([board.socket()], 0).with_dns(board.sockets.add(dns));
    for (has_dns, link, address, fault) in [
        (false, 0, "127.0.0.1", "not host:port"),
        (false, 0, "mq.test:1", "no DNS"),
        (false, 0, SERVER, "no connection"),
        (false, 1, SERVER, "BROKERS + 1"),
        (true, 0, "mq..test:1", "not host:port"),
        (true, 0, "mq.test:1", "did not resolve"),
        (true, 0, "mq.test:1", "did not resolve"),
    ] {
        let connections = if has_dns {
            &mut *with_dns
        } else {
            &mut *without_dns
        };
        let _ = board.on(connections).connect(link, address);
        board.settle(connections);
        let mut network = board.on(connections);
        let said = network.fault(link).unwrap();
        assert!(said.contains(fault), "{address}: {said}");
        network.close(link);
    }
}
