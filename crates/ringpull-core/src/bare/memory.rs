//! All of a consumer's state, in one value whose size the user chooses.

use core::fmt;

use heapless::{String, Vec};

use super::buffer::PerLink;
use super::inbound::Inbound;
use super::io::{Io, Outbound};
use super::machines::Machines;
use super::poll::poll;
use super::slot::Slot;
use super::{Config, Error, Handler, Network, QueueStatus};
use crate::assignment::{FENCE_MARKER, Identity};
use crate::call::{Millis, NEVER};
use crate::group::Group;
use crate::storage::FixedList;
use crate::tables::{MAX_BROKERS, MAX_QUEUES, Storage};
use crate::text::Text;
use crate::wire::Subscription;

/// Holds a route's header. Its body streams through.
const NAME_SERVER_RECEIVE: usize = 384;
/// Holds one request for a route, with the longest name of a retry topic.
const NAME_SERVER_SEND: usize = 304;

/// The tables and buffers of one [`Consumer`](super::Consumer). A new one is all zeros, so as a
/// `static` it takes no flash.
///
/// | Parameter | What it bounds |
/// |---|---|
/// | `QUEUES` | The queues held at once. Count one for the retry topic on each broker |
/// | `RECEIVE` | The largest record, and the bytes of each broker's receive buffer. At least 512 |
/// | `BROKERS` | The brokers that the topics are on |
/// | `MEMBERS` | The members of the group |
/// | `TOPICS` | The topics subscribed to, plus one for the retry topic |
/// | `NAME` | The bytes of any topic, filter, broker name, address, or member's id, and of the group's name plus 7 |
/// | `SEND` | The bytes of each broker's send buffer: twice the largest request. At least 1,024 |
pub struct Memory<
    const QUEUES: usize = 5,
    const RECEIVE: usize = 2048,
    const BROKERS: usize = 1,
    const MEMBERS: usize = 4,
    const TOPICS: usize = 2,
    const NAME: usize = 64,
    const SEND: usize = 2048,
> {
    /// Serves as an `Option`, whose `None` might not be all zeros.
    group: Vec<Group<Fixed<QUEUES, BROKERS, MEMBERS, TOPICS, NAME>>, 1>,
    slots: Vec<Slot<Fixed<QUEUES, BROKERS, MEMBERS, TOPICS, NAME>>, QUEUES>,
    inbound: Inbounds<Fixed<QUEUES, BROKERS, MEMBERS, TOPICS, NAME>, RECEIVE, BROKERS>,
    outbound: Outbounds<SEND, BROKERS>,
    has_left: bool,
}

struct Fixed<const Q: usize, const B: usize, const M: usize, const T: usize, const N: usize>;

impl<const Q: usize, const B: usize, const M: usize, const T: usize, const N: usize> Storage
    for Fixed<Q, B, M, T, N>
{
    const IS_HOST: bool = false;
    type OnHost<I> = FixedList<I, 0>;
    type Name = String<N>;
    type Topics<I> = FixedList<I, T>;
    type Brokers<I> = FixedList<I, B>;
    /// The master, or else the first slave, so that one connection serves a broker.
    type Replicas<I> = FixedList<I, 1>;
    type Members<I> = FixedList<I, M>;
    type Queues<I> = FixedList<I, Q>;
    /// The handler runs inline, so only failed messages stay unfinished.
    type Ranges<I> = FixedList<I, 2>;
    type Pulls<I> = FixedList<I, 2>;
    type Failures<I> = FixedList<I, 2>;
}

/// The name server's item, which has a smaller buffer, and the brokers'.
struct Links<N, B, const BROKERS: usize>(N, [B; BROKERS]);

type Inbounds<S, const BYTES: usize, const BROKERS: usize> =
    Links<Inbound<S, [u8; NAME_SERVER_RECEIVE]>, Inbound<S, [u8; BYTES]>, BROKERS>;
type Outbounds<const BYTES: usize, const BROKERS: usize> =
    Links<Outbound<[u8; NAME_SERVER_SEND]>, Outbound<[u8; BYTES]>, BROKERS>;

impl<S: Storage, const N: usize, const B: usize> PerLink<Inbound<S>> for Inbounds<S, N, B> {
    fn get(&mut self, link: usize) -> Option<&mut Inbound<S>> {
        match link.checked_sub(1) {
            None => Some(&mut self.0),
            Some(broker) => Some(self.1.get_mut(broker)?),
        }
    }
}

impl<const N: usize, const B: usize> PerLink<Outbound> for Outbounds<N, B> {
    fn get(&mut self, link: usize) -> Option<&mut Outbound> {
        match link.checked_sub(1) {
            None => Some(&mut self.0),
            Some(broker) => Some(self.1.get_mut(broker)?),
        }
    }
}

/// A [`Memory`] of any size, which keeps the sizes out of the consumer's type.
pub(super) trait Erased {
    fn subscribe(&mut self, subscription: Subscription<'_>) -> Result<(), Error>;
    fn poll(
        &mut self,
        now: Millis,
        config: &Config<'_>,
        network: &mut dyn Network,
        handler: &mut dyn Handler,
    ) -> Millis;
    fn leave(&mut self);
    fn has_left(&self) -> bool;
    fn slots(&self) -> usize;
    fn status(&self, slot: usize) -> Option<QueueStatus<'_>>;
}

/// Spares each `impl` its seven parameters.
macro_rules! for_memory {
    ($(impl $($name:path)? { $($items:tt)* })*) => {$(
        impl<
            const QUEUES: usize,
            const RECEIVE: usize,
            const BROKERS: usize,
            const MEMBERS: usize,
            const TOPICS: usize,
            const NAME: usize,
            const SEND: usize,
        > $($name for)? Memory<QUEUES, RECEIVE, BROKERS, MEMBERS, TOPICS, NAME, SEND> {
            $($items)*
        }
    )*};
}

for_memory! {
    impl {
        /// Empty memory. Sizes that cannot work fail to compile.
        pub const fn new() -> Self {
            const {
                assert!(QUEUES >= 2 && TOPICS >= 2, "count the retry topic in QUEUES and TOPICS");
                assert!(BROKERS >= 1 && MEMBERS >= 1, "BROKERS and MEMBERS must be at least 1");
                assert!(QUEUES <= MAX_QUEUES && BROKERS <= MAX_BROKERS, "too many QUEUES or BROKERS");
                assert!(RECEIVE >= 512, "RECEIVE must hold a broker's header: at least 512");
                assert!(SEND >= 1024, "SEND must hold a heartbeat: at least 1024");
            }
            Self {
                group: Vec::new(),
                slots: Vec::new(),
                inbound: Links(Inbound::new(), [const { Inbound::new() }; BROKERS]),
                outbound: Links(Outbound::new(), [const { Outbound::new() }; BROKERS]),
                has_left: false,
            }
        }

        /// Builds the parts one by one, so that the whole is never on the stack.
        #[inline(never)]
        pub(super) fn start(&mut self, config: &Config<'_>, now: Millis) -> Result<(), Error> {
            let identity = String::<NAME>::try_concat(&[config.device, FENCE_MARKER, "bare"])
                .and_then(|client_id| Identity::new(&client_id, config.group))
                .map_err(|_| Error::TooSmall("NAME"))?;
            let name_servers = config.name_servers.len() as u8;
            self.group.clear();
            self.slots.clear();
            let _ = self.group.push(Group::new(config.settings(), identity, name_servers, now));
            self.slots.extend((0..QUEUES as u16).map(Slot::new));
            for link in 0..=BROKERS {
                self.outbound.get(link).into_iter().for_each(Outbound::abandon);
            }
            self.has_left = false;
            Ok(())
        }
    }

    impl Erased {
        fn subscribe(&mut self, subscription: Subscription<'_>) -> Result<(), Error> {
            let is_long = subscription.topic.len().max(subscription.expression.len()) > NAME;
            self.group
                .first_mut()
                .and_then(|group| group.subscribe(subscription).ok())
                .ok_or(Error::TooSmall(if is_long { "NAME" } else { "TOPICS" }))
        }

        fn poll(
            &mut self,
            now: Millis,
            config: &Config<'_>,
            network: &mut dyn Network,
            handler: &mut dyn Handler,
        ) -> Millis {
            let Some(group) = self.group.first_mut().filter(|_| !self.has_left) else {
                return NEVER;
            };
            let io = Io::new(now, config, network, handler, &mut self.outbound);
            let mut machines = Machines::new(group, &mut self.slots, io);
            let due = poll(&mut machines, &mut self.inbound, BROKERS + 1);
            self.has_left = machines.has_left();
            due
        }

        fn leave(&mut self) {
            self.group.iter_mut().for_each(Group::leave);
        }

        fn has_left(&self) -> bool {
            self.has_left
        }

        fn slots(&self) -> usize {
            self.slots.len()
        }

        fn status(&self, slot: usize) -> Option<QueueStatus<'_>> {
            self.slots.get(slot)?.status(self.group.first()?)
        }
    }

    impl Default {
        fn default() -> Self {
            Self::new()
        }
    }

    impl fmt::Debug {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct("Memory").field("bytes", &size_of::<Self>()).finish_non_exhaustive()
        }
    }
}
