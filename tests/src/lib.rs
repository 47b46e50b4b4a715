//! Support for the suites that cross crates.
