//! Asking the CPU for memory ahead of its use.

const CACHE_LINE_BYTES: usize = 64;

/// With hundreds of queues, each one's state has left the cache by the time of its next reply.
#[inline]
pub(crate) fn prefetch<T>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).cast(), size_of::<T>());
}

/// Asks for the memory that the next `count` elements of a list will take.
#[inline]
pub(crate) fn prefetch_behind<T>(list: &[T], count: usize) {
    prefetch_bytes(list.as_ptr_range().end.cast(), count * size_of::<T>());
}

#[inline]
fn prefetch_bytes(start: *const i8, len: usize) {
    for offset in (0..len + CACHE_LINE_BYTES - 1).step_by(CACHE_LINE_BYTES) {
        prefetch_line(start.wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 CPU has the instruction, which is a hint and never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}
