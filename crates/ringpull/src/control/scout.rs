//! Finds out whether a broker whose connection for heartbeats has gone silent is still at work.
//!
//! A broker that is only paused may read a heartbeat after it has seen the connection close. It then
//! lists the member for 120 s more, and nothing can remove that entry. So the connection stays for as
//! long as the broker answers nobody. A second one, which carries no heartbeat, shows when it does.

use std::io;

use ringpull_core::unstable::wire::Request;
use ringpull_core::unstable::{Millis, NEVER};

use crate::reactor::{Net, SocketId};
use crate::transport::connection::{Dialer, Link};

/// How long a broker that is at work again has to answer on the first connection too.
const GRACE_MS: Millis = 2000;

#[derive(Clone, Copy)]
enum State {
    /// It connects anew at this time, since the kernel's own attempts become ever rarer.
    Asking { again_at: Millis },
    /// The broker has answered or refused, so the first connection is given up at this time.
    Heard { verdict_at: Millis },
}

pub(super) struct Scout {
    link: Link,
    state: State,
    /// When the request was sent that the first connection has not answered.
    silent_since: Millis,
}

impl Scout {
    pub(super) fn new(address: &str, silent_since: Millis) -> Self {
        Self {
            link: Link::new(address),
            state: State::Asking { again_at: 0 },
            silent_since,
        }
    }

    pub(super) fn has_socket(&self, socket: SocketId) -> bool {
        self.link.socket() == Some(socket)
    }

    /// Bytes have come, of whatever kind.
    pub(super) fn note_bytes(&mut self, now: Millis) {
        if let State::Asking { .. } = self.state {
            self.state = State::Heard {
                verdict_at: now + GRACE_MS,
            };
        }
    }

    /// Its connection has failed. No paused broker refuses one, so there is nothing to wait for.
    pub(super) fn fail(&mut self, net: &mut dyn Net, now: Millis) {
        self.close(net, now);
        self.state = State::Heard { verdict_at: now };
    }

    pub(super) fn close(&mut self, net: &mut dyn Net, now: Millis) {
        if self.link.socket().is_some() {
            (self.link).close(net, &io::Error::other("it was only a test"), now);
        }
    }

    /// Returns when to be called again, or `None` once `first` has answered or is given up.
    pub(super) fn poll(
        &mut self,
        first: &mut Link,
        (net, dialer): (&mut dyn Net, &Dialer),
        (question, patience): (&Request<'_>, Millis),
        now: Millis,
    ) -> Option<Millis> {
        let next = match self.state {
            _ if !first.seems_dead(self.silent_since) => NEVER,
            State::Heard { verdict_at } if now < verdict_at => return Some(verdict_at),
            State::Heard { .. } => {
                first.suspect(self.silent_since);
                NEVER
            }
            State::Asking { again_at } if now < again_at => again_at,
            State::Asking { .. } => {
                self.close(net, now);
                self.link = Link::new(first.address());
                let _ = self.link.send(dialer, Some(0), question);
                let again_at = now + patience;
                self.state = State::Asking { again_at };
                again_at
            }
        };
        if next == NEVER {
            self.close(net, now);
            return None;
        }
        let flushed = self.link.flush(net, dialer, now);
        Some(next.min(flushed.unwrap_or_else(|_| {
            self.fail(net, now);
            now
        })))
    }
}
