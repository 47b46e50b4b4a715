//! How the parts of the group machine send requests.

use super::effects::Effects;
use super::heartbeat::Brokers;
use crate::assignment::Identity;
use crate::call::{Addressee, Call, Destination, Millis, Peer};
use crate::settings::Settings;
use crate::tables::Storage;
use crate::wire::Request;

/// All that a part needs to send a request.
pub(super) struct Caller<'a, T, E: ?Sized> {
    pub(super) now: Millis,
    pub(super) settings: &'a Settings,
    pub(super) identity: &'a Identity<T>,
    pub(super) is_behind_proxy: bool,
    /// The number of the group's last request.
    pub(super) sequence: &'a mut u16,
    pub(super) effects: &'a mut E,
}

impl<T, E: Effects + ?Sized> Caller<'_, T, E> {
    /// Sends a request to a name server, or to a replica that is among `brokers`.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn call<S: Storage>(
        &mut self,
        peer: Peer,
        brokers: &Brokers<S>,
        request: &Request<'_>,
    ) -> Call<Peer> {
        self.call_at(
            peer,
            &brokers.destination(peer).unwrap_or_default(),
            request,
        )
    }

    /// `to` as for [`Effects::send`].
    pub(super) fn call_at(
        &mut self,
        peer: Peer,
        to: &Destination<'_>,
        request: &Request<'_>,
    ) -> Call<Peer> {
        *self.sequence = self.sequence.wrapping_add(1);
        let opaque = Addressee::Group.opaque(*self.sequence);
        let timeout = match peer {
            // Short, so that a dead name server leaves time for the next.
            Peer::NameServer(_) => self.settings.request_timeout_ms / 3,
            _ => self.settings.request_timeout_ms,
        };
        let sent = self.effects.send(peer, to, Some(opaque), request);
        Call::new(opaque, peer, self.now, timeout, sent)
    }

    /// Sends an unlock, which needs no answer: a lock that stays costs others a bounded wait, and
    /// nothing else.
    pub(super) fn unlock<S: Storage>(
        &mut self,
        peer: Peer,
        brokers: &Brokers<S>,
        request: &Request<'_>,
    ) {
        if let Some(to) = &brokers.destination(peer) {
            let _ = self.effects.send(peer, to, None, request);
        }
    }
}
