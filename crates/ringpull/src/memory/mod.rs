//! The memory budget, and decompression.

pub(crate) mod budget;
pub(crate) mod decompress;
