//! Strings that the caller supplies: fixed ones in firmware, growing ones on a host.

use core::ops::Deref;

use crate::storage::Full;

/// A bounded string. Implemented for `heapless::String`.
pub trait Text: Default + Clone + Deref<Target = str> {
    /// Appends all of `text`, or nothing.
    fn try_push_str(&mut self, text: &str) -> Result<(), Full>;

    /// Joins `parts` into a new string.
    fn try_concat(parts: &[&str]) -> Result<Self, Full> {
        let mut joined = Self::default();
        parts
            .iter()
            .try_for_each(|part| joined.try_push_str(part))?;
        Ok(joined)
    }
}

impl<const N: usize> Text for heapless::String<N> {
    fn try_push_str(&mut self, text: &str) -> Result<(), Full> {
        self.as_mut_view().push_str(text).map_err(|_| Full)
    }
}

#[cfg(any(test, feature = "alloc"))]
impl Text for alloc::string::String {
    fn try_push_str(&mut self, text: &str) -> Result<(), Full> {
        self.push_str(text);
        Ok(())
    }
}
