//! A loop's connections: one to each replica of each broker for each [`Lane`], made when first used.
//!
//! Behind a proxy the lane of pulls has as many *further* connections as its [`Dues`] need. They share one
//! window, and to a queue they are one connection: when any closes, all its pulls count as lost.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use ringpull_core::unstable::pull::Lane;
use ringpull_core::unstable::wire::{Header, Request, proxy};
use ringpull_core::unstable::{Addressee, Millis, NEVER, Replicas, Unsent};

use super::dues::{Dues, Expected};
use super::flow::{Flow, Outlook};
use super::incoming::Incoming;
use super::uploads::Uploads;
use crate::base::config::Config;
use crate::reactor::{Net, SocketId};
use crate::transport::address::explain_stray;
use crate::transport::connection::{Dialer, Link};
use crate::transport::credentials::Credentials;

const LANES: [Lane; 3] = [Lane::Pulls, Lane::Offsets, Lane::Copies];
/// Parked pulls would show a dead connection only after 23 s, so one that is quiet for this long is
/// asked something.
const PING_AFTER_MS: Millis = 5000;
/// A further connection is closed once nothing has been due on it for this long.
const SPARE_MS: Millis = 10_000;
/// A reply that a proxy may have dropped is waited for two round trips, within these bounds.
const DOUBT_MS: (Millis, Millis) = (100, 1000);

/// A broker's index, and a replica's id.
type Replica = (u16, u8);

pub(super) struct BrokerLink {
    pub(super) broker: u16,
    pub(super) replica: u8,
    pub(super) lane: Lane,
    pub(super) link: Link,
    pub(super) incoming: Incoming,
    /// Only the lane of pulls keeps to its window, and only that of copies uses `uploads`.
    pub(super) flow: Flow,
    pub(super) uploads: Uploads,
    /// Kept only for pulls through a proxy.
    pub(super) dues: Dues,
    pinged_at: Option<Millis>,
    /// Why a proxy's call to the broker failed. The next flush closes the link for it.
    failure: Option<String>,
}

impl BrokerLink {
    fn new((broker, replica): Replica, lane: Lane, address: &str) -> Self {
        Self {
            broker,
            replica,
            lane,
            link: Link::new(address),
            incoming: Incoming::default(),
            flow: Flow::default(),
            uploads: Uploads::default(),
            dues: Dues::default(),
            pinged_at: None,
            failure: None,
        }
    }

    fn key(&self) -> Replica {
        (self.broker, self.replica)
    }

    /// Returns what had come of a reply.
    pub(super) fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) -> Incoming {
        self.link.close(net, cause, now);
        (self.flow, self.uploads, self.dues) = Default::default();
        (self.pinged_at, self.failure) = (None, None);
        std::mem::take(&mut self.incoming)
    }

    /// Returns when to be called again.
    fn keep_alive(&mut self, config: &Config, dialer: &Dialer, now: Millis) -> Millis {
        let Some(heard_at) = self.flow.heard_at() else {
            return NEVER;
        };
        let patience = config.machine.request_timeout_ms;
        match self.pinged_at.filter(|&at| at > heard_at) {
            Some(at) if now < at + patience => at + patience,
            Some(at) => {
                self.link.suspect(at);
                NEVER
            }
            None if now < heard_at + PING_AFTER_MS => heard_at + PING_AFTER_MS,
            None => {
                // Any answer will do. Unlike a pull, this cannot use up the notice of a reset.
                let (group, opaque) = (&config.identity.group, Addressee::Group.opaque(0));
                let _ = (self.link).send(dialer, Some(opaque), &Request::Members { group });
                *self.pinged_at.insert(now) + patience
            }
        }
    }
}

pub(super) struct Links {
    config: Arc<Config>,
    dialer: Dialer,
    /// The first `sorted` are in the order of broker, replica and lane. The further ones follow, so adding
    /// one changes no index.
    links: Vec<BrokerLink>,
    sorted: usize,
    is_behind_proxy: bool,
    /// Behind a proxy, what a replica's connections for pulls carry together.
    joint_flows: BTreeMap<Replica, Flow>,
}

impl Links {
    pub(super) fn new(config: Arc<Config>, dialer: Dialer) -> Self {
        Self {
            config,
            dialer,
            links: Vec::new(),
            sorted: 0,
            is_behind_proxy: false,
            joint_flows: BTreeMap::new(),
        }
    }

    pub(super) fn set_behind_proxy(&mut self, is_it: bool) {
        self.is_behind_proxy = is_it;
    }

    pub(super) fn set_credentials(&mut self, credentials: Credentials) {
        self.dialer.credentials = Some(credentials);
    }

    pub(super) fn len(&self) -> usize {
        self.links.len()
    }

    pub(super) fn at(&mut self, index: usize) -> &mut BrokerLink {
        &mut self.links[index]
    }

    pub(super) fn get_mut(
        &mut self,
        broker: u16,
        replica: u8,
        lane: Lane,
    ) -> Option<&mut BrokerLink> {
        let lanes = self.of_replica(broker, replica);
        self.links[lanes].get_mut(lane as usize)
    }

    /// The indexes of a replica's lanes. If it has none, the empty range is where they belong.
    fn of_replica(&self, broker: u16, replica: u8) -> std::ops::Range<usize> {
        let sorted = &self.links[..self.sorted];
        let first = sorted.partition_point(|it| it.key() < (broker, replica));
        let is_known = sorted.get(first).map(BrokerLink::key) == Some((broker, replica));
        first..first + usize::from(is_known) * LANES.len()
    }

    /// Those, and the indexes of its further links.
    pub(super) fn all_of_replica(&self, broker: u16, replica: u8) -> Vec<usize> {
        let further = self.further((broker, replica));
        self.of_replica(broker, replica).chain(further).collect()
    }

    fn further(&self, to: Replica) -> impl Iterator<Item = usize> + Clone {
        (self.sorted..self.links.len()).filter(move |&index| self.links[index].key() == to)
    }

    /// The indexes of a replica's links for pulls.
    fn for_pulls(&self, to: Replica) -> impl Iterator<Item = usize> + Clone {
        let lane = self.of_replica(to.0, to.1).nth(Lane::Pulls as usize);
        lane.into_iter().chain(self.further(to))
    }

    pub(super) fn index_of(&self, socket: SocketId) -> usize {
        let index = self
            .links
            .iter()
            .position(|it| it.link.socket() == Some(socket));
        index.expect("a link closes its socket before it goes")
    }

    /// Gives a replica new links, or none. Its old ones must be closed.
    pub(super) fn set_address(&mut self, broker: u16, replica: u8, address: Option<&str>) {
        let (key, lanes) = ((broker, replica), self.of_replica(broker, replica));
        self.joint_flows.remove(&key);
        self.links.retain(|it| it.key() != key);
        self.sorted -= lanes.len();
        if let Some(address) = address {
            let links = LANES.map(|lane| BrokerLink::new(key, lane, address));
            self.links.splice(lanes.start..lanes.start, links);
            self.sorted += LANES.len();
        }
    }

    /// Queues a pull, to the broker with this `name`.
    pub(super) fn send_pull(
        &mut self,
        to: Replica,
        name: &str,
        (opaque, request, reply): (i32, &Request<'_>, Expected),
        now: Millis,
    ) -> Result<(), Unsent> {
        let index = match self.is_behind_proxy {
            true => self.place(to, reply),
            false => self.for_pulls(to).next(),
        };
        let it = &mut self.links[index.ok_or(Unsent)?];
        (it.link).send_for(name, &self.dialer, Some(opaque), request)?;
        it.flow.note_pull(opaque, !reply.parks, now);
        if self.is_behind_proxy {
            it.dues.add(opaque, reply, now);
            (self.joint_flows.entry(to).or_default()).note_pull(opaque, !reply.parks, now);
        }
        Ok(())
    }

    /// The first link that has room for this reply, or a new one, or else the one with the least due.
    fn place(&mut self, to: Replica, reply: Expected) -> Option<usize> {
        let (all, dues) = (self.for_pulls(to), |index: usize| &self.links[index].dues);
        if let Some(index) = all.clone().find(|&it| dues(it).has_room_for(reply)) {
            return Some(index);
        } else if all.clone().count() >= reply.max_connections() {
            return all.min_by_key(|&it| dues(it).bytes());
        }
        let first = { all }.next()?;
        let link = BrokerLink::new(to, Lane::Pulls, self.links[first].link.address());
        self.links.push(link);
        Some(self.links.len() - 1)
    }

    /// The whole reply to a pull has come on this link.
    pub(super) fn note_reply(&mut self, index: usize, opaque: i32, now: Millis) {
        let it = &mut self.links[index];
        it.flow.note_reply(opaque, now);
        if let Some(joint) = self.joint_flows.get_mut(&it.key()) {
            joint.note_header(it.flow.header_at());
            joint.note_bytes(it.dues.note_reply(opaque, now), now);
            joint.note_reply(opaque, now);
        }
    }

    /// Whether this is a proxy's error about a request that it does not name. The link then counts as
    /// lost, just as a connection to the broker itself would be.
    pub(super) fn catch_stray(&mut self, index: usize, header: &Header<'_>) -> bool {
        let is_stray = self.is_behind_proxy && proxy::is_stray(header);
        if is_stray {
            let remark = String::from_iter(header.remark().chars().take(300));
            self.links[index].failure = Some(explain_stray(&remark));
        }
        is_stray
    }

    /// A pull on this link whose reply the proxy may have dropped.
    pub(super) fn take_dropped(&mut self, index: usize, now: Millis) -> Option<i32> {
        let patience = self.doubt_ms(index)?;
        self.links[index].dues.take_dropped(patience, now)
    }

    /// How long a reply in doubt is waited for. `None` if none is due, or it may be behind the present one.
    fn doubt_ms(&self, index: usize) -> Option<Millis> {
        let it = &self.links[index];
        if it.dues.idle_since().is_some() || !it.link.codec().is_between_frames() {
            return None;
        }
        let round_trip = self.joint_flows.get(&it.key())?.least_round_trip();
        Some(round_trip.saturating_mul(2).clamp(DOUBT_MS.0, DOUBT_MS.1))
    }

    /// See [`Flow::is_delayed`].
    pub(super) fn is_delayed(&self, to: Replica, deadline: Millis, now: Millis) -> bool {
        let patience = self.config.machine.request_timeout_ms;
        let mut links = self.for_pulls(to).map(|index| &self.links[index]);
        links.any(|it| self.may_be_awaited(it) && it.flow.is_delayed(deadline, patience, now))
    }

    /// See [`Link::suspect`].
    pub(super) fn suspect(&mut self, (broker, replica): Replica, lane: Lane, since: Millis) {
        for index in self.all_of_replica(broker, replica) {
            if self.links[index].lane == lane && self.may_be_awaited(&self.links[index]) {
                self.links[index].link.suspect(since);
            }
        }
    }

    fn may_be_awaited(&self, link: &BrokerLink) -> bool {
        !self.is_behind_proxy || link.lane != Lane::Pulls || link.dues.idle_since().is_none()
    }

    /// Queues a request on its lane, and returns that link with the size of the frame.
    pub(super) fn send(
        &mut self,
        (broker, replica): (u16, u8),
        name: &str,
        opaque: i32,
        request: &Request<'_>,
    ) -> Result<(&mut BrokerLink, usize), Unsent> {
        let lanes = self.of_replica(broker, replica);
        let link = (self.links[lanes].get_mut(Lane::of(request) as usize)).ok_or(Unsent)?;
        let bytes = link
            .link
            .send_for(name, &self.dialer, Some(opaque), request)?;
        Ok((link, bytes))
    }

    /// Returns when to be called again at the latest. After an error the caller closes the link.
    pub(super) fn flush(
        &mut self,
        index: usize,
        net: &mut dyn Net,
        now: Millis,
    ) -> io::Result<Millis> {
        let patience = self.doubt_ms(index);
        let it = &mut self.links[index];
        let mut next = it.incoming.deadline();
        if next <= now {
            return Err(io::Error::other("a reply stopped halfway"));
        } else if let Some(failure) = it.failure.take() {
            return Err(io::Error::other(failure));
        }
        match it.dues.idle_since().filter(|_| index >= self.sorted) {
            Some(_) if it.link.socket().is_none() => {}
            Some(since) if now >= since + SPARE_MS && it.link.codec().is_between_frames() => {
                it.close(net, &io::Error::other("it is not needed"), now);
                it.link = Link::new(it.link.address());
            }
            Some(since) => next = next.min((since + SPARE_MS).max(now + DOUBT_MS.1)),
            None if it.lane == Lane::Pulls => {
                next = next.min(it.keep_alive(&self.config, &self.dialer, now));
                next = next.min(patience.map_or(NEVER, |patience| it.dues.deadline(patience)));
            }
            None => {}
        }
        Ok(it.link.flush(net, &self.dialer, now)?.min(next))
    }

    pub(super) fn replicas(&self, broker: u16) -> Replicas {
        self.of(broker).map(|lanes| lanes[0].replica).collect()
    }

    /// That of the replica which was last pulled from.
    pub(super) fn outlook(&self, broker: u16, now: Millis) -> Outlook {
        if self.is_behind_proxy {
            return self.joint_outlook(broker, now);
        }
        let flows = self.of(broker).map(|it| &it[Lane::Pulls as usize].flow);
        let latest = flows.max_by_key(|flow| flow.asked_at());
        latest.map_or_else(Outlook::default, |flow| flow.outlook(now))
    }

    fn joint_outlook(&self, broker: u16, now: Millis) -> Outlook {
        let flows = self.joint_flows.range((broker, 0)..=(broker, u8::MAX));
        let Some((&to, flow)) = flows.max_by_key(|(_, flow)| flow.asked_at()) else {
            return Outlook {
                is_proxy: true,
                ..Outlook::default()
            };
        };
        // The joint flow hears only of whole replies.
        let is_between = |index: usize| self.links[index].link.codec().is_between_frames();
        let outlook = flow.outlook(now);
        let is_quiet = (outlook.is_silent || outlook.is_idle) && self.for_pulls(to).all(is_between);
        Outlook {
            is_silent: outlook.is_silent && is_quiet,
            is_idle: outlook.is_idle && is_quiet,
            is_proxy: true,
            ..outlook
        }
    }

    /// Each of a broker's addresses, and why it has not answered.
    pub(super) fn describe(&self, broker: u16) -> String {
        let describe = |lanes: &[BrokerLink]| {
            let further = self.further(lanes[0].key()).map(|index| &self.links[index]);
            let links = lanes.iter().chain(further).map(|it| &it.link);
            let link = links.max_by_key(|it| (it.has_failed(), it.socket().is_some()));
            link.map(|it| format!("{}: {}", it.address().escape_debug(), it.last_error()))
        };
        Vec::from_iter(self.of(broker).filter_map(describe)).join("; ")
    }

    /// The lanes of each of a broker's replicas.
    fn of(&self, broker: u16) -> impl Iterator<Item = &[BrokerLink]> {
        let sorted = &self.links[..self.sorted];
        let first = sorted.partition_point(|it| it.broker < broker);
        let replicas = sorted[first..].chunks_exact(LANES.len());
        replicas.take_while(move |lanes| lanes[0].broker == broker)
    }
}
