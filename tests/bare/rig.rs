//! Devices, and a mock cluster that they reach through byte streams.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::ops::Range;

use ringpull_core::bare::{
    self, Closed, Config, Consumer, Event, Handler, Memory, Network, Outcome, StartFrom, Ticket,
};
use ringpull_mock::model::{ConnectionId, Model, Output, ServerId, Settings};
use ringpull_mock::{Frame, Message, QueueId, code};
use ringpull_tests::{numbered_body, sequence_of};

pub(crate) const GROUP: &str = "devices";
pub(crate) const TOPIC: &str = "commands";
pub(crate) const RETRY_TOPIC: &str = "%RETRY%devices";
pub(crate) const NAME_SERVER: &str = "127.0.0.1:9876";
/// What the mock's clock shows at first.
pub(crate) const EPOCH_MS: u64 = 1_800_000_000_000;

pub(crate) fn config(device: &'static str) -> Config<'static> {
    Config::new(GROUP, device, &[NAME_SERVER]).start_from(StartFrom::First)
}

pub(crate) fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

pub(crate) fn numbered(number: u64) -> Message {
    Message::new(numbered_body(number, 16))
}

pub(crate) fn queue(id: u32) -> QueueId {
    QueueId::new("broker-a", id)
}

/// What becomes of a frame that a device sent.
pub(crate) enum Fate {
    Pass,
    Drop,
    Reply(Frame),
    Raw(Vec<u8>),
}

#[derive(Default)]
struct Stream {
    to_server: Vec<u8>,
    to_device: VecDeque<u8>,
    has_ended: bool,
}

pub(crate) struct Cluster {
    pub(crate) model: Model,
    pub(crate) now: u64,
    pub(crate) random: fastrand::Rng,
    pub(crate) intercept: Box<dyn FnMut(&Frame) -> Fate>,
    /// The most bytes that one read or write moves.
    pub(crate) max_piece: usize,
    pub(crate) takes_writes: bool,
    streams: BTreeMap<ConnectionId, Stream>,
}

impl Cluster {
    /// From now on one request in 60 is dropped, and another is refused as busy.
    pub(crate) fn fail_some_requests(&mut self, mut random: fastrand::Rng) {
        self.intercept = Box::new(move |_| match random.u8(..60) {
            0 => Fate::Drop,
            1 => Fate::Reply(Frame::new(code::BUSY)),
            _ => Fate::Pass,
        });
    }

    pub(crate) fn carry_outputs(&mut self) {
        while let Some(output) = self.model.poll_output() {
            if let Output::Send(id, bytes) = &output {
                self.model.note_written(*id, bytes.len());
            }
            let (Output::Send(id, _) | Output::Close(id)) = &output;
            match (self.streams.get_mut(id), output) {
                (Some(stream), Output::Send(_, bytes)) => stream.to_device.extend(bytes),
                (Some(stream), Output::Close(_)) => stream.has_ended = true,
                (None, _) => {}
            }
        }
    }

    pub(crate) fn has_input(&self, links: &BTreeMap<usize, Option<ConnectionId>>) -> bool {
        links.values().flatten().any(|id| {
            let stream = &self.streams[id];
            stream.has_ended || !stream.to_device.is_empty()
        })
    }

    fn piece(&mut self, available: usize) -> usize {
        self.random.usize(1..=self.max_piece).min(available)
    }

    /// Ends every connection, perhaps inside a frame.
    pub(crate) fn cut_all(&mut self) {
        for (id, stream) in &mut self.streams {
            let kept = self.random.usize(..=stream.to_device.len());
            stream.to_device.truncate(kept);
            self.model.cut(*id, self.now);
        }
    }
}

pub(crate) struct Wires<'a> {
    pub(crate) cluster: &'a mut Cluster,
    /// `None` for a link that failed to connect, and is yet to be closed.
    pub(crate) links: &'a mut BTreeMap<usize, Option<ConnectionId>>,
}

impl Wires<'_> {
    fn id(&self, link: usize) -> ConnectionId {
        self.links[&link].expect("a link that failed to connect is used")
    }
}

impl Network for Wires<'_> {
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed> {
        let cluster = &mut *self.cluster;
        let id = cluster.model.connect(address.parse().unwrap(), cluster.now);
        assert!(self.links.insert(link, id).is_none(), "not closed first");
        cluster.streams.insert(id.ok_or(Closed)?, Stream::default());
        Ok(())
    }

    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed> {
        assert!(!buffer.is_empty(), "the receive buffer is full");
        let (id, piece) = (self.id(link), self.cluster.piece(buffer.len()));
        let stream = self.cluster.streams.get_mut(&id).unwrap();
        if stream.has_ended && stream.to_device.is_empty() {
            return Err(Closed);
        }
        let count = piece.min(stream.to_device.len());
        buffer[..count].fill_with(|| stream.to_device.pop_front().unwrap());
        Ok(count)
    }

    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed> {
        let (id, cluster) = (self.id(link), &mut *self.cluster);
        if !cluster.takes_writes || cluster.random.u8(..8) == 0 && cluster.max_piece > 8 {
            return Ok(0);
        }
        let count = cluster.piece(bytes.len());
        let stream = cluster.streams.get_mut(&id).unwrap();
        stream.to_server.extend(&bytes[..count]);
        while let Some((frame, len)) = Frame::decode_front(&stream.to_server).unwrap() {
            let bytes: Vec<u8> = stream.to_server.drain(..len).collect();
            match (cluster.intercept)(&frame) {
                Fate::Pass => cluster.model.receive(id, &bytes, cluster.now),
                Fate::Drop => {}
                Fate::Reply(reply) => {
                    let reply = reply.answering(frame.opaque);
                    cluster.model.send(id, reply, cluster.now);
                }
                Fate::Raw(bytes) => stream.to_device.extend(bytes),
            }
        }
        Ok(count)
    }

    fn close(&mut self, link: usize) {
        if let Some(id) = self.links.remove(&link).expect("closed twice") {
            self.cluster.streams.remove(&id);
            self.cluster.model.disconnect(id, self.cluster.now);
        }
    }
}

/// What a device's handler answers, and what it has seen.
pub(crate) struct Log {
    pub(crate) decide: Box<dyn FnMut(u64, u32) -> Outcome>,
    pub(crate) acknowledged: Vec<u64>,
    /// The messages that are to be answered later.
    pub(crate) tickets: Vec<(u64, Ticket)>,
    pub(crate) events: Vec<String>,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self {
            decide: Box::new(|_, _| Outcome::Ack),
            acknowledged: Vec::new(),
            tickets: Vec::new(),
            events: Vec::new(),
        }
    }
}

impl Handler for Log {
    fn handle(&mut self, message: &bare::Message<'_>) -> Outcome {
        let number = sequence_of(message.body());
        assert_eq!(message.body(), numbered_body(number, message.body().len()));
        assert_eq!(message.topic(), TOPIC);
        let outcome = (self.decide)(number, message.reconsume_times());
        self.acknowledged
            .extend((outcome == Outcome::Ack).then_some(number));
        self.tickets
            .extend((outcome == Outcome::Later).then(|| (number, message.ticket())));
        outcome
    }

    fn report(&mut self, event: Event<'_>) {
        self.events.push(format!("{event:?}"));
    }
}

pub(crate) struct Device {
    pub(crate) consumer: Consumer<'static>,
    pub(crate) log: Log,
    pub(crate) links: BTreeMap<usize, Option<ConnectionId>>,
    due: u64,
}

impl Device {
    pub(crate) fn held(&self) -> usize {
        let queues = self.consumer.queues();
        queues
            .filter(|status| status.queue.topic() == TOPIC && status.committed.is_some())
            .count()
    }

    /// Answers the oldest ticket, and returns whether that counted.
    pub(crate) fn answer(&mut self, outcome: Outcome) -> bool {
        let (number, ticket) = self.log.tickets.remove(0);
        let counts = self.consumer.answer(ticket, outcome);
        let acknowledged = (counts && outcome == Outcome::Ack).then_some(number);
        self.log.acknowledged.extend(acknowledged);
        self.due = 0;
        counts
    }

    pub(crate) fn leave(&mut self) {
        self.consumer.leave();
        self.due = 0;
    }
}

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    pub(crate) devices: Vec<Device>,
    pub(crate) broker: ServerId,
    seed: u64,
}

impl Rig {
    /// One broker with four queues. The seed also chooses the form of headers.
    pub(crate) fn new(seed: u64) -> Self {
        let mut model = Model::new(Settings::default());
        model.settings.binary_replies = seed % 2 == 1;
        model.settings.retry_delay_ms = Some(1000);
        model.add_name_server(NAME_SERVER.parse().unwrap());
        let broker = model.add_broker("broker-a", 0, address(10911));
        model.create_topic(TOPIC, 4).unwrap();
        let cluster = Cluster {
            model,
            now: EPOCH_MS,
            random: fastrand::Rng::with_seed(seed),
            intercept: Box::new(|_| Fate::Pass),
            max_piece: [100_000, 300, 1, 40, 7][seed as usize % 5],
            takes_writes: true,
            streams: BTreeMap::new(),
        };
        Self {
            cluster,
            devices: Vec::new(),
            broker,
            seed,
        }
    }

    pub(crate) fn join(&mut self, config: Config<'static>, tags: &str) -> &mut Device {
        self.join_in::<10, 2, 4>(config, tags)
    }

    /// Records of up to 512 bytes fit.
    pub(crate) fn join_in<const QUEUES: usize, const BROKERS: usize, const MEMBERS: usize>(
        &mut self,
        config: Config<'static>,
        tags: &str,
    ) -> &mut Device {
        let memory = Box::leak(Box::<Memory<QUEUES, 512, BROKERS, MEMBERS>>::default());
        let mut consumer = Consumer::new(memory, config, self.uptime()).unwrap();
        consumer.subscribe(TOPIC, tags).unwrap();
        self.devices.push_mut(Device {
            consumer,
            log: Log::new(),
            links: BTreeMap::new(),
            due: 0,
        })
    }

    pub(crate) fn uptime(&self) -> u64 {
        self.cluster.now - EPOCH_MS
    }

    pub(crate) fn publish(&mut self, numbers: Range<u64>) {
        for number in numbers {
            let Cluster { model, now, .. } = &mut self.cluster;
            model.publish(TOPIC, &numbered(number), *now).unwrap();
        }
    }

    /// Stores all of `messages` in the first queue.
    pub(crate) fn store(&mut self, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            let Cluster { model, now, .. } = &mut self.cluster;
            model.publish_to(TOPIC, &queue(0), &message, *now).unwrap();
        }
    }

    /// Polls only the devices that have bytes or asked for it, so a missed wake-up shows. If there
    /// are none, time passes.
    pub(crate) fn step(&mut self) {
        let uptime = self.uptime();
        let cluster = &mut self.cluster;
        cluster.model.tick(cluster.now);
        let mut is_idle = true;
        for device in &mut self.devices {
            cluster.carry_outputs();
            if cluster.has_input(&device.links) || device.due <= uptime {
                let links = &mut device.links;
                let wires = &mut Wires { cluster, links };
                device.due = device.consumer.poll(uptime, wires, &mut device.log);
                is_idle = false;
            }
        }
        if is_idle {
            let due = self.devices.iter().map(|device| device.due - uptime);
            cluster.now += due.fold(20, u64::min);
        }
    }

    /// Bounded in virtual time, and in steps that take none.
    #[track_caller]
    pub(crate) fn run_until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) {
        let deadline = self.cluster.now + 100_000;
        for _ in 0..500_000 {
            if is_done(self) {
                return;
            }
            if self.cluster.now > deadline {
                break;
            }
            self.step();
        }
        let (seed, uptime) = (self.seed, self.uptime());
        panic!(
            "seed {seed}, at {uptime} ms: no {what}\n{:#?}",
            self.events("")
        );
    }

    #[track_caller]
    pub(crate) fn run_for(&mut self, ms: u64) {
        let end = self.cluster.now + ms;
        self.run_until("rest", |rig| rig.cluster.now >= end);
    }

    /// Runs until the group has committed all that there is, retries included.
    #[track_caller]
    pub(crate) fn drain(&mut self) {
        self.run_until("commit of everything", |rig| {
            let model = &rig.cluster.model;
            let is_committed =
                |topic| model.committed_offsets(GROUP, topic) == model.end_offsets(topic);
            model.delayed_messages() == 0 && is_committed(TOPIC) && is_committed(RETRY_TOPIC)
        });
    }

    pub(crate) fn committed(&self) -> Option<u64> {
        self.cluster.model.committed(GROUP, TOPIC, &queue(0))
    }

    /// What all devices acknowledged, sorted, with repeats.
    pub(crate) fn acknowledged(&self) -> Vec<u64> {
        let logs = self.devices.iter().map(|device| &device.log);
        let mut all: Vec<u64> = logs.flat_map(|log| log.acknowledged.clone()).collect();
        all.sort_unstable();
        all
    }

    #[track_caller]
    pub(crate) fn assert_exactly_once(&self, numbers: impl IntoIterator<Item = u64>) {
        let numbers = Vec::from_iter(numbers);
        assert_eq!(self.acknowledged(), numbers, "seed {}", self.seed);
    }

    #[track_caller]
    pub(crate) fn assert_none_lost(&self, numbers: Range<u64>) {
        let distinct = BTreeSet::from_iter(self.acknowledged());
        assert_eq!(distinct, numbers.collect(), "seed {}", self.seed);
    }

    pub(crate) fn dead_letters(&self) -> Vec<u64> {
        let stored = self.cluster.model.messages("%DLQ%devices");
        Vec::from_iter(stored.iter().map(|(.., it)| sequence_of(it.body())))
    }

    /// The events whose `Debug` form contains `text`.
    pub(crate) fn events(&self, text: &str) -> Vec<&String> {
        let all = self.devices.iter().flat_map(|device| &device.log.events);
        all.filter(|event| event.contains(text)).collect()
    }

    #[track_caller]
    pub(crate) fn run_until_event(&mut self, text: &str) {
        self.run_until(text, |rig| !rig.events(text).is_empty());
    }

    #[track_caller]
    pub(crate) fn assert_no_fault(&self) {
        let mut faults = self.events("");
        faults.retain(|event| !event.starts_with("Taken") && !event.starts_with("Released"));
        assert!(faults.is_empty(), "seed {}: {faults:#?}", self.seed);
    }
}

/// A rig for each way of splitting bytes, in both forms of header.
pub(crate) fn rigs() -> impl Iterator<Item = Rig> {
    (0..10).map(Rig::new)
}
