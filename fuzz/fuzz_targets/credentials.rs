#![no_main]

// The command's parser names the type by its crate.
extern crate self as ringpull;

#[path = "../../crates/ringpull-cli/src/connect/credentials.rs"]
mod file;
#[path = "../../crates/ringpull/src/credentials.rs"]
mod keys;

use keys::Credentials;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // No error quotes the file.
    if let Err(error) = file::parse(&text.replace('$', "hunter2")) {
        assert!(!error.contains("hunter2"));
    }
});
