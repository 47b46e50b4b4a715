#![no_main]

#[path = "../../crates/ringpull-cli/src/connect/credentials/file.rs"]
mod file;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let secret = bytes.split(|&byte| byte == b'$');
    let secret = Vec::from_iter(secret).join(&b"hunter2"[..]);
    // Only lines that name a key are read, and mutation would take long to find a name.
    for start in ["", "secretKey", "secretKey: ", "ROCKETMQ_SECRET_KEY="] {
        if let Err(error) = file::parse(&[start.as_bytes(), &secret].concat()) {
            assert!(!error.contains("hunter2"));
        }
    }
});
