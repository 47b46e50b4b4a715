//! The client against the mock: everything that needs no real broker, faults included.

mod consume;
mod containers;
mod leaving;
mod observation;
mod rig;
mod settings_file;
mod stream;
mod supervision;
