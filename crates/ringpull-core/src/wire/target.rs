//! Where firmware, which is short of flash, gets other code than a host.

/// Without an operating system the only driver is `bare`. A condition on this constant lets the
/// compiler drop what that driver never uses.
pub(crate) const HAS_OS: bool = !cfg!(target_os = "none");

// Each of `memchr`'s searches takes about 200 bytes of flash, and gains little on a small processor.

/// The position of the first `byte`.
#[inline]
pub(super) fn find(byte: u8, bytes: &[u8]) -> Option<usize> {
    match HAS_OS {
        true => memchr::memchr(byte, bytes),
        false => find_either(byte, byte, bytes),
    }
}

/// The position of the first byte that is `one` or `other`.
#[inline]
pub(super) fn find_either(one: u8, other: u8, bytes: &[u8]) -> Option<usize> {
    match HAS_OS {
        true => memchr::memchr2(one, other, bytes),
        false => bytes.iter().position(|&it| it == one || it == other),
    }
}

/// The position of the last `byte`.
#[inline]
pub(super) fn find_last(byte: u8, bytes: &[u8]) -> Option<usize> {
    match HAS_OS {
        true => memchr::memrchr(byte, bytes),
        false => bytes.iter().rposition(|&it| it == byte),
    }
}
