//! Stored records, batch entries and properties.

mod wire_support;

use std::net::{Ipv6Addr, SocketAddr};

use proptest::{collection::vec, prelude::*};
use ringpull_core::unstable::wire::*;
use wire_support::{Buffer, damaged, invariants, seeded};

const RECORD: &[u8] = b"\0\0\0\x6b\xda\xa3\x20\xa7\x4b\xf4\x39\x26\0\0\0\x03\0\0\0\x09\
    \0\0\0\0\0\0\0\x05\0\0\0\0\0\0\x01\x00\0\0\0\0\
    \0\0\0\0\0\0\x03\xe8\x0a\0\0\x01\0\0\xc3\x50\
    \0\0\0\0\0\0\x07\xd0\x7f\0\0\x01\0\0\x2a\x9f\
    \0\0\0\x02\0\0\0\0\0\0\0\x04\
    \0\0\0\x09123456789\x01T\0\x06TAGS\x01a";

fn fixture() -> NewRecord<'static> {
    NewRecord {
        topic: "T",
        queue_id: 3,
        flag: 9,
        queue_offset: 5,
        commit_log_offset: 256,
        born_ms: 1000,
        born_host: ([10, 0, 0, 1], 50_000).into(),
        store_ms: 2000,
        store_host: ([127, 0, 0, 1], 10_911).into(),
        reconsume_times: 2,
        prepared_transaction_offset: 4,
        body: b"123456789",
        properties: b"TAGS\x01a",
        ..NewRecord::default()
    }
}

/// Encodes `new` and checks that every field reads back.
fn round_trip(new: NewRecord<'_>) -> Vec<u8> {
    let mut out = Buffer::new();
    new.encode(&mut out).unwrap();
    let record = Record::parse(&out).unwrap();
    assert!(record.crc_is_valid());
    let read = invariants::fields_of(&record);
    assert_eq!(read.sys_flag & !0x30, new.sys_flag & !0x30);
    let read = NewRecord {
        sys_flag: new.sys_flag,
        body_crc: None,
        force_v2: new.force_v2,
        ..read
    };
    assert_eq!(format!("{read:?}"), format!("{new:?}"));
    out.to_vec()
}

#[test]
fn the_fixture_reads_and_writes() {
    assert_eq!(round_trip(fixture()), RECORD);
    let record = Record::parse(RECORD).unwrap();
    assert_eq!(
        record.offset_id().to_string(),
        "7F00000100002A9F0000000000000100"
    );
    assert_eq!(record.properties().get_str(property::TAGS), Some("a"));
    assert_eq!(
        (
            Layout::of(record).body_range(),
            Layout::of(record).properties_range()
        ),
        (88..97, 101..107)
    );
    assert!(size_of::<Layout>() <= 16);
}

#[test]
fn ipv6_hosts_and_long_topics_move_the_later_fields() {
    let (host, topic) = ((Ipv6Addr::LOCALHOST, 10_911).into(), "t".repeat(255));
    let bytes = round_trip(NewRecord {
        topic: &topic,
        born_host: host,
        store_host: host,
        ..fixture()
    });
    assert_eq!(
        (bytes.len(), bytes[7], bytes[39]),
        (RECORD.len() + 24 + 255, 0xAB, 0x30)
    );
    assert_eq!(
        RecordHead::parse(&bytes).unwrap().head_len,
        RecordHead::MAX_BYTES
    );
    let id = Record::parse(&bytes).unwrap().offset_id().to_string();
    assert_eq!(
        id,
        "0000000000000000000000000000000100002A9F0000000000000100"
    );
}

/// Each file is a real broker's reply to a pull for `a || b`, from a queue tagged a, x, b.
#[test]
fn replies_captured_from_real_brokers_are_read() {
    for (bytes, format, version) in [
        (
            &include_bytes!("wire_support/pull-5.5.0.bin")[..],
            Format::Json,
            513,
        ),
        (
            include_bytes!("wire_support/pull-4.9.7.bin"),
            Format::Binary,
            407,
        ),
    ] {
        let (Frame { header, body }, _) = Frame::parse(bytes, bytes.len()).unwrap().unwrap();
        let reply = Reply::from_header(&header);
        assert_eq!(
            (header.format(), reply.server_version, reply.next_offset),
            (format, version, Some(3))
        );
        let read = Records::new(body).map(Result::unwrap).map(|record| {
            assert!(record.crc_is_valid());
            assert_eq!(
                round_trip(NewRecord {
                    body_crc: None,
                    ..invariants::fields_of(&record)
                }),
                record.as_bytes()
            );
            (
                record.queue_offset(),
                record.properties().get_str(property::TAGS),
                record.body(),
            )
        });
        assert_eq!(
            read.collect::<Vec<_>>(),
            [(0, Some("a"), &b"one"[..]), (2, Some("b"), b"three")]
        );
    }
}

fn with_byte(at: usize, byte: u8) -> Vec<u8> {
    let mut bytes = [RECORD, &[0; 8]].concat();
    bytes[at] = byte;
    bytes
}

#[test]
fn bad_records_name_their_cause() {
    for (at, byte, error) in [
        (0, 0x80, Error::RecordLengths),
        (3, 0x6a, Error::RecordLengths),
        (3, 0x6c, Error::RecordLengths),
        (4, 0, Error::RecordMagic(0x00A3_20A7)),
        (20, 0x80, Error::RecordOffset),
        (28, 0x80, Error::RecordOffset),
        (84, 0xff, Error::RecordLengths),
        (97, 9, Error::RecordLengths),
    ] {
        assert_eq!(Record::parse(&with_byte(at, byte)), Err(error), "byte {at}");
    }
    for cut in 0..RECORD.len() {
        assert_eq!(Record::parse(&RECORD[..cut]), Err(Error::RecordTruncated));
    }
}

#[test]
fn a_corrupt_body_is_noticed_and_does_not_hide_the_next_record() {
    let body = [&with_byte(90, b'x')[..RECORD.len()], RECORD].concat();
    let valid: Vec<_> = Records::new(&body)
        .map(|record| record.unwrap().crc_is_valid())
        .collect();
    assert_eq!(valid, [false, true]);
}

#[test]
fn a_record_can_be_read_around_its_body() {
    let head = RecordHead::parse(&RECORD[..RecordHead::MIN_BYTES]).unwrap();
    assert_eq!((head.size, head.body_len, head.tail_len()), (107, 9, 10));
    assert_eq!(head.parse_tail(&RECORD[97..]).unwrap().topic, b"T");
    assert_eq!(
        head.parse_tail(&RECORD[97..106]),
        Err(Error::RecordTruncated)
    );
}

#[test]
fn flags_name_the_codec_and_inner_batches() {
    for (sys_flag, compression, is_batch) in [
        (0x300, Ok(None), false),
        (0x001, Ok(Some(Compression::Zlib)), false),
        (0x381, Ok(Some(Compression::Zlib)), false),
        (0x1C1, Ok(Some(Compression::Lz4)), true),
        (0x241, Ok(Some(Compression::Zstd)), false),
        (0x401, Err(Error::UnknownCompression(4)), false),
    ] {
        let bytes = round_trip(NewRecord {
            sys_flag,
            ..fixture()
        });
        let record = Record::parse(&bytes).unwrap();
        assert_eq!(
            (record.compression(), record.is_inner_batch()),
            (compression, is_batch)
        );
    }
}

#[test]
fn a_batch_entry_reads_and_writes() {
    let bytes = b"\0\0\0\x1b\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0\x02hi\0\x03k\x01v";
    let mut out = Buffer::new();
    encode_batch_entry(&mut out, 7, b"hi", b"k\x01v").unwrap();
    assert_eq!(*out, *bytes);
    let entry = BatchEntry::parse(bytes).unwrap();
    assert_eq!(
        (entry.flag(), entry.body(), entry.properties().get_str("k")),
        (7, &b"hi"[..], Some("v"))
    );
    out[3] += 1;
    assert_eq!(BatchEntry::parse(&out), Err(Error::BatchLengths));
}

#[test]
fn properties_follow_javas_rules() {
    let properties =
        Properties::new(b"a\x011\x02\x01x\x02junk\x02\x02ab\x013\x02a\x012\x014\x02a\x01");
    assert_eq!(properties.get_str("a"), Some("2\x014"));
    assert_eq!(properties.iter().count(), 3);
    for absent in ["", "b", "junk", "a\x012"] {
        assert_eq!(properties.get(absent), None);
    }
}

#[test]
fn encoders_refuse_what_would_not_read_back() {
    let mut out = Buffer::new();
    encode_property(&mut out, "k", "v").unwrap();
    for (name, value) in [("", "v"), ("k", ""), ("k\x01", "v"), ("k", "\x02")] {
        assert_eq!(
            encode_property(&mut out, name, value),
            Err(Error::BadProperty)
        );
    }
    assert_eq!(
        encode_batch_entry(&mut out, 0, b"", &[b'x'; 32_768]),
        Err(Error::TooLong)
    );
    assert_eq!(
        NewRecord {
            body: &[0; 8192],
            ..fixture()
        }
        .encode(&mut out),
        Err(Error::Full)
    );
    assert_eq!(*out, *b"k\x01v\x02");
}

fn host() -> impl Strategy<Value = SocketAddr> {
    any::<(std::net::IpAddr, u16)>().prop_map(SocketAddr::from)
}

fn properties() -> impl Strategy<Value = Vec<u8>> {
    vec(prop::sample::select(&b"\x01\x02aab\xff"[..]), 0..60)
}

prop_compose! {
    fn record()(
        (queue_id, flag, sys_flag, reconsume_times, force_v2) in any::<(u32, i32, i32, i32, bool)>(),
        (born_ms, store_ms, prepared_transaction_offset) in any::<(i64, i64, i64)>(),
        (queue_offset, commit_log_offset) in (0..1_u64 << 63, 0..1_u64 << 63),
        (born_host, store_host) in (host(), host()),
        topic_len in 0..200_usize,
        body in vec(any::<u8>(), 0..40),
        properties in properties(),
    ) -> Vec<u8> {
        round_trip(NewRecord {
            topic: &"t".repeat(topic_len), queue_id, queue_offset, commit_log_offset, flag, sys_flag,
            born_ms, born_host, store_ms, store_host, reconsume_times, prepared_transaction_offset,
            body: &body, body_crc: None, properties: &properties, force_v2,
        })
    }
}

prop_compose! {
    /// Few of the records above are plain.
    fn plain_record()(
        (flag, reconsume_times, queue_offset) in (any::<i32>(), any::<i32>(), 0..1_u64 << 63),
        body in vec(any::<u8>(), 0..40),
        properties in properties(),
    ) -> Vec<u8> {
        let record = round_trip(NewRecord {
            topic: "orders", queue_offset, flag, reconsume_times, body: &body, properties: &properties,
            ..NewRecord::default()
        });
        assert!(PlainRecord::check(&record).is_some());
        record
    }
}

prop_compose! {
    fn batch()(entries in vec((any::<i32>(), vec(any::<u8>(), 0..20), properties()), 0..4)) -> Vec<u8> {
        let mut out = Buffer::new();
        for (flag, body, properties) in &entries {
            encode_batch_entry(&mut out, *flag, body, properties).unwrap();
        }
        let read = BatchEntries::new(&out).map(Result::unwrap);
        let owned = |entry: BatchEntry<'_>| (entry.flag(), entry.body().into(), entry.properties().as_bytes().into());
        assert_eq!(read.map(owned).collect::<Vec<_>>(), entries);
        out.to_vec()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn records_round_trip_back_to_back(records in vec(record(), 0..4)) {
        let body = records.concat();
        invariants::records(&body);
        prop_assert!(Records::new(&body).map(|record| record.unwrap().as_bytes()).eq(&records));
    }

    #[test]
    fn the_short_cut_agrees_with_the_parser(bytes in prop_oneof![plain_record(), damaged(plain_record())]) {
        invariants::records(&bytes);
    }

    #[test]
    fn damaged_records_keep_the_invariants(bytes in damaged(record())) {
        invariants::records(&bytes);
    }

    #[test]
    fn batches_round_trip_and_survive_damage(bytes in damaged(batch())) {
        invariants::batch(&bytes);
    }

    #[test]
    fn properties_agree_with_a_plain_split(bytes in properties()) {
        invariants::properties(&bytes);
    }
}
