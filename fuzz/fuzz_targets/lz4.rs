#![no_main]

use std::io::Read;

use ringpull_core::unstable::wire::Compression;

#[path = "../../crates/ringpull/src/memory"]
mod client {
    pub(crate) mod decompress;
}

const LIMIT: usize = 20_000;
/// Independent blocks and linked ones, with the checksums that would take long to guess.
const HEADERS: [&[u8]; 3] = [
    b"",
    b"\x04\x22\x4d\x18\x60\x40\x82",
    b"\x04\x22\x4d\x18\x40\x40\xc0",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for header in HEADERS {
        let (frame, mut ours) = ([header, bytes].concat(), Vec::new());
        let mut expander = client::decompress::Decompressor::default();
        let result = expander.decompress(Compression::Lz4, &frame, &mut ours, LIMIT);
        assert!(ours.capacity() <= LIMIT + 1 && (result.is_ok() || ours.is_empty()));
        // The crate's own reader may stop after the first frame.
        let mut theirs = Vec::new();
        let mut reader = lz4_flex::frame::FrameDecoder::new(&frame[..]);
        if result.is_ok() && reader.read_to_end(&mut theirs).is_ok() {
            assert!(ours.starts_with(&theirs));
        }
    }
});
