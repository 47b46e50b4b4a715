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

/// CRC-32, bit by bit. The crates for it put a table of 1 to 16 KiB in flash, or code for any polynomial.
#[cfg(any(test, target_os = "none"))]
pub(super) fn plain_crc(bytes: &[u8]) -> u32 {
    const POLYNOMIAL: u32 = 0xEDB8_8320;
    let shift = |crc: u32, _| (crc >> 1) ^ (POLYNOMIAL * (crc & 1));
    !bytes
        .iter()
        .fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// Room for an integer in decimal.
#[cfg(not(target_os = "none"))]
pub(crate) type Digits = itoa::Buffer;
#[cfg(target_os = "none")]
pub(crate) type Digits = PlainDigits;

/// `number` in decimal, for a caller that needs no `str`. Firmware would have to check one.
#[inline(always)]
pub(crate) fn decimal(room: &mut Digits, number: i64) -> &[u8] {
    #[cfg(not(target_os = "none"))]
    return room.format(number).as_bytes();
    #[cfg(target_os = "none")]
    return room.bytes(number);
}

/// `itoa` takes 400 bytes of flash, to write two digits at a time.
#[cfg(any(test, target_os = "none"))]
pub(crate) struct PlainDigits([u8; 20]);

#[cfg(any(test, target_os = "none"))]
impl PlainDigits {
    pub(crate) fn new() -> Self {
        Self([0; 20])
    }

    pub(crate) fn format(&mut self, number: i64) -> &str {
        str::from_utf8(self.bytes(number)).unwrap_or_default()
    }

    #[inline(never)]
    fn bytes(&mut self, number: i64) -> &[u8] {
        let (mut rest, mut start) = (number.unsigned_abs(), self.0.len());
        for place in self.0.iter_mut().rev() {
            if rest == 0 && start < 20 {
                *place = b'-';
                start -= usize::from(number < 0);
                break;
            }
            (*place, rest, start) = (b'0' + (rest % 10) as u8, rest / 10, start - 1);
        }
        self.0.get(start..).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn firmware_computes_the_same_checksum_as_a_host() {
        let bytes: [u8; 256] = core::array::from_fn(|at| (at * 151) as u8);
        for len in [0, 1, 7, 256] {
            assert_eq!(
                super::plain_crc(&bytes[..len]),
                crc32fast::hash(&bytes[..len])
            );
        }
    }

    #[test]
    fn firmware_writes_the_same_digits_as_a_host() {
        for number in [0, 9, 10, -1, -10, 1_234_567_890_123, i64::MAX, i64::MIN] {
            let wanted = std::format!("{number}");
            assert_eq!(super::PlainDigits::new().format(number), wanted);
        }
    }
}
