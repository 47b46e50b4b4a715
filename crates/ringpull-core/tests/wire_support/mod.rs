//! Shared by the codec's suites, each of which uses a part.
#![allow(dead_code, unreachable_pub)]

pub(crate) mod invariants;

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

pub(crate) type Buffer = ringpull_core::storage::FixedList<u8, 8192>;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        cases: 512,
        ..ProptestConfig::default()
    }
}

/// Text rich in what JSON must escape and UTF-8 must split.
pub(crate) fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..12).prop_map(String::from_iter)
}

/// `valid` with a few bytes overwritten, inserted or removed, or cut short; or plain noise.
pub(crate) fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![
        any::<u8>(),
        prop::sample::select(&b"\0\x01\x02\x7f\xff{}[]:,\"\\u-0"[..])
    ];
    let edited = (valid, vec((0..8, any::<Index>(), byte), 1..4)).prop_map(|(mut bytes, edits)| {
        for (kind, at, byte) in edits {
            let at = at.index(bytes.len() + 1);
            match kind {
                0 => bytes.truncate(at),
                _ if kind == 1 || at == bytes.len() => bytes.insert(at, byte),
                2 => drop(bytes.remove(at)),
                _ => bytes[at] = byte,
            }
        }
        bytes
    });
    prop_oneof![9 => edited, 1 => vec(any::<u8>(), 0..200)]
}
