//! Fixed byte buffers, and the table that holds one for each link.

use core::ops::{Deref, DerefMut};

use crate::storage::{Full, List};

/// One item for each link: the name server's, and then the brokers'.
pub(super) trait PerLink<T: ?Sized> {
    fn get(&mut self, link: usize) -> Option<&mut T>;
}

/// The part of a body that is in the receive buffer.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub(super) bytes: &'a [u8],
    /// What is left of the body, these bytes included.
    pub(super) remaining: usize,
    /// The most that can ever be in view at once.
    pub(super) capacity: usize,
}

impl Window<'_> {
    pub(super) fn is_last(&self) -> bool {
        self.bytes.len() == self.remaining
    }
}

/// Moves all but the first `count` bytes to the front, and returns how many those are.
pub(super) fn drop_front(bytes: &mut [u8], count: usize) -> usize {
    let count = count.min(bytes.len());
    if count > 0 {
        bytes.copy_within(count.., 0);
    }
    bytes.len() - count
}

/// A send buffer of any size as one type, so that the encoders are compiled once.
#[derive(Default)]
pub(super) struct SendBuffer<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl<'a> SendBuffer<'a> {
    /// The first `len` of `bytes` are in use.
    pub(super) fn new(bytes: &'a mut [u8], len: usize) -> Self {
        Self { bytes, len }
    }
}

impl Deref for SendBuffer<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

impl DerefMut for SendBuffer<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes.get_mut(..self.len).unwrap_or_default()
    }
}

impl List<u8> for SendBuffer<'_> {
    fn limit(&self) -> usize {
        self.bytes.len()
    }

    fn try_insert(&mut self, index: usize, item: u8) -> Result<(), Full> {
        self.try_extend(&[item])?;
        self[index..].rotate_right(1);
        Ok(())
    }

    fn try_extend(&mut self, items: &[u8]) -> Result<(), Full> {
        let end = self.len + items.len();
        let room = self.bytes.get_mut(self.len..end).ok_or(Full)?;
        room.copy_from_slice(items);
        self.len = end;
        Ok(())
    }

    fn remove(&mut self, index: usize) -> u8 {
        let item = self[index];
        self.len = index + drop_front(&mut self[index..], 1);
        item
    }

    fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}
