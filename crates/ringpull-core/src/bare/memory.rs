//! All of a consumer's state, in one value whose size the user chooses.

use core::fmt;

use heapless::{String, Vec};

use super::config::PollConfig;
use super::expand::Expansion;
use super::fixed::{Fixed, Inbounds, Outbounds, for_sizes};
use super::io::Io;
use super::links::Links;
use super::machines::Machines;
use super::poll::poll;
use super::reading::Reading;
use super::slot::Slot;
use super::{Error, Handler, Network, Outcome, QueueStatus, Ticket};
use crate::assignment::{FENCE_MARKER, Identity};
use crate::call::{Millis, NEVER};
use crate::group::Group;
use crate::settings::Settings;
use crate::tables::{MAX_BROKERS, MAX_QUEUES};
use crate::text::Text;
use crate::wire::Subscription;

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
    inbound: Inbounds<Reading<Fixed<QUEUES, BROKERS, MEMBERS, TOPICS, NAME>>, RECEIVE, BROKERS>,
    outbound: Outbounds<SEND, BROKERS>,
    has_left: bool,
}

/// A [`Memory`] of any size, which keeps the sizes out of the consumer's type.
pub(super) trait Erased {
    fn subscribe(&mut self, subscription: Subscription<'_>) -> Result<(), Error>;
    fn poll(
        &mut self,
        now: Millis,
        config: PollConfig<'_>,
        network: &mut dyn Network,
        handler: &mut dyn Handler,
        expansion: Option<Expansion<'_>>,
    ) -> Millis;
    fn answer(&mut self, ticket: Ticket, outcome: Outcome, deadline: Millis) -> bool;
    fn leave(&mut self);
    fn has_left(&self) -> bool;
    fn slots(&self) -> usize;
    fn status(&self, slot: usize) -> Option<QueueStatus<'_>>;
}

for_sizes! {
    Memory<QUEUES, RECEIVE, BROKERS, MEMBERS, TOPICS, NAME, SEND>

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
                inbound: Inbounds::new(),
                outbound: Outbounds::new(),
                has_left: false,
            }
        }

        /// Builds the parts one by one, so that the whole is never on the stack.
        #[inline(never)]
        pub(super) fn start(
            &mut self,
            (group, device): (&str, &str),
            name_servers: u8,
            settings: Settings,
            now: Millis,
        ) -> Result<(), Error> {
            let identity = String::<NAME>::try_concat(&[device, FENCE_MARKER, "bare"])
                .and_then(|client_id| Identity::new(&client_id, group))
                .map_err(|_| Error::TooSmall("NAME"))?;
            self.group.clear();
            self.slots.clear();
            let _ = self.group.push(Group::new(settings, identity, name_servers, now));
            for slot in 0..QUEUES as u16 {
                let _ = self.slots.push(Slot::new(slot));
            }
            self.outbound.abandon_all();
            self.has_left = false;
            Ok(())
        }

        pub(super) fn link_start_at_end(&mut self) {
            self.group.iter_mut().for_each(Group::link_start_at_end);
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

        #[inline(never)]
        fn poll(
            &mut self,
            now: Millis,
            config: PollConfig<'_>,
            network: &mut dyn Network,
            handler: &mut dyn Handler,
            expansion: Option<Expansion<'_>>,
        ) -> Millis {
            let Some(group) = self.group.first_mut().filter(|_| !self.has_left) else {
                return NEVER;
            };
            let (timeout_ms, signer) = (config.request_timeout_ms, config.signer);
            let links = Links::new(now, timeout_ms, signer, network, &mut self.outbound);
            let io = Io::new(links, &config, handler);
            let mut machines = Machines::new(group, &mut self.slots, io, expansion);
            let due = poll(&mut machines, &mut self.inbound, BROKERS + 1);
            self.has_left = machines.has_left();
            due
        }

        fn answer(&mut self, ticket: Ticket, outcome: Outcome, deadline: Millis) -> bool {
            self.slots.iter_mut().any(|slot| slot.answer(ticket, outcome, deadline))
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
