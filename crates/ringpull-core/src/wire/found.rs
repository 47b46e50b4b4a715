//! A short cut for the header of a pull that found messages.
//!
//! A 5.x broker writes it as JSON, always in the same layout. Tokenizing that costs as much as
//! checking all 32 records behind it. Any other layout is left to [`Header`](super::Header).

use super::{Format, Prefix, Reply, code::response, cursor::Cursor};

/// The prefix and header of a reply with records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// The id of the pull.
    pub opaque: i32,
    /// What [`Reply::from_header`] would give.
    pub reply: Reply,
    /// The size of the records that follow.
    pub body_len: usize,
}

impl Found {
    /// Takes the prefix and header off `input`, or leaves it as it is.
    #[inline]
    pub(super) fn take(input: &mut &[u8], max_frame_bytes: usize) -> Option<Self> {
        let mut rest = Cursor(input);
        let (prefix, header) = Prefix::split_off(&mut rest, max_frame_bytes).ok()??;
        let (opaque, reply) = (prefix.format == Format::Json).then(|| Text(header).read())??;
        *input = rest.0;
        Some(Self {
            opaque,
            reply,
            body_len: prefix.body_len,
        })
    }
}

struct Text<'a>(&'a [u8]);

impl Text<'_> {
    fn read(mut self) -> Option<(i32, Reply)> {
        let mut reply = Reply {
            code: response::SUCCESS,
            ..Reply::default()
        };
        self.skip(br#"{"code":0,"extFields":{"#)?;
        // The fields come from a hash map, so their order is not relied on.
        loop {
            if let Some(offset) = self.after(br#""nextBeginOffset":""#) {
                reply.next_offset = Some(offset?);
            } else if let Some(offset) = self.after(br#""maxOffset":""#) {
                reply.max_offset = Some(offset?);
            } else if let Some(offset) = self.after(br#""minOffset":""#) {
                reply.min_offset = Some(offset?);
            } else if let Some(id) = self.after(br#""suggestWhichBrokerId":""#) {
                reply.suggested_replica = id?.try_into().ok();
            } else if let Some(flag) =
                (self.after(br#""topicSysFlag":""#)).or_else(|| self.after(br#""groupSysFlag":""#))
            {
                flag?;
            } else {
                // A proxy adds these two.
                self.skip(br#""TRACE_ON":""#)
                    .or_else(|| self.skip(br#""MSG_REGION":""#))?;
                while let [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-', rest @ ..] = self.0 {
                    self.0 = rest;
                }
            }
            if self.skip(b"\",").is_none() {
                break;
            }
        }
        let opaque = self.after(br#""},"flag":1,"language":"JAVA","opaque":"#)??;
        let version =
            self.after(br#","remark":"FOUND","serializeTypeCurrentRPC":"JSON","version":"#)??;
        reply.server_version = version.try_into().ok()?;
        (self.0 == b"}").then_some((opaque.try_into().ok()?, reply))
    }

    #[inline]
    fn skip<const N: usize>(&mut self, expected: &[u8; N]) -> Option<()> {
        let (front, rest) = self.0.split_first_chunk()?;
        (front == expected).then(|| self.0 = rest)
    }

    /// If `key` comes next, the number after it, if that is one.
    #[inline]
    fn after<const N: usize>(&mut self, key: &[u8; N]) -> Option<Option<u64>> {
        self.skip(key)?;
        let (before, mut number) = (self.0.len(), 0_u64);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
            number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.0 = rest;
        }
        // Eighteen digits always fit a Java long.
        Some(
            (1..=18)
                .contains(&(before - self.0.len()))
                .then_some(number),
        )
    }
}
