//! RocketMQ's dialect of JSON, in which a key may also be a bare number or an object.

mod tokenizer;
mod writer;

pub use tokenizer::{MAX_DEPTH, Token, Tokenizer};
pub use writer::Writer;
