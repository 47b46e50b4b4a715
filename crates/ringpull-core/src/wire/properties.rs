use core::fmt;

use super::Str;
use super::target::{find, find_last};

pub(super) const NAME_END: u8 = 1;
pub(super) const VALUE_END: u8 = 2;

/// A message's properties, split only when asked.
///
/// As in the Java client, a pair with an empty name or value does not count, and the last of
/// two pairs with one name wins.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// Views `bytes` as `name 0x01 value 0x02`, repeated. Any bytes will do.
    #[inline]
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The properties as stored.
    #[inline]
    pub const fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// The names and values in stored order, duplicates included.
    #[inline]
    pub fn iter(&self) -> PropertyIter<'a> {
        PropertyIter(self.0)
    }

    /// The value of the property `name`.
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        let name = name.as_bytes();
        let first = name.first()?;
        // From the back, so that the first match is the one that wins.
        let mut rest = self.0;
        loop {
            let end = find_last(VALUE_END, rest);
            let pair = rest.get(end.map_or(0, |end| end + 1)..)?;
            if pair.first() == Some(first)
                && let Some([NAME_END, value @ ..]) = pair.strip_prefix(name)
                && !value.is_empty()
            {
                return name.iter().all(|&byte| byte != NAME_END).then_some(value);
            }
            rest = rest.get(..end?)?;
        }
    }

    /// The value of the property `name`, if it is UTF-8.
    #[inline]
    pub fn get_str(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.get(name)?).ok()
    }
}

impl<'a> IntoIterator for Properties<'a> {
    type Item = (&'a [u8], &'a [u8]);
    type IntoIter = PropertyIter<'a>;

    fn into_iter(self) -> PropertyIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for Properties<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |(name, value)| (Str::new(name, false), Str::new(value, false));
        f.debug_map().entries(self.iter().map(text)).finish()
    }
}

/// The names and values in [`Properties`].
#[derive(Clone, Debug)]
pub struct PropertyIter<'a>(&'a [u8]);

impl<'a> Iterator for PropertyIter<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while !self.0.is_empty() {
            let pair;
            (pair, self.0) = split_at_byte(self.0, VALUE_END);
            if let found @ ([_, ..], [_, ..]) = split_at_byte(pair, NAME_END) {
                return Some(found);
            }
        }
        None
    }
}

/// What precedes and what follows the first `separator`. Without one, everything precedes it.
#[inline]
fn split_at_byte(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    find(separator, bytes)
        .and_then(|at| bytes.get(..at).zip(bytes.get(at + 1..)))
        .unwrap_or((bytes, &[]))
}
