//! Prints the public items in a crate's rustdoc JSON, one on each line.

use std::{env, error::Error};

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: list-api CRATE.json")?;
    // Auto traits stay: a type that stops being `Send` breaks its users.
    let api = public_api::Builder::from_rustdoc_json(path)
        .omit_blanket_impls(true)
        .build()?;
    print!("{api}");
    Ok(())
}
