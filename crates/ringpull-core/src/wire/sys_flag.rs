//! The bits of a record's system flag.

/// The body is compressed.
pub const COMPRESSED: i32 = 0x1;
/// The producer's address is IPv6.
pub const BORN_HOST_V6: i32 = 0x10;
/// The broker's address is IPv6.
pub const STORE_HOST_V6: i32 = 0x20;
/// The consumer must split the body into entries.
pub const NEED_UNWRAP: i32 = 0x40;
/// The body holds batch entries.
pub const INNER_BATCH: i32 = 0x80;
/// Which codec a compressed body uses.
pub const CODEC_MASK: i32 = 0x700;
/// The codec is the LZ4 frame format.
pub const LZ4: i32 = 0x100;
/// The codec is zstd.
pub const ZSTD: i32 = 0x200;
/// The codec is zlib, as it is when no codec bit is set.
pub const ZLIB: i32 = 0x300;
