//! The floor: a bare socket loop that sends a client's pulls and discards the replies.
//!
//! In a timed job it keeps one pull parked on each queue instead, and reads the bodies.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use ringpull_core::unstable::wire::{
    Envelope, FrameReader, MAX_FRAME_BYTES, Part, Records, Reply, Request, Subscription, code,
};
use ringpull_perf::connection::Connection;
use ringpull_perf::contestant::{Failure, Job, Tally};

const PULLS_PER_QUEUE: usize = 4;
/// Keeps the requests within a socket's buffer, so that a write never waits for a read.
const MAX_PULLS: usize = 64;

/// One pull in flight. Its place in the table is its `opaque`.
#[derive(Clone, Copy)]
struct Pull {
    queue: usize,
    from: u64,
    to: u64,
}

struct Floor {
    topic: String,
    group: String,
    batch: u64,
    tally: &'static Tally,
    /// Pulls that are not sent yet, taking the queues in turn.
    waiting: VecDeque<Pull>,
    in_flight: Vec<Pull>,
    requests: Vec<u8>,
}

impl Floor {
    fn plan(&mut self, starts: &[u64], count: u64) -> Result<(), Failure> {
        let timed = self.tally.is_timed();
        let depth = if timed {
            1
        } else {
            count / starts.len() as u64
        };
        for step in (0..depth).step_by(self.batch as usize) {
            self.waiting
                .extend(starts.iter().enumerate().map(|(queue, start)| {
                    let to = if timed {
                        u64::MAX
                    } else {
                        start + depth.min(step + self.batch)
                    };
                    Pull {
                        queue,
                        from: start + step,
                        to,
                    }
                }));
        }
        let slots = self
            .waiting
            .len()
            .min(starts.len() * PULLS_PER_QUEUE)
            .min(MAX_PULLS);
        self.in_flight = self.waiting.drain(..slots).collect();
        (0..slots).try_for_each(|slot| self.send(slot))
    }

    fn send(&mut self, slot: usize) -> Result<(), Failure> {
        let Pull { queue, from, to } = self.in_flight[slot];
        let request = Request::Pull {
            group: &self.group,
            subscription: Subscription {
                topic: &self.topic,
                expression: "*",
                sql: false,
                version: 0,
            },
            queue_id: queue as i32,
            offset: from,
            max_messages: (to - from).min(self.batch) as u32,
            hold_ms: if self.tally.is_timed() { 15_000 } else { 0 },
        };
        let envelope = Envelope {
            opaque: slot as i32,
            ..Envelope::default()
        };
        Ok(request.encode(envelope, &mut self.requests)?)
    }

    /// Counts a whole reply, and reuses its slot: for the rest of a short reply, or the next pull.
    fn finish(&mut self, slot: usize, next_offset: u64, body: &[u8]) -> Result<(), Failure> {
        let pull = self.in_flight.get_mut(slot).ok_or("a reply to no pull")?;
        if self.tally.is_timed() {
            for record in Records::new(body) {
                self.tally.record(record?.body());
            }
        } else {
            self.tally
                .skip(next_offset.saturating_sub(pull.from) as u32);
        }
        pull.from = next_offset;
        if pull.from >= pull.to {
            let Some(next) = self.waiting.pop_front() else {
                return Ok(());
            };
            *pull = next;
        }
        self.send(slot)
    }

    fn run(mut self, mut socket: TcpStream) -> Result<(), Failure> {
        widen_window(&socket)?;
        let mut reader = FrameReader::new(MAX_FRAME_BYTES);
        let (mut buffer, mut kept) = (vec![0; 256 << 10], 0);
        let (mut slot, mut next_offset, mut body) = (0, 0, Vec::new());
        loop {
            socket.write_all(&self.requests)?;
            self.requests.clear();
            let filled = match socket.read(&mut buffer[kept..])? {
                0 => return Err("the broker closed the connection".into()),
                length => kept + length,
            };
            let mut input = &buffer[..filled];
            loop {
                let head = match reader.next_found(&mut input) {
                    Some(found) => Some((found.opaque, found.reply)),
                    None => match reader.next(&mut input)? {
                        Some(Part::Header { header, .. }) => {
                            Some((header.opaque(), Reply::from_header(&header)))
                        }
                        Some(Part::Body(bytes)) => {
                            if self.tally.is_timed() {
                                body.extend_from_slice(bytes);
                            }
                            None
                        }
                        None => break,
                    },
                };
                if let Some((opaque, reply)) = head {
                    let usable = matches!(reply.code, 0 | code::response::PULL_NOT_FOUND);
                    let refused = || format!("a pull was answered with {}", reply.code);
                    next_offset = reply.next_offset.filter(|_| usable).ok_or_else(refused)?;
                    slot = opaque as usize;
                    body.clear();
                }
                if reader.body_remaining() == 0 {
                    self.finish(slot, next_offset, &body)?;
                }
            }
            kept = input.len();
            buffer.copy_within(filled - kept..filled, 0);
        }
    }
}

/// Gives the floor the receive window that ringpull has, by way of the low-water mark.
fn widen_window(socket: &TcpStream) -> Result<(), Failure> {
    for bytes in [16 << 20, 1] {
        let (fd, mark): (_, *const libc::c_int) = (socket.as_raw_fd(), &raw const bytes);
        // SAFETY: the socket is open, and the call only reads the four bytes of a live local.
        if unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, mark.cast(), 4) } != 0
        {
            return Err(std::io::Error::last_os_error().into());
        }
    }
    Ok(())
}

fn main() -> Result<(), Failure> {
    let mut job = Job::from_args()?;
    let tally = &*Box::leak(Box::new(Tally::begin(&mut job)?));
    let (topic, group): (String, String) = (job.require("topic")?, job.require("group")?);
    let batch = job.take("pull-batch")?.unwrap_or(32).max(1);
    let mut name_server = Connection::open(job.require("name-server")?)?;
    job.finish()?;

    let route = name_server
        .call(Request::Route { topic: &topic })?
        .success()?;
    let route: serde_json::Value = serde_json::from_slice(&route.body)?;
    let address = route["brokerDatas"][0]["brokerAddrs"]["0"]
        .as_str()
        .ok_or("no broker")?;
    let queues = route["queueDatas"][0]["readQueueNums"]
        .as_u64()
        .filter(|&queues| queues > 0);
    let mut broker = Connection::open(address.parse()?)?;
    let mut starts = Vec::new();
    for queue_id in 0..queues.ok_or("no queues")? as u32 {
        let stored = broker.call(Request::QueryOffset {
            group: &group,
            topic: &topic,
            queue_id,
        })?;
        starts.push(stored.reply.offset.unwrap_or(0));
    }

    let (waiting, in_flight, requests) = Default::default();
    let mut floor = Floor {
        topic,
        group,
        batch,
        tally,
        waiting,
        in_flight,
        requests,
    };
    floor.plan(&starts, tally.count().into())?;
    std::thread::spawn(move || {
        if let Err(error) = floor.run(broker.into_stream()) {
            eprintln!("{error}");
            std::process::exit(1);
        }
    });
    tally.report_when_asked()
}
