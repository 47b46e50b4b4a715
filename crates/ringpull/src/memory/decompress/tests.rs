use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use proptest::prelude::*;

use super::*;

const CODECS: [Compression; 3] = [Compression::Zlib, Compression::Lz4, Compression::Zstd];

fn lz4_frame(info: FrameInfo, body: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

fn compress(codec: Compression, body: &[u8]) -> Vec<u8> {
    match codec {
        Compression::Zlib => {
            let mut encoder =
                flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(body).unwrap();
            encoder.finish().unwrap()
        }
        Compression::Lz4 => lz4_frame(FrameInfo::new().block_size(BlockSize::Max4MB), body),
        _ => zstd::stream::encode_all(body, 3).unwrap(),
    }
}

/// Noise of `period` bytes, repeated.
fn body(len: usize, period: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..period).map(|_| rng.u8(..)).collect();
    noise.into_iter().cycle().take(len).collect()
}

#[test]
fn bodies_are_appended_up_to_exactly_the_limit() {
    let mut decompressor = Decompressor::default();
    for codec in CODECS {
        for (len, period) in [(1, 1), (8192, 7), (70_000, 70_000), (4 << 20, 999)] {
            let body = body(len, period);
            let packed = compress(codec, &body);
            let mut out = b"kept".to_vec();
            let limit = len - 1;
            let refused = decompressor.decompress(codec, &packed, &mut out, limit);
            assert_eq!(refused, Err(DecompressError::TooLarge { limit }));
            assert!(out == b"kept" && out.capacity() <= 4 + len);
            decompressor
                .decompress(codec, &packed, &mut out, len)
                .unwrap();
            assert!(out[..4] == *b"kept" && out[4..] == body, "{codec:?} {len}");
        }
    }
}

#[test]
fn every_truncation_is_an_error() {
    let mut decompressor = Decompressor::default();
    for codec in CODECS {
        let packed = compress(codec, &body(3000, 100));
        for len in 0..packed.len() {
            let mut out = Vec::new();
            let result = decompressor.decompress(codec, &packed[..len], &mut out, usize::MAX);
            let cause = result.unwrap_err().to_string();
            assert!(cause.contains("cut short"), "{codec:?} {len}: {cause}");
            assert!(out.is_empty());
        }
    }
}

#[test]
fn what_follows_a_zlib_stream_is_ignored() {
    let (body, mut out) = (body(3000, 100), Vec::new());
    let packed = [compress(Compression::Zlib, &body), vec![7; 20]].concat();
    let result = Decompressor::default().decompress(Compression::Zlib, &packed, &mut out, 3000);
    assert!(result.is_ok() && out == body);
}

#[test]
fn lz4_options_are_honoured() {
    let body = body(300_000, 5000);
    let info = FrameInfo::new()
        .block_size(BlockSize::Max64KB)
        .block_mode(BlockMode::Linked)
        .content_size(Some(body.len() as u64))
        .block_checksums(true)
        .content_checksum(true);
    let mut packed = lz4_frame(info, &body).repeat(2);
    let decompress = |packed: &[u8]| {
        let mut out = Vec::new();
        let result =
            Decompressor::default().decompress(Compression::Lz4, packed, &mut out, 1 << 20);
        result.map(|()| out)
    };
    assert!(decompress(&packed).unwrap() == body.repeat(2));
    packed[100] ^= 1;
    assert_eq!(
        decompress(&packed),
        Err(DecompressError::corrupt("bad LZ4 checksum"))
    );
}

#[test]
fn a_zstd_window_of_any_size_costs_no_memory() {
    let body = body(300_000, 5000);
    let mut packed = compress(Compression::Zstd, &body);
    let mut decompressor = Decompressor::default();
    // Levels 20 to 22 declare 2^25 to 2^27 bytes, in the byte after the magic number and the flags.
    for window_log in [25, 26, 27, 31] {
        packed[5] = (window_log - 10) << 3;
        let mut out = Vec::new();
        let result = decompressor.decompress(Compression::Zstd, &packed, &mut out, body.len());
        assert!(result.is_ok() && out == body, "{window_log}: {result:?}");
        assert!(out.capacity() <= body.len() + 1);
        assert!(decompressor.zstd.as_ref().unwrap().sizeof() < 200 << 10);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damage_stays_bounded_and_spoils_no_later_body(
        codec in prop::sample::select(&CODECS[..]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let body = body(5000, 60);
        let packed = compress(codec, &body);
        let mut damaged = packed.clone();
        for (at, byte) in damage {
            *at.get_mut(&mut damaged) = byte;
        }
        let (mut decompressor, mut out) = (Decompressor::default(), Vec::new());
        let result = decompressor.decompress(codec, &damaged, &mut out, 6000);
        prop_assert!(out.capacity() <= 6001 && (result.is_ok() || out.is_empty()));
        out.clear();
        decompressor.decompress(codec, &packed, &mut out, 6000).unwrap();
        prop_assert_eq!(out, body);
    }
}
