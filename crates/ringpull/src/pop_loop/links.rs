//! The connections that pop: one to each master for each [`Lane`], made when first used, and the reply
//! that is arriving on each.

use std::collections::BTreeMap;
use std::io;

use ringpull_core::unstable::pop::Lane;
use ringpull_core::unstable::wire::code::response;
use ringpull_core::unstable::wire::pop::PopReply;
use ringpull_core::unstable::wire::{Header, Request};
use ringpull_core::unstable::{Addressee, Millis, Unsent};

use crate::handoff::reply::SharedReply;
use crate::memory::buffers::{Buffers, Unshared};
use crate::reactor::{Net, SocketId};
use crate::transport::connection::{Dialer, Link};
use crate::transport::credentials::Credentials;

/// The largest body without records is a group's progress, with some 200 bytes for each queue.
const MAX_SMALL_BODY_BYTES: usize = 8 * 1024 * 1024;
/// What a record may have beside its body, and the least that is kept of a reply.
const RECORD_OVERHEAD_BYTES: usize = 256 * 1024;
const MIN_KEPT_BYTES: usize = 4 * 1024 * 1024;

/// A broker's index, and a lane.
pub(super) type LinkKey = (u16, Lane);

/// A reply, with as much of its body as was kept.
pub(super) struct Frame {
    pub(super) opaque: i32,
    pub(super) reply: PopReply,
    /// Why the request was refused, if it was.
    pub(super) remark: String,
    /// How long the body is, and how much of it is kept.
    pub(super) sent_bytes: usize,
    kept_bytes: usize,
    /// `None` unless it answers a pop, and the budget had room.
    pub(super) records: Option<Unshared<SharedReply>>,
    pub(super) small_body: Vec<u8>,
}

impl Frame {
    /// Without a buffer, records are read and dropped. The header is enough to hand them back.
    pub(super) fn begin(
        (header, len): (&Header<'_>, usize),
        lane: Lane,
        max_message_size: usize,
        buffers: &mut Buffers<SharedReply>,
    ) -> Self {
        let (opaque, reply) = (header.opaque(), PopReply::from_header(header));
        let has_records = reply.messages() > 0 && Addressee::wants_records(opaque);
        let kept_bytes = len.min(match lane {
            Lane::Receipts => MAX_SMALL_BODY_BYTES,
            _ if has_records => (max_message_size + RECORD_OVERHEAD_BYTES).max(MIN_KEPT_BYTES),
            _ => 0,
        });
        let has_failed = !matches!(header.code(), response::SUCCESS | response::POLLING_TIMEOUT);
        let records = has_records.then(|| buffers.take(kept_bytes)).flatten();
        Self {
            opaque,
            reply,
            remark: (header
                .remark()
                .chars()
                .take(if has_failed { 300 } else { 0 }))
            .collect(),
            sent_bytes: len,
            kept_bytes: if has_records && records.is_none() {
                0
            } else {
                kept_bytes
            },
            records,
            small_body: Vec::new(),
        }
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        if let Some(records) = self.records.as_mut().map(Unshared::get_mut) {
            let len = bytes.len().min(self.kept_bytes - records.filled);
            records.buffer[records.filled..][..len].copy_from_slice(&bytes[..len]);
            records.filled += len;
        } else {
            let room = self.kept_bytes - self.small_body.len();
            self.small_body.extend(&bytes[..bytes.len().min(room)]);
        }
    }

    /// Whether the records went on beyond what was kept.
    pub(super) fn is_cut(&self) -> bool {
        self.kept_bytes < self.sent_bytes
    }

    pub(super) fn discard(self, buffers: &mut Buffers<SharedReply>) {
        self.records.into_iter().for_each(|it| buffers.put(it));
    }
}

pub(super) struct PopLink {
    pub(super) link: Link,
    pub(super) incoming: Option<Frame>,
    /// When bytes last came.
    pub(super) fed_at: Millis,
}

pub(super) struct Links {
    dialer: Dialer,
    /// By broker.
    masters: BTreeMap<u16, String>,
    links: BTreeMap<LinkKey, PopLink>,
}

impl Links {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            masters: BTreeMap::new(),
            links: BTreeMap::new(),
        }
    }

    pub(super) fn set_credentials(&mut self, credentials: Credentials) {
        self.dialer.credentials = Some(credentials);
    }

    /// The links to its former address must be closed and removed.
    pub(super) fn set_master(&mut self, broker: u16, address: Option<&str>) {
        match address {
            Some(address) => self.masters.insert(broker, address.to_owned()),
            None => self.masters.remove(&broker),
        };
    }

    pub(super) fn key_of(&self, socket: SocketId) -> Option<LinkKey> {
        let mut links = self.links.iter();
        links.find_map(|(key, it)| (it.link.socket() == Some(socket)).then_some(*key))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = LinkKey> {
        self.links.keys().copied()
    }

    pub(super) fn get(&self, key: LinkKey) -> Option<&PopLink> {
        self.links.get(&key)
    }

    pub(super) fn get_mut(&mut self, key: LinkKey) -> Option<&mut PopLink> {
        self.links.get_mut(&key)
    }

    pub(super) fn remove(&mut self, key: LinkKey) {
        self.links.remove(&key);
    }

    pub(super) fn send(
        &mut self,
        (broker, name): (u16, &str),
        opaque: i32,
        request: &Request<'_>,
    ) -> Result<(), Unsent> {
        let address = self.masters.get(&broker).ok_or(Unsent)?;
        let entry = self.links.entry((broker, Lane::of(request)));
        let it = entry.or_insert_with(|| PopLink {
            link: Link::new(address),
            incoming: None,
            fed_at: 0,
        });
        (it.link.send_for(name, &self.dialer, Some(opaque), request)).map(drop)
    }

    /// Returns when to be called again at the latest, or a link that the caller must close.
    pub(super) fn flush(
        &mut self,
        net: &mut dyn Net,
        now: Millis,
    ) -> Result<Millis, (LinkKey, io::Error)> {
        let mut links = self.links.iter_mut();
        links.try_fold(Millis::MAX, |next, (key, it)| {
            let flushed = it.link.flush(net, &self.dialer, now);
            Ok(next.min(flushed.map_err(|error| (*key, error))?))
        })
    }

    /// The master's address, and why it has not answered.
    pub(super) fn describe(&self, broker: u16) -> String {
        let Some(address) = self.masters.get(&broker) else {
            return "it has no master".to_owned();
        };
        let links = self.links.iter().filter(|(key, _)| key.0 == broker);
        let link = links
            .map(|(_, it)| &it.link)
            .max_by_key(|it| it.has_failed());
        let cause = link.map_or("not asked yet", Link::last_error);
        format!("{}: {cause}", address.escape_debug())
    }
}
