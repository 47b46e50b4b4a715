//! The codec's share of a pull: one request, one reply's header, and 32 records.

use std::{hint::black_box, time::Duration};

use criterion::{Criterion, Throughput};
use ringpull_core::unstable::filter;
use ringpull_core::unstable::wire::Layout;
use ringpull_core::unstable::wire::*;

const RECORDS: u64 = 32;
const PROPERTIES: &[u8] = b"MSG_REGION\x01DefaultRegion\x02UNIQ_KEY\x017F0000010F2C18B4AAC2543B5C6F0000\x02\
    CLUSTER\x01DefaultCluster\x02TAGS\x01refunded\x02KEYS\x01order-1234567\x02WAIT\x01true\x02TRACE_ON\x01true\x02";

fn reply(format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    let mut frame = FrameWriter::new(&mut out, Head::response(format, 0, 123_456).remark("FOUND"));
    for name in [
        "suggestWhichBrokerId",
        "groupSysFlag",
        "minOffset",
        "topicSysFlag",
    ] {
        frame.number(name, 0);
    }
    frame
        .number("nextBeginOffset", 12_345_678)
        .number("maxOffset", 23_456_789);
    frame.finish().expect("a Vec has room");
    out
}

fn headers(criterion: &mut Criterion) {
    for (name, format) in [
        ("reply/json", Format::Json),
        ("reply/binary", Format::Binary),
    ] {
        let bytes = reply(format);
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                let parsed = Frame::parse(black_box(&bytes), MAX_FRAME_BYTES);
                Reply::from_header(&parsed.ok().flatten().expect("the frame is whole").0.header)
            });
        });
    }
    let subscription = Subscription {
        topic: "orders",
        expression: "*",
        sql: false,
        version: 1_700_000_000_000,
    };
    let pull = Request::Pull {
        group: "billing",
        subscription,
        queue_id: 3,
        offset: 12_345_678,
        max_messages: 32,
        hold_ms: 15_000,
    };
    let keys = Credentials {
        access_key: "billing",
        secret_key: "0123456789",
        security_token: None,
    };
    for (name, signer) in [
        ("pull/plain", None),
        ("pull/signed", Some(&keys as &dyn Signer)),
    ] {
        let (envelope, mut out) = (
            Envelope {
                signer,
                ..Envelope::default()
            },
            Vec::new(),
        );
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                out.clear();
                black_box(&pull)
                    .encode(envelope, &mut out)
                    .expect("a Vec has room");
            });
        });
    }
}

fn each_record<T>(
    criterion: &mut Criterion,
    name: &str,
    body_len: usize,
    work: impl Fn(Record<'_>) -> T,
) {
    let (mut bytes, body) = (Vec::new(), &vec![7; body_len]);
    for queue_offset in 0..RECORDS {
        let record = NewRecord {
            topic: "orders",
            queue_offset,
            body,
            properties: PROPERTIES,
            ..NewRecord::default()
        };
        record.encode(&mut bytes).expect("a Vec has room");
    }
    let mut group = criterion.benchmark_group("records");
    group.throughput(Throughput::Elements(RECORDS));
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            for record in Records::new(black_box(&bytes)) {
                black_box(work(record.expect("the record is valid")));
            }
        });
    });
}

fn main() {
    let brief = Criterion::default().warm_up_time(Duration::from_millis(100));
    let criterion = &mut brief
        .measurement_time(Duration::from_millis(400))
        .sample_size(20)
        .configure_from_args();
    headers(criterion);
    each_record(criterion, "parse", 128, |record| {
        (record.queue_offset(), Layout::of(record))
    });
    each_record(criterion, "crc/128", 128, |record| record.crc_is_valid());
    each_record(criterion, "crc/1024", 1024, |record| record.crc_is_valid());
    each_record(criterion, "tag", 128, |record| {
        filter::matches(
            black_box("paid || refunded"),
            record.properties().get(property::TAGS),
        )
    });
}
