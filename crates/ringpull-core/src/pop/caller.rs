//! How the parts of the POP machine send requests.

use super::effects::{Context, Effects, Event, Lane, Operation};
use crate::call::{Addressee, Call, Millis, Unsent};
use crate::wire::Request;
use crate::wire::code::response;
use crate::wire::pop::{PopReply, PopRequest};

/// Numbers a machine's requests. Those of pops are even: see [`Addressee::wants_records`].
#[derive(Clone, Copy)]
pub(super) struct Opaques {
    slot: u16,
    /// The last even number and the last odd one. A flood of one kind cannot catch up with a request
    /// of the other that is held.
    last: [u16; 2],
}

impl Opaques {
    pub(super) fn new(slot: u16) -> Self {
        Self { slot, last: [0, 1] }
    }

    fn next(&mut self, is_pop: bool) -> i32 {
        let last = &mut self.last[usize::from(!is_pop)];
        *last = last.wrapping_add(2);
        Addressee::Queue(self.slot).opaque(*last)
    }
}

/// All that a part needs to send a request.
pub(super) struct Caller<'a, E> {
    pub(super) context: &'a Context<'a>,
    pub(super) opaques: &'a mut Opaques,
    pub(super) effects: &'a mut E,
}

impl<E: Effects> Caller<'_, E> {
    pub(super) fn call(&mut self, request: &Request<'_>) -> Call<Lane> {
        let (is_pop, grace) = match *request {
            // What a pop took stays hidden if we give up on its reply, so that gets longer.
            Request::Pop(&PopRequest::Pop { hold_ms, .. }) => {
                let patience = 2 * self.context.settings.request_timeout_ms;
                (true, Millis::from(hold_ms) + patience)
            }
            Request::Pop(&PopRequest::Watch { hold_ms, .. }) => (false, hold_ms.into()),
            _ => (false, 0),
        };
        let opaque = self.opaques.next(is_pop);
        let sent = self.effects.send(opaque, request);
        self.sent(opaque, Lane::of(request), grace, sent)
    }

    pub(super) fn next_opaque(&mut self) -> i32 {
        self.opaques.next(false)
    }

    /// A call that may take `grace` longer than others.
    pub(super) fn sent(
        &self,
        opaque: i32,
        lane: Lane,
        grace: Millis,
        sent: Result<(), Unsent>,
    ) -> Call<Lane> {
        let timeout = self.context.settings.request_timeout_ms + grace;
        Call::new(opaque, lane, self.context.now, timeout, sent)
    }

    pub(super) fn report_failure(&mut self, operation: Operation, reply: Option<&PopReply>) {
        let code = code_of(reply);
        self.effects.report(Event::Failed { operation, code });
    }
}

/// `None` if no answer came.
pub(super) fn code_of(reply: Option<&PopReply>) -> Option<i32> {
    reply.map(|reply| reply.plain.code)
}

/// Whether the broker has answered, and would say the same again.
pub(super) fn is_refusal(reply: Option<&PopReply>) -> bool {
    use response::{BUSY, GO_AWAY, SUCCESS};
    code_of(reply).is_some_and(|code| !matches!(code, SUCCESS | BUSY | GO_AWAY))
}
