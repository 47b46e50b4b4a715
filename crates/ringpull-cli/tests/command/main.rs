//! The command, run as a user runs it, against the mock.

mod bench;
mod consume;
mod doctor;
mod lag;
mod options;
mod produce;
mod support;
mod tail;
