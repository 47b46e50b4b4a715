//! A topic's records: prebuilt bytes, patched as they are sent.

use std::net::SocketAddr;

use anyhow::Result;
use ringpull_core::unstable::wire::{NewRecord, body_crc};

use crate::body::{Content, body, digits};
use crate::contestant::now_ns;
use crate::servers::Shape;

const CRC_AT: usize = 8;
const QUEUE_AT: usize = 12;
const OFFSET_AT: usize = 20;
const LOG_OFFSET_AT: usize = 28;
const BODY_AT: usize = 88;

enum Templates {
    /// One record, whose body gets each message's sequence number.
    Numbered {
        record: Vec<u8>,
        crc: u32,
        /// A CRC is linear, so each byte of the sequence number changes it by a fixed amount.
        crc_changes: Box<[[u32; 256]; 4]>,
    },
    /// Records that are used in turn, with their bodies as they are.
    Cycled(Vec<Vec<u8>>),
}

pub(super) struct Records {
    shape: Shape,
    templates: Templates,
}

impl Records {
    pub(super) fn new(topic: &str, shape: Shape, broker: SocketAddr) -> Result<Self> {
        let (now_ms, properties) = (now_ns() / 1_000_000, shape.content.properties(true));
        let encode = |body: &[u8], sys_flag| {
            let record = NewRecord {
                topic,
                sys_flag,
                born_ms: now_ms,
                store_ms: now_ms,
                store_host: broker,
                body,
                properties: &properties,
                ..NewRecord::default()
            };
            let mut bytes = Vec::new();
            record.encode(&mut bytes)?;
            Ok(bytes)
        };
        let templates = if let Content::Compressed { sys_flag, bodies } = shape.content {
            let records = bodies.iter().map(|body| encode(body, sys_flag));
            Templates::Cycled(records.collect::<Result<_>>()?)
        } else {
            let first = body(0, shape.body, None);
            let crc = body_crc(&first);
            let change = |sequence| body_crc(&body(sequence, shape.body, None)) ^ crc;
            let table = |byte| std::array::from_fn(|value| change((value as u32) << (8 * byte)));
            Templates::Numbered {
                record: encode(&first, 0)?,
                crc,
                crc_changes: Box::new(std::array::from_fn(table)),
            }
        };
        Ok(Self { shape, templates })
    }

    /// Appends the message that has `index` before it in its queue.
    pub(super) fn write(&self, queue: u32, index: u32, stamp_ns: Option<i64>, out: &mut Vec<u8>) {
        let (start, sequence) = (out.len(), index * self.shape.queues + queue);
        match &self.templates {
            Templates::Cycled(records) => {
                out.extend_from_slice(&records[sequence as usize % records.len()]);
            }
            Templates::Numbered {
                record,
                crc,
                crc_changes,
            } => {
                out.extend_from_slice(record);
                let record = &mut out[start..];
                put(record, BODY_AT, digits(sequence));
                let crc = if let Some(stamp_ns) = stamp_ns {
                    put(record, BODY_AT + 8, stamp_ns.to_be_bytes());
                    body_crc(&record[BODY_AT..][..self.shape.body])
                } else {
                    let changes = crc_changes.iter().zip(sequence.to_le_bytes());
                    changes.fold(*crc, |crc, (table, byte)| crc ^ table[usize::from(byte)])
                };
                put(record, CRC_AT, crc.to_be_bytes());
            }
        }
        let record = &mut out[start..];
        let offset = u64::from(index + 1) * u64::from(self.shape.content.stride()) - 1;
        let log_offset = u64::from(sequence) * (self.shape.body as u64 + 256);
        put(record, QUEUE_AT, queue.to_be_bytes());
        put(record, OFFSET_AT, offset.to_be_bytes());
        put(record, LOG_OFFSET_AT, log_offset.to_be_bytes());
    }
}

fn put<const N: usize>(record: &mut [u8], at: usize, bytes: [u8; N]) {
    record[at..at + N].copy_from_slice(&bytes);
}
