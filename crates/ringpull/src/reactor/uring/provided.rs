//! The buffers that the kernel chooses from when a multishot receive has bytes.

use std::io;

use io_uring::types::BufRingEntry;

use super::ring::Ring;

pub(super) const GROUP: u16 = 0;
/// A power of two. When a burst has used them all up, the rest of it is read directly.
const COUNT: u16 = 8;
const BUFFER_BYTES: usize = 32 * 1024;

/// The kernel wants the list at the start of a page, and no page is larger than this.
#[repr(C, align(65536))]
struct List([BufRingEntry; COUNT as usize]);

/// The kernel writes to a buffer until it reports it, and again once it is given back. So this must
/// outlive every receive that names [`GROUP`].
pub(super) struct Provided {
    /// One list, which the kernel reads. It is reached only through a raw pointer.
    list: Vec<List>,
    /// Only its capacity is used, so a page costs nothing until bytes land in it.
    memory: Vec<u8>,
    tail: u16,
}

impl Provided {
    pub(super) fn register(ring: &Ring) -> io::Result<Self> {
        let mut this = Self {
            list: Vec::with_capacity(1),
            memory: Vec::with_capacity(usize::from(COUNT) * BUFFER_BYTES),
            tail: 0,
        };
        let entries = this.entries();
        // SAFETY: the list has room for `COUNT` entries, which are plain numbers. The kernel reads
        // it only on behalf of a receive, and none outlives `this`.
        unsafe {
            entries.write_bytes(0, COUNT.into());
            (ring.submitter()).register_buf_ring_with_flags(entries as u64, COUNT, GROUP, 0)?;
        }
        (0..COUNT).for_each(|id| this.give_back(id));
        Ok(this)
    }

    /// Lends `read` the bytes of a completion, and then gives their buffer back to the kernel.
    ///
    /// # Safety
    ///
    /// `id` and `len` must be those of a completion, and each completion is passed once.
    pub(super) unsafe fn consume<T>(
        &mut self,
        id: u16,
        len: usize,
        read: impl FnOnce(&[u8]) -> T,
    ) -> T {
        assert!(id < COUNT && len <= BUFFER_BYTES);
        // SAFETY: the kernel has written these bytes, and leaves them alone until `give_back`.
        let result = read(unsafe { std::slice::from_raw_parts(self.buffer(id), len) });
        self.give_back(id);
        result
    }

    fn entries(&mut self) -> *mut BufRingEntry {
        self.list.as_mut_ptr().cast()
    }

    fn buffer(&mut self, id: u16) -> *mut u8 {
        (self.memory.as_mut_ptr()).wrapping_add(usize::from(id) * BUFFER_BYTES)
    }

    fn give_back(&mut self, id: u16) {
        let (entries, buffer) = (self.entries(), self.buffer(id));
        // SAFETY: the place is within the list. The kernel has finished with it, since it holds
        // fewer than `COUNT` buffers, and it reads the list only within this thread's own calls.
        unsafe {
            let entry = &mut *entries.add(usize::from(self.tail % COUNT));
            entry.set_addr(buffer as u64);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            BufRingEntry::publish_tail(entries, self.tail);
        }
    }
}
