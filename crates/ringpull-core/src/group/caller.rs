//! How the parts of the group machine send requests.

use super::effects::Effects;
use crate::assignment::Identity;
use crate::call::{Addressee, Call, Millis, Peer};
use crate::settings::Settings;
use crate::wire::Request;

/// All that a part needs to send a request.
pub(super) struct Caller<'a, T, E: ?Sized> {
    pub(super) now: Millis,
    pub(super) settings: &'a Settings,
    pub(super) identity: &'a Identity<T>,
    /// The number of the group's last request.
    pub(super) sequence: &'a mut u16,
    pub(super) effects: &'a mut E,
}

impl<T, E: Effects + ?Sized> Caller<'_, T, E> {
    /// `address` as for [`Effects::send`].
    pub(super) fn call(
        &mut self,
        peer: Peer,
        address: Option<&str>,
        request: &Request<'_>,
    ) -> Call<Peer> {
        *self.sequence = self.sequence.wrapping_add(1);
        let opaque = Addressee::Group.opaque(*self.sequence);
        let timeout = match peer {
            // Short, so that a dead name server leaves time for the next.
            Peer::NameServer(_) => self.settings.request_timeout_ms / 3,
            _ => self.settings.request_timeout_ms,
        };
        let sent = self
            .effects
            .send(peer, address.unwrap_or(""), Some(opaque), request);
        Call::new(opaque, peer, self.now, timeout, sent)
    }

    /// Sends an unlock, which needs no answer: a lock that stays costs others a bounded wait, and
    /// nothing else.
    pub(super) fn unlock(&mut self, peer: Peer, address: Option<&str>, request: &Request<'_>) {
        if let Some(address) = address {
            let _ = self.effects.send(peer, address, None, request);
        }
    }
}
