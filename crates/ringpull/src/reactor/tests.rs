//! Every reactor against real sockets. `tests/sanitize/run` runs these under AddressSanitizer.

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::epoll::Epoll;
use super::uring::executor::Occupancy;
use super::uring::ring::Level;
use super::uring::{shared, threads};
use super::{Engine, Net, Next, SocketId, Wanted};
use crate::base::cpus::pin_this_thread;

const PATIENCE: Duration = Duration::from_secs(60);

/// `None` is epoll.
type Way = Option<(Level, Occupancy)>;

/// Where io_uring is forbidden, `RINGPULL_DRIVER=epoll` leaves it out.
fn ways() -> Vec<Way> {
    let levels = [Level::Deferred, Level::Basic].into_iter();
    let rings = levels.flat_map(|it| [(it, Occupancy::Sole), (it, Occupancy::Shared)]);
    let has_ring = std::env::var("RINGPULL_DRIVER").as_deref() != Ok("epoll");
    rings.filter(|_| has_ring).map(Some).chain([None]).collect()
}

/// Returns the doorbell, and where the engine arrives once its reactor is gone.
fn start<E: Engine + Send + 'static>(way: Way, mut engine: E) -> (File, mpsc::Receiver<E>) {
    let doorbell = File::from(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
    let (ringer, (has_ended, end)) = (doorbell.try_clone().unwrap(), mpsc::channel());
    let occupancy = way.map_or(Occupancy::Sole, |(_, it)| it);
    let work = move |host: &mut threads::Host| {
        let epoch = Instant::now();
        let outcome = match way.map(|(level, _)| host.reactor(&doorbell, level).unwrap()) {
            None => Epoll::new(doorbell).unwrap().run(&mut engine, epoch),
            Some(ring) if occupancy == Occupancy::Sole => ring.run(&mut engine, epoch),
            Some(ring) => host.run(shared::run(ring, &mut engine, epoch, |_| {})),
        };
        outcome.unwrap();
        let _ = has_ended.send(engine);
    };
    threads::spawn("reactor-test", occupancy, work).unwrap();
    (ringer, end)
}

fn run(way: Way, client: Client) -> Client {
    let (_ringer, end) = start(way, client);
    end.recv_timeout(PATIENCE)
        .unwrap_or_else(|error| panic!("{way:?}: {error}"))
}

/// No length that a buffer might have divides its period.
fn pattern(len: usize) -> Vec<u8> {
    (0..251).cycle().take(len).collect()
}

/// Gives each of `count` connections to `serve`, on a thread of its own.
fn server(count: usize, serve: impl Fn(TcpStream) + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().take(count) {
            let serve = serve.clone();
            thread::spawn(move || serve(stream.unwrap()));
        }
    });
    address
}

fn echo(mut stream: TcpStream) {
    let _ = io::copy(&mut stream.try_clone().unwrap(), &mut stream);
}

#[derive(Default)]
struct Peer {
    socket: Option<SocketId>,
    unsent: Vec<u8>,
    received: Vec<u8>,
    landing: Vec<u8>,
    error: Option<io::ErrorKind>,
}

/// What it does at the end of each turn is the test's to say.
struct Client {
    peers: Vec<Peer>,
    /// It asks for these in turn.
    wishes: std::iter::Cycle<std::slice::Iter<'static, Wanted>>,
    script: Script,
}

/// A time in its answer counts from now.
type Script = Box<dyn FnMut(&mut Vec<Peer>, &mut dyn Net) -> Option<Next> + Send>;

const ANY: &[Wanted] = &[Wanted::Any];
const MIXED: &[Wanted] = &[
    Wanted::Any,
    Wanted::AtMost(100),
    Wanted::InPlace,
    Wanted::InPlace,
    Wanted::Any,
];

impl Client {
    /// A script that returns `None` sleeps for longer than the test waits.
    fn new(
        wishes: &'static [Wanted],
        script: impl FnMut(&mut Vec<Peer>, &mut dyn Net) -> Option<Next> + Send + 'static,
    ) -> Self {
        Self {
            peers: Vec::new(),
            wishes: wishes.iter().cycle(),
            script: Box::new(script),
        }
    }

    fn peer(&mut self, socket: SocketId) -> &mut Peer {
        let peer = self.peers.iter_mut().find(|it| it.socket == Some(socket));
        peer.expect("news came of a socket that was closed")
    }
}

fn dial(net: &mut dyn Net, address: SocketAddr, unsent: Vec<u8>) -> Peer {
    Peer {
        socket: Some(net.connect(address).unwrap()),
        unsent,
        landing: vec![0; 40_000],
        ..Peer::default()
    }
}

impl Engine for Client {
    fn begin_turn(&mut self, _: &mut dyn Net, _: Duration) -> bool {
        true
    }

    fn on_data(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        self.peer(socket).received.extend_from_slice(bytes);
        Ok(*self.wishes.next().unwrap())
    }

    fn landing(&mut self, socket: SocketId) -> &mut [u8] {
        &mut self.peer(socket).landing
    }

    fn on_landed(&mut self, socket: SocketId, len: usize) -> io::Result<Wanted> {
        let landed = self.peer(socket).landing[..len].to_vec();
        self.on_data(socket, &landed)
    }

    fn on_error(&mut self, net: &mut dyn Net, socket: SocketId, cause: io::Error) {
        let peer = self.peer(socket);
        (peer.socket, peer.error) = (None, Some(cause.kind()));
        net.close(socket);
    }

    fn end_turn(&mut self, net: &mut dyn Net, now: Duration, has_more: bool) -> Next {
        let mut next = (self.script)(&mut self.peers, net);
        for index in 0..self.peers.len() {
            let peer = &mut self.peers[index];
            if let Some(socket) = peer.socket
                && let Err(cause) = net.write(socket, &mut peer.unsent)
            {
                self.on_error(net, socket, cause);
                next = next.or(Some(Next::Again));
            }
        }
        match next {
            Some(Next::Until(delay)) => Next::Until(now + delay),
            Some(next) => next,
            None if has_more => Next::Again,
            None => Next::Until(now + 2 * PATIENCE),
        }
    }
}

#[test]
fn more_than_a_socket_holds_goes_out_and_comes_back_in_order() {
    const LEN: usize = 12 << 20;
    let pause = Some(Next::Pause(Duration::from_micros(200)));
    for way in ways() {
        for (wishes, between) in [(ANY, None), (MIXED, None), (MIXED, pause)] {
            let address = server(1, |stream| {
                // Meanwhile the client's send finds the socket full.
                thread::sleep(Duration::from_millis(50));
                echo(stream);
            });
            let script = move |peers: &mut Vec<Peer>, net: &mut dyn Net| {
                if peers.is_empty() {
                    peers.push(dial(net, address, b"!".to_vec()));
                } else if peers[0].received == b"!" {
                    peers[0].received.clear();
                    peers[0].unsent = pattern(LEN);
                }
                (peers[0].received.len() >= LEN)
                    .then_some(Next::Done)
                    .or(between)
            };
            let client = run(way, Client::new(wishes, script));
            assert!(client.peers[0].received == pattern(LEN), "{way:?}");
        }
    }
}

#[test]
fn more_sockets_than_the_ring_has_entries_are_all_served() {
    const COUNT: usize = 150;
    for way in ways() {
        let (address, mut has_sent) = (server(COUNT, echo), false);
        let script = move |peers: &mut Vec<Peer>, net: &mut dyn Net| {
            let is_level = |len| peers.iter().all(|it| it.received.len() == len);
            if peers.len() < COUNT && is_level(1) {
                // A few at a time, which the listener's backlog holds.
                peers.extend((0..50).map(|_| dial(net, address, vec![7])));
            } else if is_level(1) && !std::mem::replace(&mut has_sent, true) {
                peers.iter_mut().for_each(|it| it.unsent = pattern(1000));
            } else if is_level(1001) {
                return Some(Next::Done);
            }
            None
        };
        let client = run(way, Client::new(ANY, script));
        assert!((client.peers.iter()).all(|it| it.received[1..] == pattern(1000)));
    }
}

#[test]
fn an_end_comes_after_its_bytes_and_a_refusal_with_its_cause() {
    for way in ways() {
        let talker = server(1, |mut it| it.write_all(&pattern(300_000)).unwrap());
        let unheard = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
        let unheard = unheard.unwrap();
        unheard
            .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        let refuser = unheard.local_addr().unwrap().as_socket().unwrap();
        let script = move |peers: &mut Vec<Peer>, net: &mut dyn Net| {
            if peers.is_empty() {
                peers.extend([dial(net, talker, vec![]), dial(net, refuser, vec![1])]);
            }
            (peers.iter().all(|it| it.error.is_some())).then_some(Next::Done)
        };
        let peers = run(way, Client::new(MIXED, script)).peers;
        assert!(peers[0].received == pattern(300_000), "{way:?}");
        let causes = [
            io::ErrorKind::UnexpectedEof,
            io::ErrorKind::ConnectionRefused,
        ];
        assert_eq!(
            [peers[0].error, peers[1].error],
            causes.map(Some),
            "{way:?}"
        );
    }
}

#[test]
fn what_is_written_just_before_a_close_still_goes() {
    for way in ways() {
        let (sender, heard) = mpsc::channel();
        let address = server(1, move |mut stream| {
            stream.write_all(b"hello").unwrap();
            sender.send(io::read_to_string(stream).unwrap()).unwrap();
        });
        let script = move |peers: &mut Vec<Peer>, net: &mut dyn Net| {
            if peers.is_empty() {
                peers.push(dial(net, address, vec![]));
            }
            let socket = peers[0].socket?;
            (peers[0].received == b"hello").then(|| {
                net.write(socket, &mut b"bye".to_vec()).unwrap();
                net.close(socket);
                peers.clear();
                Next::Done
            })
        };
        run(way, Client::new(ANY, script));
        assert_eq!(heard.recv_timeout(PATIENCE).unwrap(), "bye", "{way:?}");
    }
}

/// Takes over the memory that was just freed, of each size that the kernel is lent, to see whether
/// anything lands in it. Under a sanitizer, `uring/audit.rs` does that job.
struct Canaries(Vec<Vec<u8>>);

impl Canaries {
    const BYTE: u8 = 0xFF;

    fn new() -> Self {
        let sizes = [8, 100, 16 << 10, 40_000, 256 << 10].into_iter();
        Self(sizes.flat_map(|it| vec![vec![Self::BYTE; it]; 4]).collect())
    }

    fn are_well(&self) -> bool {
        (self.0.iter()).all(|it| *it == vec![Self::BYTE; it.len()])
    }
}

/// It never reads, so that a large send stays with the kernel too. It says when it was cut off.
fn trickler(count: usize) -> (SocketAddr, mpsc::Receiver<()>) {
    let (is_cut, cuts) = mpsc::channel();
    let address = server(count, move |mut stream| {
        let began = Instant::now();
        while stream.write_all(&pattern(251 * 20)).is_ok() {
            assert!(began.elapsed() < PATIENCE);
            thread::sleep(Duration::from_micros(200));
        }
        is_cut.send(()).unwrap();
    });
    (address, cuts)
}

#[test]
fn closing_in_mid_receive_leaves_no_write_and_no_stray_byte_behind() {
    const ROUNDS: usize = 20;
    for way in ways() {
        for wishes in [ANY, MIXED] {
            let (address, cuts) = trickler(ROUNDS);
            let (mut round, mut canaries) = (0, Canaries::new());
            let script = move |peers: &mut Vec<Peer>, net: &mut dyn Net| {
                if let Some(peer) = peers.pop_if(|it| it.received.len() > 3000 * round) {
                    assert!(peer.received == pattern(peer.received.len()));
                    assert!(canaries.are_well());
                    net.close(peer.socket.unwrap());
                    drop(peer);
                    canaries = Canaries::new();
                }
                if peers.is_empty() {
                    round += 1;
                    if round > ROUNDS {
                        return Some(Next::Done);
                    }
                    peers.push(dial(net, address, vec![0; (8 << 20) * (round % 2)]));
                }
                None
            };
            run(way, Client::new(wishes, script));
            (0..ROUNDS).for_each(|_| cuts.recv_timeout(PATIENCE).unwrap());
        }
    }
}

#[test]
fn ending_in_mid_receive_leaves_no_write_behind() {
    for way in ways() {
        for wishes in [ANY, MIXED] {
            let (address, cuts) = trickler(3);
            let script = move |peers: &mut Vec<Peer>, net: &mut dyn Net| {
                if peers.is_empty() {
                    peers.extend([0, 1, 8 << 20].map(|len| dial(net, address, vec![0; len])));
                }
                (peers.iter().all(|it| it.received.len() > 50_000)).then_some(Next::Done)
            };
            let (mut ringer, end) = start(way, Client::new(wishes, script));
            drop(end.recv_timeout(PATIENCE).unwrap());
            let canaries = Canaries::new();
            ringer.write_all(&1u64.to_ne_bytes()).unwrap();
            (0..3).for_each(|_| cuts.recv_timeout(PATIENCE).unwrap());
            assert!(canaries.are_well(), "{way:?}");
        }
    }
}

#[test]
fn each_ring_of_the_doorbell_gives_a_turn() {
    for way in ways() {
        let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let script = move |_: &mut Vec<Peer>, _: &mut dyn Net| {
            let number = questions.try_recv().ok()?;
            answer.send(number).unwrap();
            (number == 0).then_some(Next::Done)
        };
        let (mut ringer, _end) = start(way, Client::new(ANY, script));
        for number in (0..200).rev() {
            ask.send(number).unwrap();
            ringer.write_all(&1u64.to_ne_bytes()).unwrap();
            assert_eq!(answers.recv_timeout(PATIENCE), Ok(number), "{way:?}");
        }
    }
}

#[test]
fn a_loop_that_often_loses_its_cpu_misses_no_timer() {
    pin_this_thread(rustix::thread::sched_getcpu()).unwrap();
    for way in ways() {
        let began = Instant::now();
        let script = move |_: &mut Vec<Peer>, _: &mut dyn Net| match began.elapsed() {
            spent if spent.as_secs() < 1 => Some(Next::Until(Duration::from_micros(20))),
            _ => Some(Next::Done),
        };
        let (_ringer, end) = start(way, Client::new(ANY, script));
        let outcome = loop {
            // A thread that has just slept takes the CPU at once, wherever the loop happens to be.
            thread::sleep(Duration::from_millis(2));
            let woke = Instant::now();
            while woke.elapsed() < Duration::from_millis(2) {}
            match end.try_recv() {
                Err(TryRecvError::Empty) if began.elapsed() < PATIENCE => {}
                outcome => break outcome,
            }
        };
        assert!(outcome.is_ok(), "{way:?} overslept");
    }
}
