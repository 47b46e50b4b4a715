//! The command, run as a user runs it, against the mock.

mod bench;
mod consume;
mod doctor;
mod exec;
mod idle;
mod lag;
mod options;
mod output;
mod produce;
mod support;
mod tail;
