//! Our membership on one replica of a broker: heartbeats, and leaving.
//!
//! ```text
//! Out ─ a heartbeat is answered → Joined ─ a failure, a lost connection, or we unregister → Out
//! ```
//!
//! A proxy keeps one list for all brokers, with an entry for each connection that beats. So behind one a
//! single replica, the *speaker*, has heartbeats, and the others follow its standing.

use crate::call::{Exchange, Millis, Peer, Wake};
use crate::cluster;
use crate::tables::Storage;

/// A broker waits 120 s for one. This often, they also show a connection that has gone silent.
const HEARTBEAT_MS: Millis = 10_000;

/// The group as a broker last listed it, sorted.
pub(super) type MemberList<S> = <S as Storage>::Members<<S as Storage>::Name>;
pub(super) type Broker<S> = cluster::Broker<S, MemberList<S>, Heartbeat>;
pub(super) type Brokers<S> = cluster::Brokers<S, MemberList<S>, Heartbeat>;

/// The master, or else a slave, that has acknowledged our heartbeat.
pub(super) fn joined_replica<S: Storage>(broker: &Broker<S>) -> Option<u8> {
    let mut replicas = broker.replicas();
    replicas.find_map(|(id, heartbeat)| heartbeat.is_joined().then_some(id))
}

/// Whether the last heartbeat to every replica failed.
pub(super) fn is_unreachable<S: Storage>(broker: &Broker<S>) -> bool {
    let mut replicas = broker.replicas();
    replicas.all(|(_, heartbeat)| heartbeat.exchange.is_failing())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Membership {
    #[default]
    Out,
    Joined,
}

/// What an answer changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Joined,
    /// The first of a run of failures.
    BeganFailing,
}

/// How a replica stands: our membership, and whether its heartbeats fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Standing(Membership, bool);

#[derive(Default)]
pub(super) struct Heartbeat {
    pub(super) exchange: Exchange<Peer>,
    membership: Membership,
    /// Something changed after the last one was sent.
    is_outdated: bool,
}

impl Heartbeat {
    pub(super) fn is_joined(&self) -> bool {
        self.membership == Membership::Joined
    }

    /// The next one goes at once, unless the replica is failing.
    pub(super) fn hasten(&mut self) {
        self.is_outdated = true;
    }

    pub(super) fn standing(&self) -> Standing {
        Standing(self.membership, self.exchange.is_failing())
    }

    /// Takes on the speaker's standing, and returns whether that is news. Should this replica become the
    /// speaker, it beats at once.
    pub(super) fn follow(&mut self, speaker: Standing) -> bool {
        let is_news = self.standing() != speaker;
        self.membership = speaker.0;
        self.exchange.follow(speaker.1);
        is_news
    }

    /// A broker lists a member for as long as the connection of its heartbeats lasts.
    pub(super) fn disconnected(&mut self) {
        self.is_outdated |= self.is_joined();
        self.membership = Membership::Out;
    }

    /// Whether to send one now, or the request to unregister if `is_leaving`.
    pub(super) fn poll(&mut self, is_leaving: bool, wake: &mut Wake) -> bool {
        let is_due = match is_leaving {
            _ if self.exchange.is_in_flight() => false,
            true => self.is_joined(),
            false => {
                (self.is_outdated && !self.exchange.is_failing()) || self.exchange.is_ready(wake)
            }
        };
        self.is_outdated &= !is_due;
        is_due
    }

    pub(super) fn answered(
        &mut self,
        is_success: bool,
        is_leaving: bool,
        now: Millis,
    ) -> Option<Change> {
        self.exchange.end();
        let was_joined = self.is_joined();
        self.membership = Membership::Out;
        // Were this a heartbeat that crossed our leaving, closing the connection has the same effect.
        if is_leaving {
            return None;
        } else if !is_success {
            return self.exchange.fail(now).then_some(Change::BeganFailing);
        }
        self.membership = Membership::Joined;
        self.exchange.succeed(now + HEARTBEAT_MS);
        (!was_joined).then_some(Change::Joined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_due(heartbeat: &mut Heartbeat, now: Millis) -> bool {
        heartbeat.poll(false, &mut Wake::new(now))
    }

    #[test]
    fn it_beats_every_10_s_and_at_once_after_a_lost_connection() {
        let mut heartbeat = Heartbeat::default();
        assert!(is_due(&mut heartbeat, 0));
        assert_eq!(heartbeat.answered(true, false, 0), Some(Change::Joined));
        assert!(!is_due(&mut heartbeat, 9999) && is_due(&mut heartbeat, 10_000));
        assert_eq!(heartbeat.answered(true, false, 10_000), None);
        heartbeat.disconnected();
        assert!(!heartbeat.is_joined() && is_due(&mut heartbeat, 10_001));
    }

    #[test]
    fn a_failing_replica_is_not_hastened_and_needs_no_leave() {
        let mut heartbeat = Heartbeat::default();
        assert_eq!(
            heartbeat.answered(false, false, 0),
            Some(Change::BeganFailing)
        );
        assert_eq!(heartbeat.answered(false, false, 0), None);
        heartbeat.hasten();
        assert!(!is_due(&mut heartbeat, 1) && !heartbeat.poll(true, &mut Wake::new(5000)));

        heartbeat.answered(true, false, 5000);
        assert!(heartbeat.poll(true, &mut Wake::new(5001)));
        assert_eq!(heartbeat.answered(true, true, 5002), None);
        assert!(!heartbeat.is_joined());
    }
}
