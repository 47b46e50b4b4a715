//! Checks that imports point down the layers in `order.txt`, and form no circle between files.
//!
//! It reads the source and builds nothing, so it sees the code of every feature. Code under
//! `#[cfg(test)]` may import anything.

mod imports;
mod modules;
mod rules;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};

fn main() -> Result<ExitCode> {
    let order = std::env::args()
        .nth(1)
        .context("usage: layers ORDER_FILE")?;
    let order = std::fs::read_to_string(&order).context(order)?;
    let faults = rules::check(Path::new(""), &order)?;
    if faults.is_empty() {
        println!("Every import points down the layers, and none closes a circle.");
        return Ok(ExitCode::SUCCESS);
    }
    let faults = faults.join("\n");
    writeln!(
        std::io::stdout(),
        "{faults}\nCONTRIBUTING.md has the layer rule."
    )?;
    Ok(ExitCode::FAILURE)
}
