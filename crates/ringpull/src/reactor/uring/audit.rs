//! In tests, shows a sanitizer what the kernel does: it cannot see the kernel's reads and writes.

use std::collections::HashMap;

use io_uring::{cqueue, opcode, squeue};

/// Where an entry has its flags and its address, by the kernel's ABI.
const FLAGS_AT: usize = 1;
const ADDRESS_AT: usize = 16;

/// The memory of each operation that has not reported its end.
#[derive(Default)]
pub(super) struct Audit(HashMap<u64, *const u8>);

impl Audit {
    pub(super) fn note_push(&mut self, entry: &squeue::Entry) {
        let bytes = std::ptr::from_ref(entry).cast::<u8>();
        // SAFETY: an entry is the kernel's 64 bytes, all of them written.
        let (flags, address) = unsafe {
            let address = bytes.add(ADDRESS_AT).cast::<usize>().read();
            (bytes.add(FLAGS_AT).read(), address)
        };
        let is_silent = flags & squeue::Flags::SKIP_SUCCESS.bits() != 0;
        if !is_silent && entry.get_opcode() != u32::from(opcode::AsyncCancel::CODE) {
            let memory = std::ptr::with_exposed_provenance(address);
            let former = self.0.insert(entry.get_user_data(), memory);
            assert!(former.is_none(), "two operations have one name");
        }
    }

    pub(super) fn note_completion(&mut self, completion: &cqueue::Entry) {
        if !cqueue::more(completion.flags())
            && let Some(memory) = self.0.remove(&completion.user_data())
            && !memory.is_null()
        {
            // SAFETY: the memory outlives its operation. That is what is being tested.
            unsafe { memory.read_volatile() };
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let left: Vec<_> = self.0.keys().collect();
        assert!(
            left.is_empty() || std::thread::panicking(),
            "the ring was closed before operations {left:?} ended"
        );
    }
}
