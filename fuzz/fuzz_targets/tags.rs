#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringpull_fuzz::tags(bytes);
});
