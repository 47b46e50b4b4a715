//! What each parser must do with any bytes. The property tests and the fuzz targets share these.

use ringpull_core::unstable::filter;
use ringpull_core::unstable::wire::json::*;
use ringpull_core::unstable::wire::*;

pub type Name = heapless::String<64>;
/// What a parser reported, and then whether its input was complete.
pub type Outcome = (Vec<String>, Result<bool, Error>);

/// Presents `bytes` as a socket would, `step` more each time, keeping what `feed` leaves.
fn drip(
    bytes: &[u8],
    step: usize,
    mut feed: impl FnMut(&mut &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut pending = Vec::new();
    for chunk in bytes.chunks(step) {
        pending.extend_from_slice(chunk);
        let mut input = &pending[..];
        feed(&mut input)?;
        pending = input.to_vec();
    }
    Ok(())
}

/// Runs `read` on whole and on split input, which must make no difference.
fn at_any_split(read: impl Fn(usize) -> Outcome) -> Outcome {
    let whole = read(usize::MAX);
    for step in [1, 3, 17] {
        assert_eq!(read(step), whole, "in pieces of {step}");
    }
    whole
}

fn describe(header: &Header<'_>) -> String {
    let fields: Vec<_> = header.fields().collect();
    format!(
        "{} {:?} {fields:?} {:?}",
        header.opaque(),
        header.remark(),
        (
            Reply::from_header(header),
            Vec::from_iter(pop::PopReply::from_header(header).items())
        )
    )
}

/// Both readers of frames agree, however the bytes arrive.
pub fn frames(bytes: &[u8]) -> Outcome {
    let streamed = at_any_split(|step| {
        let (mut reader, mut seen) = (FrameReader::new(MAX_FRAME_BYTES), Vec::new());
        let (mut head, mut body) = (String::new(), Vec::new());
        let end = drip(bytes, step, |input| {
            while let Some(part) = reader.next(input)? {
                match part {
                    Part::Header { header, .. } => (head, body) = (describe(&header), Vec::new()),
                    Part::Body(piece) => body.extend_from_slice(piece),
                }
                if reader.body_remaining() == 0 {
                    seen.push(format!("{head} {body:?}"));
                }
            }
            Ok(())
        });
        (seen, end.map(|()| reader.body_remaining() == 0))
    });
    let (mut rest, mut seen) = (bytes, Vec::new());
    short_cut(bytes);
    while let Ok(Some((frame, len))) = Frame::parse(rest, MAX_FRAME_BYTES) {
        seen.push(format!("{} {:?}", describe(&frame.header), frame.body));
        rest = &rest[len..];
    }
    assert_eq!(seen, streamed.0);
    streamed
}

/// A field found by iterating is also found by name.
pub fn headers(bytes: &[u8]) {
    for header in [Format::Json, Format::Binary]
        .into_iter()
        .flat_map(|format| Header::parse(format, bytes))
    {
        if let Some((name, value)) = header.fields().last()
            && let Some(name) = name.as_str()
        {
            assert_eq!(header.field(name), Some(value));
            assert_eq!(header.number(name), value.number());
        }
        assert!(header.remark().contains(&header.remark().to_string()));
    }
}

/// The tokens do not depend on splits, and integers read as `std` reads them.
pub fn json(bytes: &[u8]) -> Outcome {
    at_any_split(|step| {
        let (mut tokens, mut seen) = (Tokenizer::new(), Vec::new());
        let end = drip(bytes, step, |input| {
            while let Some(token) = tokens.next(input)? {
                assert!(tokens.depth() <= MAX_DEPTH);
                if let Some(text) = token.scalar().filter(|text| text.number().is_some()) {
                    assert_eq!(text.number(), text.to_string().parse().ok());
                }
                seen.push(format!("{token:?}"));
            }
            Ok(())
        });
        (seen, end.map(|()| tokens.is_complete()))
    })
}

macro_rules! body_readers {
    ($($name:ident: $reader:ty),*) => {$(
        pub fn $name(bytes: &[u8]) -> Outcome {
            at_any_split(|step| {
                let (mut reader, mut seen) = (<$reader>::default(), Vec::new());
                let end = drip(bytes, step, |input| {
                    reader.feed(input, |item| {
                        seen.push(format!("{item:?}"));
                        Ok(())
                    })
                });
                (seen, end.map(|()| reader.is_complete()))
            })
        }
    )*};
}

body_readers!(route: RouteReader<Name>, members: MembersReader, reset: ResetReader<Name>,
    subscriptions: SubscriptionTableReader<Name>);

pub fn facts(bytes: &[u8]) -> Outcome {
    at_any_split(|step| {
        let mut reader = FactReader::default();
        let end = drip(bytes, step, |input| reader.feed(input));
        (
            vec![format!("{:?}", reader.facts())],
            end.map(|()| reader.facts().is_some()),
        )
    })
}

/// No reader of a body depends on splits.
pub fn bodies(bytes: &[u8]) {
    for read in [route, members, reset, subscriptions, facts] {
        let _ = read(bytes);
    }
}

/// The fields of `record` that an encoder takes.
pub fn fields_of<'a>(record: &Record<'a>) -> NewRecord<'a> {
    NewRecord {
        topic: record.topic_str().unwrap_or_default(),
        queue_id: record.queue_id(),
        queue_offset: record.queue_offset(),
        commit_log_offset: record.commit_log_offset(),
        flag: record.flag(),
        sys_flag: record.sys_flag(),
        born_ms: record.born_ms(),
        born_host: record.born_host(),
        store_ms: record.store_ms(),
        store_host: record.store_host(),
        reconsume_times: record.reconsume_times(),
        prepared_transaction_offset: record.prepared_transaction_offset(),
        body: record.body(),
        body_crc: Some(record.body_crc()),
        properties: record.properties().as_bytes(),
        force_v2: record.as_bytes().get(7) == Some(&0xAB),
    }
}

/// Records tile their input, agree with their head and tail, and survive a view of other bytes.
pub fn records(bytes: &[u8]) {
    let mut rest = bytes;
    for record in Records::new(bytes).flatten() {
        let (head, layout) = (RecordHead::parse(rest).unwrap(), Layout::of(record));
        let tail = head
            .parse_tail(&rest[Layout::of(record).body_range().end..])
            .unwrap();
        assert_eq!(
            (tail.topic, tail.properties),
            (record.topic(), record.properties())
        );
        assert_eq!(&rest[head.head_len..][..head.body_len], record.body());
        assert_eq!(
            (head.queue_offset, head.commit_log_offset, head.sys_flag),
            (
                record.queue_offset(),
                record.commit_log_offset(),
                record.sys_flag()
            )
        );
        assert_eq!(
            (head.body_crc, head.reconsume_times, head.store_ms),
            (
                record.body_crc(),
                record.reconsume_times(),
                record.store_ms()
            )
        );
        assert_eq!(layout.view(rest), record);
        for view in [
            record,
            layout.view(&rest[1..]),
            layout.view(&rest[..50]),
            Layout::default().view(rest),
        ] {
            assert!(fields_of(&view).body.len() <= rest.len());
            assert!(view.offset_id().to_string().len() <= 56);
            let _ = (
                view.crc_is_valid(),
                view.compression(),
                view.is_inner_batch(),
            );
        }
        plain_record(rest);
        rest = rest.strip_prefix(record.as_bytes()).unwrap();
    }
    plain_record(rest);
    let errors = Records::new(bytes).filter(Result::is_err).count();
    assert_eq!(errors, usize::from(!rest.is_empty()));
}

/// The short cut takes just the sound records of the usual kind, and reads them as the parser does.
fn plain_record(bytes: &[u8]) {
    let is_plain = |record: &Record<'_>| {
        record.crc_is_valid()
            && record.compression() == Ok(None)
            && record.sys_flag() & sys_flag::INNER_BATCH == 0
            && Layout::of(*record).body_range().start == RecordHead::MIN_BYTES
            && bytes[4..8] == 0xDAA3_20A7_u32.to_be_bytes()
    };
    let parsed = Record::parse(bytes).ok().filter(is_plain);
    let expected = parsed.map(|record| PlainRecord {
        layout: Layout::of(record),
        queue_offset: record.queue_offset(),
        flag: record.flag(),
        reconsume_times: record.reconsume_times(),
    });
    assert_eq!(PlainRecord::check(bytes), expected);
}

/// Entries tile their input, and whatever is left over is reported once.
pub fn batch(bytes: &[u8]) {
    let mut rest = bytes;
    for entry in BatchEntries::new(bytes).flatten() {
        let [body, properties] = entry_ranges(entry);
        assert_eq!(&rest[body], entry.body());
        assert_eq!(&rest[properties], entry.properties().as_bytes());
        rest = &rest[entry.size()..];
    }
    let errors = BatchEntries::new(bytes).filter(Result::is_err).count();
    assert_eq!(errors, usize::from(!rest.is_empty()));
}

/// Iteration and lookup agree with a plain split.
pub fn properties(bytes: &[u8]) {
    let halves = bytes.split(|byte| *byte == 2).map(|pair| {
        let mut halves = pair.splitn(2, |byte| *byte == 1);
        (halves.next().unwrap(), halves.next().unwrap_or_default())
    });
    let valid: Vec<_> = halves
        .clone()
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .collect();
    let properties = Properties::new(bytes);
    assert_eq!(properties.iter().collect::<Vec<_>>(), valid);
    for name in halves.flat_map(|(name, _)| str::from_utf8(name)) {
        let last = valid.iter().rfind(|(known, _)| *known == name.as_bytes());
        assert_eq!(properties.get(name), last.map(|(_, value)| *value));
    }
}

/// The tags agree with a plain split, and each of them matches.
pub fn tags(bytes: &[u8]) {
    let expression = String::from_utf8_lossy(bytes);
    let pieces = expression
        .split("||")
        .map(|piece| piece.trim_matches(|char| char <= ' '));
    let expected: Vec<_> = pieces
        .filter(|piece| !piece.is_empty() && expression != "*")
        .collect();
    assert_eq!(filter::tags(&expression).collect::<Vec<_>>(), expected);
    // What is accepted selects every message, or the tags that Java would.
    if let Ok(parsed) = filter::parse(&expression) {
        assert!(parsed == "*" || filter::tags(parsed).eq(expected.iter().copied()));
        assert_eq!(filter::parse(parsed), Ok(parsed));
    }
    assert!(
        expected
            .iter()
            .all(|tag| filter::matches(&expression, Some(tag.as_bytes())))
    );
}

/// Returns whether the short cut read the header. If it did, the long way gives the same.
pub fn short_cut(bytes: &[u8]) -> bool {
    let (mut quick, mut slow) = (bytes, bytes);
    let Some(found) = FrameReader::new(MAX_FRAME_BYTES).next_found(&mut quick) else {
        assert_eq!(quick, bytes);
        return false;
    };
    let Ok(Some(Part::Header { header, body_len })) =
        FrameReader::new(MAX_FRAME_BYTES).next(&mut slow)
    else {
        panic!("only the short cut accepts it");
    };
    assert!(header.is_response());
    assert_eq!(
        (found.opaque, found.reply, found.body_len, quick),
        (header.opaque(), Reply::from_header(&header), body_len, slow)
    );
    true
}
