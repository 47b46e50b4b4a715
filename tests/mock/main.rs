//! The client against the mock: everything that needs no real broker, faults included.

mod access;
mod bad_input;
mod broadcast;
mod consume;
mod containers;
mod control;
mod decoding;
mod filter;
mod handlers;
mod identity;
mod idle;
mod leaving;
mod limits;
mod loss;
mod memory;
mod observation;
mod order;
mod position;
mod recovery;
mod repeats;
mod rig;
mod settings_file;
mod stream;
mod stuck;
mod supervision;
mod undeliverable;
