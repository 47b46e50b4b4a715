//! The messages that a producer holds until their sends end.

use super::buffer::SendBuffer;
use crate::send::{MessageId, NewMessage, Payload, SendFault};

/// The place of one message: its body, and then its properties.
pub(super) struct Letter<B: ?Sized = [u8]> {
    token: u32,
    born_ms: i64,
    body_len: usize,
    /// Zero while the place is free.
    len: usize,
    bytes: B,
}

impl<const N: usize> Letter<[u8; N]> {
    pub(super) const fn new() -> Self {
        Self {
            token: 0,
            born_ms: 0,
            body_len: 0,
            len: 0,
            bytes: [0; N],
        }
    }
}

impl Letter {
    pub(super) fn is_free(&self) -> bool {
        self.len == 0
    }

    pub(super) fn is(&self, token: u32) -> bool {
        !self.is_free() && self.token == token
    }

    /// Takes a copy of `message`, under the count in its id.
    pub(super) fn fill(
        &mut self,
        message: &NewMessage<'_>,
        id: MessageId,
        born_ms: i64,
    ) -> Result<(), SendFault> {
        let mut out = SendBuffer::new(&mut self.bytes, 0);
        self.body_len = message.encode(id, &mut out)?;
        (self.token, self.born_ms, self.len) = (id.1, born_ms, out.len());
        Ok(())
    }

    pub(super) fn payload(&self) -> Option<Payload<'_>> {
        let (body, properties) = self
            .bytes
            .get(..self.len)?
            .split_at_checked(self.body_len)?;
        Some(Payload {
            body,
            properties: str::from_utf8(properties).ok()?,
            born_ms: self.born_ms,
            sys_flag: 0,
        })
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }
}

/// Places for messages, of any size and number.
pub(super) trait Outbox {
    fn find(&mut self, is_it: &dyn Fn(&Letter) -> bool) -> Option<&mut Letter>;
}

impl<const BYTES: usize, const N: usize> Outbox for [Letter<[u8; BYTES]>; N] {
    fn find(&mut self, is_it: &dyn Fn(&Letter) -> bool) -> Option<&mut Letter> {
        let mut letters = self.iter_mut().map(|letter| letter as &mut Letter);
        letters.find(|letter| is_it(letter))
    }
}
