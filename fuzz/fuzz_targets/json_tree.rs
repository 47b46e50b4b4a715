#![no_main]

#[path = "../../crates/ringpull/src/admin/json.rs"]
mod json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (_, tokenized) = ringpull_fuzz::json(bytes);
    let tree = json::parse(bytes);
    assert!(tree.is_ok() || tokenized != Ok(true));
});
