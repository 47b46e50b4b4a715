#![no_main]

#[path = "../../crates/ringpull/src/offset_file/format.rs"]
mod format;
#[path = "../../crates/ringpull/src/offset_file/java.rs"]
mod java;
#[path = "../../crates/ringpull/src/offset_file/positions.rs"]
mod positions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // With a true checksum, which mutation would never find.
    let mut sealed = [b"ringpull-offsets 1\n", bytes, b"\n"].concat();
    sealed.extend(format!("crc32 {:08x}\n", crc32fast::hash(&sealed)).bytes());
    let parsed = [
        format::parse(bytes),
        format::parse(&sealed),
        java::parse(bytes),
    ];
    for positions in parsed.into_iter().flatten() {
        assert_eq!(
            format::parse(format::write(&positions).as_bytes()),
            Ok(positions)
        );
    }
});
