//! What a sending thread does to a message before it takes the intake's lock.

use std::borrow::Cow;
use std::io::{self, Write};

use libdeflater::{CompressionLvl, Compressor};
use ringpull_core::unstable::wire::sys_flag;
use ringpull_core::wire::Compression;

use super::config::SendConfig;
use super::message::Label;
use super::outcome::{SendError, SendErrorKind};

/// That of Java's producer.
const ZLIB_LEVEL: i32 = 5;

/// A message whose body is as it will be stored.
pub(crate) struct Draft<'a> {
    pub(super) label: &'a Label<'a>,
    pub(super) body: Cow<'a, [u8]>,
    pub(super) sys_flag: i32,
}

impl<'a> Draft<'a> {
    #[inline]
    pub(crate) fn new(
        config: &SendConfig,
        (label, body): (&'a Label<'a>, &'a [u8]),
    ) -> Result<Self, SendError> {
        let invalid = |cause: String| SendError::new(SendErrorKind::Invalid, label.topic(), cause);
        if body.len() > config.max_message_size {
            let limit = config.max_message_size;
            return Err(invalid(format!(
                "the body is over the limit of {limit} bytes"
            )));
        }
        let codec = (config.compression).filter(|_| body.len() >= config.compress_from);
        let packed = codec.map(|codec| compress(codec, body)).transpose();
        let packed = packed.map_err(|cause| invalid(format!("cannot compress it: {cause}")))?;
        let (body, sys_flag) = match packed {
            Some((packed, flag)) if packed.len() < body.len() => {
                (Cow::Owned(packed), sys_flag::COMPRESSED | flag)
            }
            _ => (Cow::Borrowed(body), 0),
        };
        Ok(Self {
            label,
            body,
            sys_flag,
        })
    }
}

/// With the codec's bits of the system flag.
fn compress(codec: Compression, body: &[u8]) -> io::Result<(Vec<u8>, i32)> {
    match codec {
        Compression::Zlib => {
            let level = CompressionLvl::new(ZLIB_LEVEL).unwrap_or_default();
            let mut encoder = Compressor::new(level);
            let mut packed = vec![0; encoder.zlib_compress_bound(body.len())];
            let len = encoder.zlib_compress(body, &mut packed);
            packed.truncate(len.map_err(io::Error::other)?);
            Ok((packed, sys_flag::ZLIB))
        }
        Compression::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(body)?;
            Ok((encoder.finish()?, sys_flag::LZ4))
        }
        Compression::Zstd => {
            let packed = zstd::bulk::compress(body, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            Ok((packed, sys_flag::ZSTD))
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}
