//! The memory budget, the buffers that are charged to it, and decompression.

pub(crate) mod budget;
pub(crate) mod buffers;
pub(crate) mod decompress;
