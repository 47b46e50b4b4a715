use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::{
    Error,
    append::Appender,
    body_crc,
    properties::{NAME_END, VALUE_END},
    record::{MAGIC_V1, MAGIC_V2},
    sys_flag::{BORN_HOST_V6, STORE_HOST_V6},
};
use crate::storage::List;

/// The fields of a record to be written, named as [`Record`](super::Record) reads them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct NewRecord<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub commit_log_offset: u64,
    pub flag: i32,
    /// The two IPv6 bits are taken from the hosts.
    pub sys_flag: i32,
    pub born_ms: i64,
    pub born_host: SocketAddr,
    pub store_ms: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_transaction_offset: i64,
    pub body: &'a [u8],
    /// `None` computes the right one.
    pub body_crc: Option<u32>,
    pub properties: &'a [u8],
    /// Uses the second format even though the topic fits the first.
    pub force_v2: bool,
}

impl Default for NewRecord<'_> {
    fn default() -> Self {
        let host = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 0);
        Self {
            topic: "",
            queue_id: 0,
            queue_offset: 0,
            commit_log_offset: 0,
            flag: 0,
            sys_flag: 0,
            born_ms: 0,
            born_host: host,
            store_ms: 0,
            store_host: host,
            reconsume_times: 0,
            prepared_transaction_offset: 0,
            body: &[],
            body_crc: None,
            properties: &[],
            force_v2: false,
        }
    }
}

impl NewRecord<'_> {
    /// Appends the record as a broker stores it.
    pub fn encode(&self, out: &mut impl List<u8>) -> Result<(), Error> {
        let is_v2 = self.force_v2 || self.topic.len() > i8::MAX as usize;
        let bit_if_v6 = |host: SocketAddr, bit: i32| if host.is_ipv6() { bit } else { 0 };
        let sys_flag = self.sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6)
            | bit_if_v6(self.born_host, BORN_HOST_V6)
            | bit_if_v6(self.store_host, STORE_HOST_V6);

        let mut out = Appender::new(out);
        out.put(&[0; 4]);
        out.put(&if is_v2 { MAGIC_V2 } else { MAGIC_V1 }.to_be_bytes());
        out.put(
            &self
                .body_crc
                .unwrap_or_else(|| body_crc(self.body))
                .to_be_bytes(),
        );
        out.put(&self.queue_id.to_be_bytes());
        out.put(&self.flag.to_be_bytes());
        out.put(&self.queue_offset.to_be_bytes());
        out.put(&self.commit_log_offset.to_be_bytes());
        out.put(&sys_flag.to_be_bytes());
        for (time_ms, host) in [
            (self.born_ms, self.born_host),
            (self.store_ms, self.store_host),
        ] {
            out.put(&time_ms.to_be_bytes());
            match host.ip() {
                IpAddr::V4(ip) => out.put(&ip.octets()),
                IpAddr::V6(ip) => out.put(&ip.octets()),
            }
            out.put(&u32::from(host.port()).to_be_bytes());
        }
        out.put(&self.reconsume_times.to_be_bytes());
        out.put(&self.prepared_transaction_offset.to_be_bytes());
        out.put_sized(4, self.body);
        out.put_sized(if is_v2 { 2 } else { 1 }, self.topic.as_bytes());
        out.put_sized(2, self.properties);
        out.patch_len(out.start, out.start);
        out.finish()
    }
}

/// Appends one entry of a batch's body.
pub fn encode_batch_entry(
    out: &mut impl List<u8>,
    flag: i32,
    body: &[u8],
    properties: &[u8],
) -> Result<(), Error> {
    let mut out = Appender::new(out);
    out.put(&[0; 12]);
    out.put(&flag.to_be_bytes());
    out.put_sized(4, body);
    out.put_sized(2, properties);
    out.patch_len(out.start, out.start);
    out.finish()
}

/// Like [`encode_batch_entry`], with the properties that `append` writes.
#[inline]
pub(crate) fn encode_entry_with<B: List<u8>>(
    out: &mut B,
    body: &[u8],
    append: impl FnOnce(&mut B) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut out = Appender::new(out);
    out.put(&[0; 16]);
    out.put_sized(4, body);
    let len_at = out.out.len();
    out.put(&[0; 2]);
    out.result.and_then(|()| append(out.out))?;
    let len = i16::try_from(out.out.len() - len_at - 2).map_err(|_| Error::TooLong)?;
    out.patch(len_at, &len.to_be_bytes());
    out.patch_len(out.start, out.start);
    out.finish()
}

/// Appends one property, refusing any that would not read back as written.
pub fn encode_property(out: &mut impl List<u8>, name: &str, value: &str) -> Result<(), Error> {
    let mut out = Appender::new(out);
    for (text, end) in [(name, NAME_END), (value, VALUE_END)] {
        if text.is_empty()
            || text
                .bytes()
                .any(|byte| matches!(byte, NAME_END | VALUE_END))
        {
            return Err(Error::BadProperty);
        }
        out.put(text.as_bytes());
        out.put(&[end]);
    }
    out.finish()
}
