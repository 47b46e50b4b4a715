//! The command, run as a user runs it, against the mock.

mod bench;
mod consume;
mod dlq;
mod doctor;
mod exec;
mod get;
mod idle;
mod lag;
mod listings;
mod offsets;
mod options;
mod output;
mod pop;
mod produce;
mod support;
mod tail;
