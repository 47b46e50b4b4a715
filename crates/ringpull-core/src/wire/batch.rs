use core::ops::Range;

use super::{Error, Properties, cursor::Cursor};

/// Size, two unused words, flag and body length.
const HEAD_BYTES: usize = 20;

/// One message of a batch. It shares all other fields with the record that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchEntry<'a> {
    flag: i32,
    body: &'a [u8],
    properties: &'a [u8],
}

impl<'a> BatchEntry<'a> {
    /// Reads the entry at the front of `bytes`.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let read = |mut bytes: Cursor<'a>| {
            let size = bytes.i32()?;
            bytes.take(8)?;
            let entry = Self {
                flag: bytes.i32()?,
                body: bytes.bytes32()?,
                properties: bytes.bytes16()?,
            };
            (usize::try_from(size) == Ok(entry.size())).then_some(entry)
        };
        read(Cursor(bytes)).ok_or(Error::BatchLengths)
    }

    /// The size of the entry, after which the next one begins.
    #[inline]
    pub fn size(&self) -> usize {
        HEAD_BYTES + self.body.len() + size_of::<u16>() + self.properties.len()
    }

    /// The producer's own flag.
    #[inline]
    pub fn flag(&self) -> i32 {
        self.flag
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The properties.
    #[inline]
    pub fn properties(&self) -> Properties<'a> {
        Properties::new(self.properties)
    }
}

/// Where an entry's body and its properties lie within it.
#[inline]
pub fn entry_ranges(entry: BatchEntry<'_>) -> [Range<usize>; 2] {
    let (body_end, end) = (HEAD_BYTES + entry.body.len(), entry.size());
    [HEAD_BYTES..body_end, end - entry.properties.len()..end]
}

/// The entries in the body of a batch. It ends after the first error.
#[derive(Clone, Debug)]
pub struct BatchEntries<'a> {
    rest: &'a [u8],
}

impl<'a> BatchEntries<'a> {
    /// Starts at the front of a body that is not, or no longer, compressed.
    #[inline]
    pub fn new(body: &'a [u8]) -> Self {
        Self { rest: body }
    }
}

impl<'a> Iterator for BatchEntries<'a> {
    type Item = Result<BatchEntry<'a>, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let entry = BatchEntry::parse(self.rest);
        let size = entry.map_or(self.rest.len(), |entry| entry.size());
        self.rest = self.rest.get(size..).unwrap_or_default();
        Some(entry)
    }
}
