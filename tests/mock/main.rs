//! The client against the mock: everything that needs no real broker, faults included.

mod consume;
mod leaving;
mod rig;
