//! The popped topics of one loop, with connections of their own.
//!
//! They have no thread. The pull loop gives them its turns, so that an inline handler, the buffers and
//! the workers serve both modes, and a topic can change from one to the other.

mod effects;
mod intake;
mod links;
pub(crate) mod parts;
mod queue;
mod report;
mod source;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use ringpull_core::unstable::pop::Place;
use ringpull_core::unstable::{Addressee, Millis, NEVER};

use self::links::{Frame, LinkKey, Links};
use self::parts::{Lent, OpenTenure, Parts};
use self::source::Source;
use crate::base::config::Config;
use crate::mail::{ControlCommand, Mailbox, PopSpec, QueueSpec};
use crate::reactor::{Net, SocketId};
use crate::transport::codec::{Headers, Piece};
use crate::transport::connection::Dialer;
use crate::transport::credentials::Credentials;

pub(crate) struct PopLoop {
    parts: Parts,
    /// One that was given up stays, since a reply to it may still come. Its index names it in requests.
    sources: Vec<Source>,
    /// The index of the source for each topic's and broker's index.
    indexes: BTreeMap<(u16, u16), usize>,
    /// The source and place of each slot that is popped.
    slots: BTreeMap<u16, (usize, Place)>,
    /// What the budget was last told that the pops in flight will bring.
    promised: usize,
}

impl PopLoop {
    pub(crate) fn new(
        config: Arc<Config>,
        dialer: Dialer,
        control: Arc<Mailbox<ControlCommand>>,
        open_tenure: OpenTenure,
    ) -> Self {
        Self {
            parts: Parts {
                config,
                links: Links::new(dialer),
                control,
                open_tenure,
                retry_queues: Vec::new(),
                detail: String::new(),
            },
            sources: Vec::new(),
            indexes: BTreeMap::new(),
            slots: BTreeMap::new(),
            promised: 0,
        }
    }

    /// How many queues it holds.
    pub(crate) fn queues(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn assign(&mut self, spec: QueueSpec, pop: PopSpec, lent: &mut Lent<'_>) {
        let (slot, key) = (spec.slot, (spec.key.topic, spec.key.broker));
        let index = *self.indexes.entry(key).or_insert_with(|| {
            self.sources
                .push(Source::new(self.sources.len() as u16, key.1));
            self.sources.len() - 1
        });
        let place = self.sources[index].add_queue(spec, pop, &self.parts, lent);
        self.slots.insert(slot, (index, place));
    }

    /// Gives up the topic of the queue in `slot` on its broker. Returns whether that was popped.
    pub(crate) fn revoke(&mut self, slot: u16, lent: &mut Lent<'_>) -> bool {
        let Some(&(index, _)) = self.slots.get(&slot) else {
            return false;
        };
        let deadline = (lent.now).saturating_add(self.parts.config.machine.drain_timeout_ms);
        self.sources[index].release(deadline, &mut self.parts, lent);
        true
    }

    /// Gives everything up, by this time.
    pub(crate) fn leave(&mut self, deadline: Millis, lent: &mut Lent<'_>) {
        (self.sources.iter_mut()).for_each(|it| it.release(deadline, &mut self.parts, lent));
    }

    pub(crate) fn set_retry_queues(&mut self, by_broker: &[(u16, u32)]) {
        by_broker.clone_into(&mut self.parts.retry_queues);
    }

    pub(crate) fn set_credentials(&mut self, credentials: Credentials) {
        self.parts.links.set_credentials(credentials);
    }

    /// A broker's master has a new address, or none.
    pub(crate) fn set_master(
        &mut self,
        net: &mut dyn Net,
        broker: u16,
        address: Option<&str>,
        lent: &mut Lent<'_>,
    ) {
        self.remove_links(net, |key| key.0 == broker, "the route changed", lent);
        self.parts.links.set_master(broker, address);
    }

    pub(crate) fn owns(&self, socket: SocketId) -> bool {
        self.parts.links.key_of(socket).is_some()
    }

    /// Takes the next bytes of a socket that it [owns](Self::owns).
    pub(crate) fn on_data(
        &mut self,
        socket: SocketId,
        bytes: &[u8],
        lent: &mut Lent<'_>,
    ) -> io::Result<()> {
        let key = self.parts.links.key_of(socket);
        let Some((key, link)) = key.and_then(|key| Some((key, self.parts.links.get_mut(key)?)))
        else {
            return Ok(());
        };
        let (mut codec, mut incoming) = (link.link.lend_codec(), link.incoming.take());
        let max_message_size = self.parts.config.max_message_size;
        let decoded = codec.decode(bytes, Headers::Full, |piece| {
            match (piece, &mut incoming) {
                (Piece::Header(header, len), _) if header.is_response() => {
                    incoming = Some(Frame::begin(
                        (header, len),
                        key.1,
                        max_message_size,
                        lent.buffers,
                    ));
                }
                (Piece::Body(bytes), Some(frame)) => frame.append(bytes),
                (Piece::End, _) => incoming
                    .take()
                    .into_iter()
                    .for_each(|it| self.handle_frame(key.0, it, lent)),
                _ => {}
            }
            Ok(())
        });
        if let Some(link) = self.parts.links.get_mut(key) {
            link.link.return_codec(codec, lent.now);
            (link.incoming, link.fed_at) = (incoming, lent.now);
        }
        decoded
    }

    pub(crate) fn on_error(
        &mut self,
        net: &mut dyn Net,
        socket: SocketId,
        cause: &io::Error,
        lent: &mut Lent<'_>,
    ) {
        if let Some(key) = self.parts.links.key_of(socket) {
            self.close_link(net, key, cause, lent);
        }
    }

    /// Takes the outcomes that handlers have announced for a slot. Returns whether that is popped.
    pub(crate) fn collect(&mut self, slot: u16, lent: &mut Lent<'_>) -> bool {
        let Some(&(index, place)) = self.slots.get(&slot) else {
            return false;
        };
        self.sources[index].collect(place, false, &mut self.parts, lent);
        true
    }

    /// Something was paused or resumed.
    pub(crate) fn reconsider(&mut self, lent: &mut Lent<'_>) {
        for &(index, place) in self.slots.values() {
            self.sources[index].collect(place, false, &mut self.parts, lent);
        }
    }

    /// The topic of the queue in `slot`, if that is popped.
    pub(crate) fn topic_in(&self, slot: u16) -> Option<&str> {
        Some(self.sources[self.slots.get(&slot)?.0].topic())
    }

    pub(crate) fn sweep(&mut self, lent: &mut Lent<'_>) {
        (self.sources.iter_mut()).for_each(|it| it.sweep(&mut self.parts, lent));
    }

    pub(crate) fn needs_sweeps(&self) -> bool {
        (self.sources.iter()).any(|it| it.has_deliveries() || it.awaits_handlers())
    }

    /// Whether some topic cannot go on until a handler answers.
    pub(crate) fn awaits_handlers(&self) -> bool {
        self.sources.iter().any(Source::awaits_handlers)
    }

    /// Polls the machines that have had an event or whose time has come, and sends what they asked for.
    /// Returns when to be called again.
    pub(crate) fn poll(&mut self, net: &mut dyn Net, lent: &mut Lent<'_>) -> Millis {
        if self.slots.is_empty() {
            return NEVER;
        }
        let elsewhere = lent.buffers.budget().promise(self.promised, self.promised);
        let (mut promised, now, held) = (self.promised, lent.now, self.slots.len());
        for source in self.sources.iter_mut().filter(|it| it.wake_at() <= now) {
            promised -= source.promised_bytes();
            source.poll(elsewhere + promised, &mut self.parts, lent, |slot| {
                _ = self.slots.remove(&slot)
            });
            promised += source.promised_bytes();
        }
        (lent.buffers.budget()).promise(std::mem::replace(&mut self.promised, promised), promised);
        if self.slots.len() < held {
            // Closing a connection is the only way to end a watch, or a pop that is overdue.
            let in_use = Vec::from_iter(
                self.sources
                    .iter()
                    .filter(|it| !it.is_vacant())
                    .map(Source::broker),
            );
            self.remove_links(
                net,
                |key| !in_use.contains(&key.0),
                "nothing is popped there",
                lent,
            );
        }
        let links_due = loop {
            match self.parts.links.flush(net, now) {
                Ok(time) => break time,
                Err((key, error)) => self.close_link(net, key, &error, lent),
            }
        };
        self.sources
            .iter()
            .map(Source::wake_at)
            .fold(links_due, Millis::min)
    }

    fn handle_frame(&mut self, broker: u16, frame: Frame, lent: &mut Lent<'_>) {
        let source = match Addressee::of(frame.opaque) {
            Addressee::Queue(index) => self.sources.get_mut(usize::from(index)),
            Addressee::Group => None,
        };
        match source.filter(|it| it.broker() == broker) {
            Some(source) => source.handle_frame(frame, &mut self.parts, lent),
            None => frame.discard(lent.buffers),
        }
    }

    fn close_link(
        &mut self,
        net: &mut dyn Net,
        key: LinkKey,
        cause: &io::Error,
        lent: &mut Lent<'_>,
    ) {
        if let Some(it) = self.parts.links.get_mut(key) {
            it.link.close(net, cause, lent.now);
            it.incoming
                .take()
                .into_iter()
                .for_each(|it| it.discard(lent.buffers));
        }
        let sources = self
            .sources
            .iter_mut()
            .filter(|it| it.broker() == key.0 && !it.is_vacant());
        sources.for_each(|it| it.handle_lane_closed(key.1));
    }

    fn remove_links(
        &mut self,
        net: &mut dyn Net,
        is_it: impl Fn(&LinkKey) -> bool,
        why: &str,
        lent: &mut Lent<'_>,
    ) {
        for key in Vec::from_iter(self.parts.links.keys().filter(is_it)) {
            self.close_link(net, key, &io::Error::other(why), lent);
            self.parts.links.remove(key);
        }
    }
}
