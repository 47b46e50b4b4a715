//! Asking the name servers for a route. One may be dead, or alive and empty, so each is asked in turn
//! before a topic counts as missing.

use crate::call::{Exchange, Peer};
use crate::wire::Error;

/// Why no name server gave a route. A later variant tells more than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    NoAnswer,
    /// One of them denied knowing the topic.
    Unknown,
    /// One of them gave a route that cannot be used.
    Unreadable(Error),
}

/// The questions about one topic.
#[derive(Clone, Copy)]
struct Round {
    topic: u16,
    /// How many name servers have been asked without success.
    tried: u8,
    miss: Miss,
}

/// The one request for a route in flight.
pub(crate) struct Lookup {
    pub(crate) exchange: Exchange<Peer>,
    round: Option<Round>,
    servers: u8,
    /// The name server that last gave a route.
    preferred: u8,
    /// The name servers whose last answer was a failure, one bit each.
    failing: u32,
    has_answer: bool,
}

impl Lookup {
    pub(crate) fn new(servers: u8) -> Self {
        Self {
            exchange: Exchange::default(),
            round: None,
            servers: servers.max(1),
            preferred: 0,
            failing: 0,
            has_answer: false,
        }
    }

    /// The driver has another list of name servers. A round that is under way begins again.
    pub(crate) fn set_servers(&mut self, servers: u8) {
        *self = Self {
            has_answer: self.has_answer,
            ..Self::new(servers)
        };
    }

    /// The topic that is being asked about.
    pub(crate) fn topic(&self) -> Option<u16> {
        self.round.map(|round| round.topic)
    }

    /// The name server that last gave a route.
    pub(crate) fn preferred(&self) -> Peer {
        Peer::NameServer(self.preferred)
    }

    /// Whether any name server has ever answered.
    pub(crate) fn has_answer(&self) -> bool {
        self.has_answer
    }

    /// Whether every name server failed when it was last asked.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.failing.count_ones() >= u32::from(self.servers)
    }

    /// The topic to ask about now, and whom. If no round is under way, `due` may name a topic for one.
    pub(crate) fn poll(&mut self, due: impl FnOnce() -> Option<u16>) -> Option<(u16, Peer)> {
        if self.round.is_none() {
            self.round = Some(Round {
                topic: due()?,
                tried: 0,
                miss: Miss::NoAnswer,
            });
        }
        let round = self.round.filter(|_| !self.exchange.is_in_flight())?;
        Some((round.topic, Peer::NameServer(self.server())))
    }

    /// The topic's entry has a new meaning, so an answer on its way no longer counts.
    pub(crate) fn forget(&mut self, topic: u16) {
        if self.round.take_if(|round| round.topic == topic).is_some() {
            self.exchange.end();
        }
    }

    /// A route came. Returns its topic.
    pub(crate) fn found(&mut self) -> Option<u16> {
        self.note_answer();
        self.preferred = self.server();
        self.exchange.end();
        self.round.take().map(|round| round.topic)
    }

    /// Whether the name server that is being asked did not fail the last time.
    pub(crate) fn was_working(&self) -> bool {
        self.failing & self.bit() == 0
    }

    /// This name server gave no route. Once all have been asked, returns the topic and the reason.
    pub(crate) fn missed(&mut self, miss: Miss) -> Option<(u16, Miss)> {
        match miss {
            Miss::NoAnswer => self.failing |= self.bit(),
            Miss::Unknown => self.note_answer(),
            Miss::Unreadable(_) => {}
        }
        self.exchange.end();
        let round = self.round.as_mut()?;
        round.tried += 1;
        if matches!(round.miss, Miss::NoAnswer) || matches!(miss, Miss::Unreadable(_)) {
            round.miss = miss;
        }
        let round = self.round.take_if(|round| round.tried >= self.servers)?;
        Some((round.topic, round.miss))
    }

    fn note_answer(&mut self) {
        self.failing &= !self.bit();
        self.has_answer = true;
    }

    fn server(&self) -> u8 {
        let tried = self.round.map_or(0, |round| round.tried);
        ((u16::from(self.preferred) + u16::from(tried)) % u16::from(self.servers)) as u8
    }

    fn bit(&self) -> u32 {
        1 << (self.server() % 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_server_is_asked_before_a_topic_is_missing() {
        let mut lookup = Lookup::new(3);
        for (server, miss) in [(0, Miss::NoAnswer), (1, Miss::Unknown)] {
            assert_eq!(lookup.poll(|| Some(7)), Some((7, Peer::NameServer(server))));
            assert_eq!(lookup.missed(miss), None);
        }
        assert_eq!(lookup.poll(|| None), Some((7, Peer::NameServer(2))));
        assert_eq!(lookup.missed(Miss::NoAnswer), Some((7, Miss::Unknown)));
        assert!(lookup.has_answer() && !lookup.is_cut_off());
        assert_eq!(lookup.poll(|| None), None);
    }

    #[test]
    fn the_one_that_answered_is_asked_first_until_all_fail() {
        let mut lookup = Lookup::new(2);
        lookup.poll(|| Some(0));
        lookup.missed(Miss::NoAnswer);
        assert_eq!(lookup.found(), Some(0));
        assert_eq!(lookup.poll(|| Some(1)), Some((1, Peer::NameServer(1))));
        assert!(lookup.was_working());
        lookup.missed(Miss::NoAnswer);
        assert!(!lookup.was_working() && lookup.is_cut_off());
    }
}
