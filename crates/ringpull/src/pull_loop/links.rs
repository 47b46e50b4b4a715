//! A loop's connections: one to each replica of each broker for each [`Lane`], made when first used.

use std::io;
use std::sync::Arc;

use ringpull_core::unstable::pull::Lane;
use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::{Addressee, Millis, NEVER, Replicas, Unsent};

use super::flow::{Flow, Outlook};
use super::incoming::Incoming;
use super::uploads::Uploads;
use crate::base::config::Config;
use crate::reactor::{Net, SocketId};
use crate::transport::connection::{Dialer, Link};
use crate::transport::credentials::Credentials;

const LANES: [Lane; 3] = [Lane::Pulls, Lane::Offsets, Lane::Copies];
/// Parked pulls would show a dead connection only after 23 s, so one that is quiet for this long is
/// asked something.
const PING_AFTER_MS: Millis = 5000;

pub(super) struct BrokerLink {
    pub(super) broker: u16,
    pub(super) replica: u8,
    pub(super) lane: Lane,
    pub(super) link: Link,
    pub(super) incoming: Incoming,
    /// Only the lane of pulls keeps to its window, and only that of copies uses `uploads`.
    pub(super) flow: Flow,
    pub(super) uploads: Uploads,
    pinged_at: Option<Millis>,
}

impl BrokerLink {
    /// Returns what had come of a reply.
    pub(super) fn close(&mut self, net: &mut dyn Net, cause: &io::Error, now: Millis) -> Incoming {
        self.link.close(net, cause, now);
        (self.flow, self.uploads, self.pinged_at) = Default::default();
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
    /// Sorted by broker, replica and lane.
    links: Vec<BrokerLink>,
}

impl Links {
    pub(super) fn new(config: Arc<Config>, dialer: Dialer) -> Self {
        Self {
            config,
            dialer,
            links: Vec::new(),
        }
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

    pub(super) fn get(&self, broker: u16, replica: u8, lane: Lane) -> Option<&BrokerLink> {
        self.links[self.of_replica(broker, replica)].get(lane as usize)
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

    /// The indexes of a replica's links. If it has none, the empty range is where they belong.
    pub(super) fn of_replica(&self, broker: u16, replica: u8) -> std::ops::Range<usize> {
        let key = |it: &BrokerLink| (it.broker, it.replica);
        let first = self.links.partition_point(|it| key(it) < (broker, replica));
        let is_known = self.links.get(first).map(key) == Some((broker, replica));
        first..first + usize::from(is_known) * LANES.len()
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
        let links = address.into_iter().flat_map(|address| {
            LANES.map(|lane| BrokerLink {
                broker,
                replica,
                lane,
                link: Link::new(address),
                incoming: Incoming::default(),
                flow: Flow::default(),
                uploads: Uploads::default(),
                pinged_at: None,
            })
        });
        self.links.splice(self.of_replica(broker, replica), links);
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
        let it = &mut self.links[index];
        let mut next = it.incoming.deadline();
        if next <= now {
            return Err(io::Error::other("a reply stopped halfway"));
        } else if it.lane == Lane::Pulls {
            next = next.min(it.keep_alive(&self.config, &self.dialer, now));
        }
        Ok(it.link.flush(net, &self.dialer, now)?.min(next))
    }

    pub(super) fn replicas(&self, broker: u16) -> Replicas {
        self.of(broker).map(|lanes| lanes[0].replica).collect()
    }

    /// That of the replica which was last pulled from.
    pub(super) fn outlook(&self, broker: u16, now: Millis) -> Outlook {
        let flows = self.of(broker).map(|it| &it[Lane::Pulls as usize].flow);
        let latest = flows.max_by_key(|flow| flow.asked_at());
        latest.map_or_else(Outlook::default, |flow| flow.outlook(now))
    }

    /// Each of a broker's addresses, and why it has not answered.
    pub(super) fn describe(&self, broker: u16) -> String {
        let describe = |lanes: &[BrokerLink]| {
            let links = lanes.iter().map(|it| &it.link);
            let link = links.max_by_key(|it| (it.has_failed(), it.socket().is_some()));
            link.map(|it| format!("{}: {}", it.address().escape_debug(), it.last_error()))
        };
        Vec::from_iter(self.of(broker).filter_map(describe)).join("; ")
    }

    /// The lanes of each of a broker's replicas.
    fn of(&self, broker: u16) -> impl Iterator<Item = &[BrokerLink]> {
        let first = self.links.partition_point(|it| it.broker < broker);
        let replicas = self.links[first..].chunks_exact(LANES.len());
        replicas.take_while(move |lanes| lanes[0].broker == broker)
    }
}
