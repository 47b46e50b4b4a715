//! All of a producer's state, in one value whose size the user chooses.

use core::fmt;

use heapless::Vec;

use super::fixed::{Fixed, Inbounds, Outbounds, for_sizes};
use super::links::Links;
use super::outbox::{Letter, Outbox};
use super::poll::poll;
use super::sending::{Finished, Reading, SendEffects, Sending};
use super::{Event, Network};
use crate::call::{Millis, NEVER};
use crate::send::{MAX_SENDS, MessageId, NewMessage, SendFault, Sender, Settings};
use crate::tables::MAX_BROKERS;
use crate::wire::Signer;

/// Holds the header of a broker's answer. The longest is that to a timed message, which repeats its topic.
const RECEIVE: usize = 640;
/// What a request has beside its message, the names of its topic and broker, and any credentials.
const REQUEST_OVERHEAD_BYTES: usize = 140;

/// The tables and buffers of one [`Producer`](super::Producer). A new one is all zeros, so as a `static`
/// it takes no flash.
///
/// | Parameter | What it bounds |
/// |---|---|
/// | `MESSAGE` | The bytes of a message: its body, 42 for its id, and each tag, key or property with its name and 2 |
/// | `PENDING` | The messages that await their results |
/// | `BROKERS` | The brokers that the topics are on |
/// | `TOPICS` | The topics that pending messages are for |
/// | `NAME` | The bytes of any topic, broker name or address |
/// | `SEND` | The bytes of each broker's send buffer: at least `MESSAGE`, twice `NAME` and 140. Credentials add 80 and their key and token |
pub struct ProducerMemory<
    const MESSAGE: usize = 256,
    const PENDING: usize = 2,
    const BROKERS: usize = 1,
    const TOPICS: usize = 2,
    const NAME: usize = 64,
    const SEND: usize = 640,
> {
    /// Serves as an `Option`, whose `None` might not be all zeros.
    state: Vec<State<Fixed<PENDING, BROKERS, 0, TOPICS, NAME>>, 1>,
    outbox: [Letter<[u8; MESSAGE]>; PENDING],
    inbound: Inbounds<Reading<Fixed<PENDING, BROKERS, 0, TOPICS, NAME>>, RECEIVE, BROKERS>,
    outbound: Outbounds<SEND, BROKERS>,
}

/// The machine, and the last fault of a connection.
type State<S> = (Sender<S>, Option<Event<'static>>);

/// The name servers, who signs, and the request time-out.
type Access<'a> = (&'a [&'a str], Option<&'a dyn Signer>, u32);

/// A [`ProducerMemory`] of any size, which keeps the sizes out of the producer's type.
pub(super) trait Erased {
    fn send(
        &mut self,
        now: Millis,
        message: &NewMessage<'_>,
        id: MessageId,
        born_ms: i64,
    ) -> Result<(), SendFault>;
    fn poll(
        &mut self,
        now: Millis,
        access: Access<'_>,
        network: &mut dyn Network,
        finished: Finished<'_>,
    ) -> Millis;
    fn pending(&self) -> usize;
    fn last_fault(&self) -> Option<Event<'static>>;
}

for_sizes! {
    ProducerMemory<MESSAGE, PENDING, BROKERS, TOPICS, NAME, SEND>

    impl {
        /// Empty memory. Sizes that cannot work fail to compile.
        pub const fn new() -> Self {
            const {
                assert!(PENDING >= 1 && BROKERS >= 1 && TOPICS >= 1, "no count may be 0");
                assert!(PENDING <= MAX_SENDS && BROKERS <= MAX_BROKERS, "too many PENDING or BROKERS");
                assert!(
                    SEND >= MESSAGE + 2 * NAME + REQUEST_OVERHEAD_BYTES,
                    "SEND must be at least MESSAGE + 2 * NAME + 140"
                );
            }
            Self {
                state: Vec::new(),
                outbox: [const { Letter::new() }; PENDING],
                inbound: Inbounds::new(),
                outbound: Outbounds::new(),
            }
        }

        #[inline(never)]
        pub(super) fn start(&mut self, settings: Settings, name_servers: u8) {
            self.state.clear();
            let _ = self.state.push((Sender::new(settings, name_servers), None));
            self.outbox.iter_mut().for_each(|letter| Letter::clear(letter));
            self.outbound.abandon_all();
        }
    }

    impl Erased {
        fn send(
            &mut self,
            now: Millis,
            message: &NewMessage<'_>,
            id: MessageId,
            born_ms: i64,
        ) -> Result<(), SendFault> {
            let free = self.state.first_mut().zip(self.outbox.find(&Letter::is_free));
            let ((sender, _), letter) = free.ok_or(SendFault::Backlog)?;
            letter.fill(message, id, born_ms)?;
            sender
                .submit(now, id.1, message.topic(), message.key_hash())
                .inspect_err(|_| letter.clear())
        }

        fn poll(
            &mut self,
            now: Millis,
            (name_servers, signer, timeout_ms): Access<'_>,
            network: &mut dyn Network,
            finished: Finished<'_>,
        ) -> Millis {
            let Some((sender, fault)) = self.state.first_mut() else {
                return NEVER;
            };
            let links = Links::new(now, timeout_ms, signer, network, &mut self.outbound);
            let effects = SendEffects::new(links, name_servers, &mut self.outbox, finished, *fault);
            let mut sending = Sending::new(sender, effects);
            let due = poll(&mut sending, &mut self.inbound, BROKERS + 1);
            *fault = sending.fault();
            due
        }

        fn pending(&self) -> usize {
            self.state.first().map_or(0, |(sender, _)| sender.pending())
        }

        fn last_fault(&self) -> Option<Event<'static>> {
            self.state.first()?.1
        }
    }

    impl Default {
        fn default() -> Self {
            Self::new()
        }
    }

    impl fmt::Debug {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            let bytes = size_of::<Self>();
            f.debug_struct("ProducerMemory").field("bytes", &bytes).finish_non_exhaustive()
        }
    }
}
