//! Frames and headers, in both formats and both directions.

mod wire_support;

use proptest::{collection::vec, prelude::*};
use ringpull_core::storage::{FixedList, List};
use ringpull_core::unstable::wire::*;
use wire_support::{Buffer, damaged, invariants, seeded, text};

const BINARY: &[u8] = b"\0\0\0\x29\x01\0\0\x23\
    \0\x69\x0c\x01\xdb\0\0\0\x07\0\0\0\x02\0\0\0\x02hi\
    \0\0\0\x0c\0\x05topic\0\0\0\x01Txy";
const JSON: &[u8] = b"\0\0\0\x6e\0\0\0\x68\
    {\"code\":105,\"flag\":2,\"opaque\":7,\"version\":475,\"language\":\"RUST\",\
    \"remark\":\"hi\",\"extFields\":{\"topic\":\"T\"}}xy";
const FIXTURES: [(Format, &[u8]); 2] = [(Format::Binary, BINARY), (Format::Json, JSON)];

fn write_fixture<const N: usize>(format: Format, out: &mut FixedList<u8, N>) -> Result<(), Error> {
    let mut writer = FrameWriter::new(out, Head::request(format, 105, 7).oneway(true).remark("hi"));
    writer
        .field("topic", "T")
        .field("empty", "")
        .body(b"x")
        .body(b"y");
    writer.finish()
}

fn json_header(json: &str) -> Result<Header<'_>, Error> {
    Header::parse(Format::Json, json.as_bytes())
}

#[test]
fn fixtures_read_and_write() {
    for (format, bytes) in FIXTURES {
        let mut out = Buffer::new();
        write_fixture(format, &mut out).unwrap();
        assert_eq!(*out, *bytes);

        let (Frame { header, body }, len) = Frame::parse(bytes, bytes.len()).unwrap().unwrap();
        assert_eq!(
            (header.code(), header.opaque(), header.version()),
            (105, 7, 475)
        );
        assert_eq!(
            (header.format(), Language::of(&header)),
            (format, Language::RUST)
        );
        assert!(header.is_oneway() && !header.is_response() && header.remark().is("hi"));
        assert_eq!(
            header.fields().collect::<Vec<_>>(),
            [("topic".into(), "T".into())]
        );
        assert_eq!((body, len), (&b"xy"[..], bytes.len()));
        assert!((0..len).all(|cut| Frame::parse(&bytes[..cut], len).unwrap().is_none()));
    }
}

#[test]
fn a_full_buffer_is_left_as_it_was_wherever_it_fills() {
    for (format, bytes) in FIXTURES {
        for room in 0..=bytes.len() {
            let before = vec![0xEE; 200 - room];
            let mut out = FixedList::<u8, 200>::new();
            out.try_extend(&before).unwrap();
            let expected = if room == bytes.len() {
                (Ok(()), bytes)
            } else {
                (Err(Error::Full), &[][..])
            };
            assert_eq!(write_fixture(format, &mut out), expected.0);
            assert_eq!(out.strip_prefix(&before[..]), Some(expected.1));
        }
    }
}

#[test]
fn misuse_of_the_writer_writes_nothing() {
    let mut out = Buffer::new();
    let head = Head::request(Format::Binary, 1, 1);
    FrameWriter::new(&mut out, head).field("never", "finished");
    let mut late = FrameWriter::new(&mut out, head);
    late.body(b"x").field("a", "b");
    assert_eq!(late.finish(), Err(Error::FieldAfterBody));
    let wide = Head::request(Format::Binary, 200_050, 1);
    assert_eq!(
        FrameWriter::new(&mut out, wide).finish(),
        Err(Error::BadNumber)
    );
    assert!(out.is_empty());
}

#[test]
fn bad_prefixes_name_their_cause() {
    for (prefix, error) in [
        (b"\0\0\0\x61\0\0\0\0", Error::FrameTooLarge { bytes: 101 }),
        (
            b"\xff\xff\xff\xff\0\0\0\0",
            Error::FrameTooLarge { bytes: u32::MAX },
        ),
        (b"\0\0\0\x03\0\0\0\0", Error::FrameLengths),
        (b"\0\0\0\x08\x01\0\0\x05", Error::FrameLengths),
        (b"HTTP/1.1", Error::UnknownFormat(b'/')),
    ] {
        assert_eq!(Prefix::parse(*prefix, 100), Err(error));
    }
}

#[test]
fn bad_headers_name_their_cause() {
    for (json, error) in [
        ("", Error::NotAnObject),
        ("[]", Error::NotAnObject),
        (r#"{"code":0"#, Error::JsonTruncated),
        (r#"{"code":1.5}"#, Error::BadNumber),
        (r#"{"opaque":2147483648}"#, Error::BadNumber),
        ("{}{}", Error::JsonSyntax(b'{')),
    ] {
        assert_eq!(json_header(json).unwrap_err(), error, "{json}");
    }
    let binary = &BINARY[8..BINARY.len() - 2];
    for cut in 0..binary.len() {
        assert_eq!(
            Header::parse(Format::Binary, &binary[..cut]).unwrap_err(),
            Error::HeaderTruncated
        );
    }
}

#[test]
fn a_json_header_skips_what_it_does_not_know() {
    let json = r#"{ "extFields" : {"n":7, "gone":null, "deep":{"n":"8"}, "on":true, "d":"1", "d":"2"},
        "x":{"code":9,"extFields":{"n":"9"}}, "language":"COBOL", "remark":null, "code":3, "y":[4] }"#;
    let header = json_header(json).unwrap();
    assert_eq!((header.code(), Language::of(&header)), (3, Language::OTHER));
    assert_eq!((header.number("n"), header.number("d")), (Some(7), Some(2)));
    assert_eq!(header.field("on"), Some("true".into()));
    assert_eq!(header.fields().count(), 4);
    assert!(header.remark().is_empty());
}

#[test]
fn a_reply_gathers_a_pulls_fields() {
    let json = r#"{"code":21,"extFields":{"suggestWhichBrokerId":"1","nextBeginOffset":"5000000000",
        "maxOffset":"9","minOffset":"2","forbiddenType":"4","offset":"3"},"remark":"OFFSET_RESET","version":513}"#;
    let expected = Reply {
        code: 21,
        server_version: 513,
        offset: Some(3),
        next_offset: Some(5_000_000_000),
        min_offset: Some(2),
        max_offset: Some(9),
        suggested_replica: Some(1),
        forbidden_type: Some(4),
        is_reset: true,
        refuses_message: false,
    };
    assert_eq!(Reply::from_header(&json_header(json).unwrap()), expected);

    let json =
        r#"{"extFields":{"offset":"-1","maxOffset":"x","forbiddenType":"256"},"remark":"FOUND"}"#;
    assert_eq!(
        Reply::from_header(&json_header(json).unwrap()),
        Reply::default()
    );
}

prop_compose! {
    /// Writes a frame and checks that it reads back.
    fn frame()(
        format in prop::sample::select(&[Format::Json, Format::Binary][..]),
        (code, opaque) in any::<(i16, i32)>(),
        remark in text(),
        fields in vec((text(), text()), 0..5),
        body in vec(any::<u8>(), 0..40),
    ) -> Vec<u8> {
        let mut out = Buffer::new();
        let mut writer = FrameWriter::new(&mut out, Head::response(format, code.into(), opaque).remark(&remark));
        for (name, value) in &fields {
            writer.field(name, value);
        }
        writer.body(&body);
        writer.finish().unwrap();

        let (Frame { header, body: read_body }, _) = Frame::parse(&out, out.len()).unwrap().unwrap();
        assert_eq!((header.code(), header.opaque(), read_body), (code.into(), opaque, &body[..]));
        assert!(header.is_response() && header.remark().is(&remark));
        let read = header.fields().map(|(name, value)| (name.to_string(), value.to_string()));
        assert!(read.eq(fields.into_iter().filter(|(_, value)| !value.is_empty())));
        out.to_vec()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn frames_round_trip_at_any_split(frames in vec(frame(), 1..4)) {
        let (seen, end) = invariants::frames(&frames.concat());
        prop_assert_eq!((seen.len(), end), (frames.len(), Ok(true)));
    }

    #[test]
    fn damaged_frames_keep_the_invariants(bytes in damaged(frame())) {
        let _ = invariants::frames(&bytes);
        invariants::headers(bytes.get(8..).unwrap_or_default());
    }
}

#[test]
fn the_short_cut_reads_a_real_header_and_never_disagrees_on_a_changed_one() {
    let real = include_bytes!("wire_support/pull-5.5.0.bin");
    assert!(invariants::short_cut(real));
    let header_end = 8 + usize::from(u16::from_be_bytes([real[6], real[7]]));
    for at in 0..header_end {
        assert!(!invariants::short_cut(&real[..at]));
        for byte in 0..=u8::MAX {
            let mut changed = real[..header_end].to_vec();
            changed[at] = byte;
            invariants::short_cut(&changed);
        }
    }
}

#[test]
fn the_short_cut_reads_a_header_that_came_through_a_proxy() {
    let header = concat!(
        r#"{"code":0,"extFields":{"suggestWhichBrokerId":"0","groupSysFlag":"0","TRACE_ON":"false","#,
        r#""nextBeginOffset":"32","MSG_REGION":"","maxOffset":"90","minOffset":"0","topicSysFlag":"0"},"#,
        r#""flag":1,"language":"JAVA","opaque":2,"remark":"FOUND","serializeTypeCurrentRPC":"JSON","version":513}"#
    );
    let len = header.len() as u32;
    let frame = [
        &(len + 4).to_be_bytes(),
        &len.to_be_bytes(),
        header.as_bytes(),
    ]
    .concat();
    assert!(invariants::short_cut(&frame));
    for at in 8..frame.len() {
        for byte in *b"\"\\,}a1\0" {
            let mut changed = frame.clone();
            changed[at] = byte;
            invariants::short_cut(&changed);
        }
    }
}
