//! Bodies that are expanded into the user's buffer.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use ringpull_core::bare::Outcome;
use ringpull_core::unstable::wire::sys_flag::{COMPRESSED, LZ4, ZLIB, ZSTD};
use ringpull_mock::Message;
use ringpull_tests::numbered_body;

use crate::rig::{RETRY_TOPIC, Rig, config, numbered, rigs};

const ROOM: usize = 5000;

fn zlib(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

/// Each of `pieces` is a block.
fn lz4(pieces: &[&[u8]], info: FrameInfo) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info.block_size(BlockSize::Max4MB), Vec::new());
    for piece in pieces {
        encoder.write_all(piece).unwrap();
        encoder.flush().unwrap();
    }
    encoder.finish().unwrap()
}

fn stored(codec: i32, bytes: &[u8]) -> Message {
    Message::new(bytes).with_sys_flag(COMPRESSED | codec)
}

fn join(rig: &mut Rig) {
    let buffer = vec![0; ROOM].leak();
    rig.join(config("a"), "*").consumer.expand_into(buffer);
}

#[test]
fn bodies_up_to_the_buffer_s_size_are_expanded_and_retried_as_they_were_stored() {
    let body = |number| numbered_body(number, ROOM);
    let plain = FrameInfo::new;
    let with_all = plain()
        .block_mode(BlockMode::Linked)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(ROOM as u64));
    let batch = Message::inner_batch(&[numbered(6), numbered(7)]);
    let messages = [
        // 4.9 names no codec.
        stored(0, &zlib(&body(0))),
        stored(ZLIB, &zlib(&body(1))),
        stored(LZ4, &lz4(&[&body(2)], plain())),
        stored(LZ4, &lz4(&[&body(3)[..2000], &body(3)[2000..]], with_all)),
        // The first frame's block is too short to shrink, and is stored as it is.
        stored(
            LZ4,
            &[
                lz4(&[&body(4)[..9]], plain()),
                lz4(&[&body(4)[9..]], plain()),
            ]
            .concat(),
        ),
        numbered(5),
        batch
            .clone()
            .with_body(zlib(batch.body()))
            .with_sys_flag(COMPRESSED),
    ];
    for mut rig in rigs() {
        rig.store(messages.clone());
        join(&mut rig);
        rig.devices[0].log.decide = Box::new(|_, times| {
            if times == 0 {
                Outcome::Retry
            } else {
                Outcome::Ack
            }
        });
        rig.drain();
        rig.assert_exactly_once(0..8);
        rig.assert_no_fault();
        assert_eq!(rig.cluster.model.messages(RETRY_TOPIC).len(), 8);
    }
}

#[test]
fn a_body_that_cannot_be_expanded_is_dead_lettered_with_the_reason() {
    let (long, short) = (numbered_body(0, ROOM + 1), numbered_body(0, 100));
    let mut rig = Rig::new(0);
    let mut cut = 0;
    for (codec, compress) in [
        (ZLIB, zlib as fn(&[u8]) -> Vec<u8>),
        (LZ4, |body| lz4(&[body], FrameInfo::new())),
    ] {
        let whole = compress(&short);
        rig.store([stored(codec, &compress(&long))]);
        rig.store((1..whole.len()).map(|len| stored(codec, &whole[..len])));
        cut += whole.len() - 1;
    }
    rig.store([
        stored(ZSTD, &zstd::encode_all(&short[..], 0).unwrap()),
        numbered(1),
    ]);
    join(&mut rig);
    rig.drain();
    rig.assert_exactly_once([1]);
    let counts = ["ExpandsTooFar", "BadCompression", "Compressed"].map(|it| rig.events(it).len());
    assert_eq!(counts, [2, cut, 1]);
    assert_eq!(rig.cluster.model.messages("%DLQ%devices").len(), cut + 3);
}
