//! The program behind `perf/run`.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match ringpull_perf::run(&ringpull_perf::Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("perf/run: {error:#}");
            ExitCode::FAILURE
        }
    }
}
