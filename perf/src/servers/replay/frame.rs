//! Frames whose JSON header has the keys of a real broker's, in the same order: the Rust peer needs
//! `serializeTypeCurrentRPC`, and has a fast path for this layout.

use std::fmt::Arguments;
use std::io::{self, Write};

pub(super) const RESPONSE: i32 = 1;
pub(super) const ONEWAY: i32 = 2;

/// Everything in a header but its fields.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) code: i32,
    pub(super) flag: i32,
    pub(super) opaque: i32,
    pub(super) remark: &'static str,
}

/// Appends a frame. `fields` is the inside of a JSON object.
pub(super) fn write(
    out: &mut Vec<u8>,
    Head {
        code,
        flag,
        opaque,
        remark,
    }: Head,
    fields: Arguments<'_>,
    body: impl FnOnce(&mut Vec<u8>),
) -> io::Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 8]);
    write!(
        out,
        r#"{{"code":{code},"extFields":{{{fields}}},"flag":{flag},"#
    )?;
    write!(
        out,
        r#""language":"JAVA","opaque":{opaque},"remark":"{remark}","#
    )?;
    out.extend_from_slice(br#""serializeTypeCurrentRPC":"JSON","version":513}"#);
    let header_len = (out.len() - start - 8) as u32;
    body(out);
    let frame_len = (out.len() - start - 4) as u32;
    out[start..][..4].copy_from_slice(&frame_len.to_be_bytes());
    out[start + 4..][..4].copy_from_slice(&header_len.to_be_bytes());
    Ok(())
}
