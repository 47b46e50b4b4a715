//! The floor: a bare socket loop that sends a client's pulls and discards the replies.
//!
//! In a timed job it keeps one pull parked on each queue instead, and reads the bodies.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use ringpull_core::unstable::wire::{
    Envelope, FrameReader, MAX_FRAME_BYTES, Part, Records, Reply, Request, Subscription, code,
};
use ringpull_perf::connection::Connection;
use ringpull_perf::contestant::{Failure, Job, Tally};

const PULLS_PER_QUEUE: usize = 16;
/// Keeps the requests within a socket's buffer, so that a write never waits for a read.
const MAX_PULLS: usize = 64;
/// A larger reply has left the CPU's cache by the time that it is read.
const REPLY_BYTES: usize = 256 << 10;
/// More than this would not fit the receive window.
const BYTES_IN_FLIGHT: usize = 8 << 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// One pull in flight. Its place in the table is its `opaque`.
#[derive(Clone, Copy)]
struct Pull {
    queue: usize,
    from: u64,
    to: u64,
}

/// The pulls that are not sent yet, taking the queues in turn.
fn plan(starts: Vec<u64>, batch: u64, tally: &Tally) -> Box<dyn Iterator<Item = Pull> + Send> {
    if tally.is_timed() {
        let endless = |(queue, from)| Pull {
            queue,
            from,
            to: u64::MAX,
        };
        return Box::new(starts.into_iter().enumerate().map(endless));
    }
    let queues = starts.len() as u64;
    let depth = u64::from(tally.count()) / queues;
    Box::new((0..depth.div_ceil(batch) * queues).map(move |number| {
        let (queue, step) = ((number % queues) as usize, number / queues * batch);
        Pull {
            queue,
            from: starts[queue] + step,
            to: starts[queue] + depth.min(step + batch),
        }
    }))
}

/// Lets replies gather, so that one read and one write serve many pulls.
struct Gather {
    /// A pause is meant to last until this many replies have come.
    wanted: u32,
    since: Instant,
    replies: u32,
}

impl Gather {
    /// Judges by the pace of replies since the last pause.
    fn pause(&mut self) {
        if self.wanted > 0 && self.replies > 0 {
            let now = Instant::now();
            let elapsed = now - std::mem::replace(&mut self.since, now);
            let interval = elapsed / std::mem::take(&mut self.replies);
            std::thread::sleep((interval * self.wanted).min(LONGEST_PAUSE));
        }
    }
}

struct Floor {
    topic: String,
    group: String,
    batch: u64,
    tally: &'static Tally,
    waiting: Box<dyn Iterator<Item = Pull> + Send>,
    in_flight: Vec<Pull>,
    requests: Vec<u8>,
    gather: Gather,
}

impl Floor {
    fn send(&mut self, slot: usize) -> Result<(), Failure> {
        let Pull { queue, from, to } = self.in_flight[slot];
        let request = pull(
            (&self.group, &self.topic),
            (queue, from),
            (to - from).min(self.batch) as u32,
            if self.tally.is_timed() { 15_000 } else { 0 },
        );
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
        self.gather.replies += 1;
        pull.from = next_offset;
        if pull.from >= pull.to {
            let Some(next) = self.waiting.next() else {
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
        (0..self.in_flight.len()).try_for_each(|slot| self.send(slot))?;
        let mut has_more = false;
        loop {
            socket.write_all(&self.requests)?;
            self.requests.clear();
            if !has_more {
                self.gather.pause();
            }
            let filled = match socket.read(&mut buffer[kept..])? {
                0 => return Err("the broker closed the connection".into()),
                length => kept + length,
            };
            has_more = filled == buffer.len();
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

fn pull<'a>(
    (group, topic): (&'a str, &'a str),
    (queue, offset): (usize, u64),
    max_messages: u32,
    hold_ms: u32,
) -> Request<'a> {
    Request::Pull {
        group,
        subscription: Subscription {
            topic,
            expression: "*",
            sql: false,
            version: 0,
        },
        queue_id: queue as i32,
        offset,
        max_messages,
        hold_ms,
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
    let cap: usize = job.take("pull-batch")?.unwrap_or(32);
    let most_pulls = job.take("pulls")?.unwrap_or(MAX_PULLS);
    let share: usize = job.take("gather-share")?.unwrap_or(8);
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

    let sample = broker.call(pull((&group, &topic), (0, starts[0]), 1, 0))?;
    let record_bytes = sample.body.len().max(1);
    let batch = cap.min(REPLY_BYTES / record_bytes).max(1);
    let pulls = (starts.len() * PULLS_PER_QUEUE)
        .min(most_pulls)
        .min(BYTES_IN_FLIGHT / (batch * record_bytes));
    // With few queues, too few pulls are in flight to keep the server busy during a pause.
    let pauses = !tally.is_timed() && starts.len() >= 4;
    let mut waiting = plan(starts, batch as u64, tally);
    let floor = Floor {
        topic,
        group,
        batch: batch as u64,
        tally,
        in_flight: waiting.by_ref().take(pulls).collect(),
        waiting,
        requests: Vec::new(),
        gather: Gather {
            wanted: pulls.checked_div(share).filter(|_| pauses).unwrap_or(0) as u32,
            since: Instant::now(),
            replies: 0,
        },
    };
    std::thread::spawn(move || {
        if let Err(error) = floor.run(broker.into_stream()) {
            eprintln!("{error}");
            std::process::exit(1);
        }
    });
    tally.report_when_asked()
}
