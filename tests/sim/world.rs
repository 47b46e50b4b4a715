//! The virtual clock, and everything that it moves.

use std::collections::BTreeMap;

use fastrand::Rng;
use ringpull::MessageQueue;
use ringpull_mock::model::{Model, ServerId};

use crate::ledger::Ledger;
use crate::network::{Network, Packet};
use crate::plan::Plan;
use crate::process::Process;
use crate::servers::{BROKERS, Refusal};
use crate::steering::Seeking;

/// Microseconds since the Unix epoch, or between two times.
pub(crate) type Micros = u64;

pub(crate) const MS: Micros = 1000;
pub(crate) const SECOND: Micros = 1000 * MS;
pub(crate) const GROUP: &str = "billing";
pub(crate) const TOPIC: &str = "orders";
pub(crate) const RETRY_TOPIC: &str = "%RETRY%billing";
pub(crate) const DEAD_LETTERS: &str = "%DLQ%billing";
/// How many members can run at once.
pub(crate) const HOSTS: usize = 4;

/// In 2027. A member takes a delay of decades, in a broker's time spans, to mean "no offset".
const BEGINNING: Micros = 1_800_000_000 * SECOND;
/// A run that needs more is spinning.
const MAX_EVENTS: u64 = 1_000_000;

/// Prints a line with the virtual time, if the run is traced.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.is_traced {
            eprintln!("{:10.6} {}", $world.seconds(), format_args!($($text)*));
        }
    };
}
pub(crate) use trace;

pub(crate) enum Event {
    Turn { process: usize, engine: usize },
    Claim { process: usize, seat: u16 },
    Answer { call: usize },
    Arrival { socket: usize, packet: Packet },
    Deferred(Box<dyn FnOnce(&mut World)>),
}

#[derive(Default)]
pub(crate) struct Agenda {
    events: BTreeMap<(Micros, u64), Event>,
    added: u64,
}

impl Agenda {
    pub(crate) fn add(&mut self, at: Micros, event: Event) {
        self.added += 1;
        assert!(self.added < MAX_EVENTS, "something spins");
        self.events.insert((at, self.added), event);
    }
}

/// What goes wrong all the time, in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weather {
    pub(crate) lost_replies: u32,
    pub(crate) late_frames: u32,
    pub(crate) torn_replies: u32,
    pub(crate) refusals: u32,
    /// Handlers that hang, release their message or dead-letter it.
    pub(crate) odd_handlers: u32,
    /// When all trouble ends.
    pub(crate) until: Micros,
}

/// The worst that may happen in a run, which decides how much the ledger demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// Members join and leave.
    None,
    /// Operators also change topics and groups.
    Operations,
    /// Members, servers and the network also fail.
    Faults,
}

pub(crate) struct World {
    pub(crate) now: Micros,
    pub(crate) rng: Rng,
    pub(crate) plan: Plan,
    pub(crate) is_traced: bool,
    pub(crate) agenda: Agenda,
    pub(crate) trouble: Trouble,
    /// When the last operation or fault that is planned so far will be over.
    pub(crate) trouble_ends_at: Micros,
    pub(crate) weather: Weather,
    pub(crate) model: Model,
    pub(crate) servers: Vec<ServerId>,
    /// By broker: until when a member that starts may not find the topic there.
    pub(crate) hidden_until: [Micros; BROKERS.len()],
    pub(crate) refusal: Option<Refusal>,
    pub(crate) network: Network,
    /// Every process that has ever run.
    pub(crate) processes: Vec<Process>,
    /// The offsets that each host keeps when broadcasting.
    pub(crate) disks: [BTreeMap<MessageQueue, u64>; HOSTS],
    pub(crate) seeking: Vec<Seeking>,
    pub(crate) ledger: Ledger,
}

impl World {
    pub(crate) fn new(plan: Plan, trouble: Trouble, mut rng: Rng, is_traced: bool) -> Self {
        let mut world = Self {
            now: BEGINNING + rng.u64(..10 * SECOND),
            rng,
            is_traced,
            agenda: Agenda::default(),
            trouble,
            trouble_ends_at: 0,
            weather: Weather::default(),
            model: Model::new(plan.servers.clone()),
            servers: Vec::new(),
            hidden_until: [0; BROKERS.len()],
            refusal: None,
            network: Network::default(),
            processes: Vec::new(),
            disks: Default::default(),
            seeking: Vec::new(),
            ledger: Ledger::new(&plan),
            plan,
        };
        trace!(world, "{:?}", world.plan);
        world.build_cluster();
        world
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.now / MS
    }

    pub(crate) fn seconds(&self) -> f64 {
        (self.now - BEGINNING) as f64 / SECOND as f64
    }

    pub(crate) fn happens(&mut self, thousandths: u32) -> bool {
        thousandths > 0 && self.rng.u32(..1000) < thousandths
    }

    /// Like [`World::happens`], while the bad weather lasts.
    pub(crate) fn strikes(&mut self, thousandths: u32) -> bool {
        self.now < self.weather.until && self.happens(thousandths)
    }

    pub(crate) fn at(&mut self, time: Micros, act: impl FnOnce(&mut Self) + 'static) {
        self.agenda
            .add(time.max(self.now), Event::Deferred(Box::new(act)));
    }

    /// As [`World::at`], for something that must be over before the group has to drain.
    pub(crate) fn trouble_at(&mut self, time: Micros, act: impl FnOnce(&mut Self) + 'static) {
        self.trouble_ends_at = self.trouble_ends_at.max(time);
        self.at(time, act);
    }

    pub(crate) fn run_for(&mut self, span: Micros) {
        let end = self.now + span;
        loop {
            self.send_server_output();
            let tick_at = self.model.next_deadline().map_or(Micros::MAX, |ms| ms * MS);
            let next = self.agenda.events.first_entry();
            if let Some(next) = next.filter(|next| next.key().0 <= end.min(tick_at)) {
                self.now = next.key().0;
                let event = next.remove();
                self.handle(event);
            } else if tick_at <= end {
                self.now = self.now.max(tick_at);
                self.model.tick(self.now_ms());
            } else {
                self.now = end;
                return;
            }
        }
    }

    /// Returns whether the condition came true within `bound`.
    pub(crate) fn run_until(&mut self, bound: Micros, is_reached: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + bound;
        while !is_reached(self) && self.now < end {
            self.run_for(200 * MS);
        }
        is_reached(self)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Turn { process, engine } => self.turn(process, engine),
            Event::Claim { process, seat } => self.claim(process, seat),
            Event::Answer { call } => self.answer(call),
            Event::Arrival { socket, packet } => self.arrive(socket, packet),
            Event::Deferred(act) => act(self),
        }
    }
}
