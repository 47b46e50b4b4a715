//! Replies are laid out as a real broker's, so that tests take the client's fast path.

use ringpull_core::unstable::wire::{FrameReader, MAX_FRAME_BYTES};
use ringpull_mock::model::Output;

use crate::requests::pull;
use crate::rig::Rig;

/// What 5.5.0 answered to a pull, with `opaque` 1, of a queue of three messages.
const CAPTURED: &[u8] = include_bytes!("../../../ringpull-core/tests/wire_support/pull-5.5.0.bin");

fn same_reply_from_the_mock() -> Vec<u8> {
    let mut rig = Rig::new();
    rig.publish(&["a", "b", "c"]);
    let mut request = pull(0);
    request.opaque = 1;
    let request = request.encode(true).unwrap();
    rig.model.receive(rig.client, &request, rig.now_ms);
    match rig.model.poll_output() {
        Some(Output::Send(_, reply)) => reply,
        other => panic!("no reply: {other:?}"),
    }
}

/// The header's text, with the fields sorted: the broker takes them from a hash map.
fn header_of(frame: &[u8]) -> String {
    let len = u32::from_be_bytes(frame[4..8].try_into().unwrap()) as usize;
    let header = str::from_utf8(&frame[8..][..len]).unwrap();
    let (before, rest) = header.split_once(r#""extFields":{"#).unwrap();
    let (fields, after) = rest.split_once('}').unwrap();
    let mut fields: Vec<_> = fields.split(',').collect();
    fields.sort_unstable();
    format!("{before}{fields:?}{after}")
}

#[test]
fn a_reply_with_records_has_the_header_of_a_real_one() {
    assert_eq!(header_of(&same_reply_from_the_mock()), header_of(CAPTURED));
}

#[test]
fn a_reply_with_records_takes_the_fast_path() {
    let found = |mut frame: &[u8]| {
        let found = FrameReader::new(MAX_FRAME_BYTES).next_found(&mut frame);
        let found = found.expect("the fast path passed it over");
        assert_eq!(found.body_len, frame.len());
        (found.opaque, found.reply)
    };
    assert_eq!(found(&same_reply_from_the_mock()), found(CAPTURED));
}
