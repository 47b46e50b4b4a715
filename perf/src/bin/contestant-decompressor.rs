//! The bare decompressor: the documents of *compressed* from memory into one buffer, with the crates
//! that ringpull uses, and with no socket, record or CRC.

use std::path::PathBuf;

use ringpull_perf::contestant::{Failure, Job, Tally};
use ringpull_perf::documents;

/// Gives the number of bytes that it wrote.
type Decoder = Box<dyn FnMut(&[u8], &mut [u8]) -> Result<usize, Failure>>;

fn decoder(codec: &str) -> Result<Decoder, Failure> {
    Ok(match codec {
        "zlib" => {
            let mut state = libdeflater::Decompressor::new();
            Box::new(move |input, output| Ok(state.zlib_decompress(input, output)?))
        }
        "LZ4" => Box::new(|input, output| {
            // Java's frame is a header of 7 bytes, one block after its length, and an end mark.
            let block = input.get(11..input.len().saturating_sub(4));
            let block = block.ok_or("a short LZ4 frame")?;
            Ok(lz4_flex::block::decompress_into(block, output)?)
        }),
        "zstd" => {
            let mut state = zstd::bulk::Decompressor::new()?;
            Box::new(move |input, output| Ok(state.decompress_to_buffer(input, output)?))
        }
        _ => return Err(format!("unknown codec {codec}").into()),
    })
}

fn main() -> Result<(), Failure> {
    let mut job = Job::from_args()?;
    let bodies = documents::read_compressed(&job.require::<PathBuf>("bodies")?)?;
    let mut decode = decoder(&job.require::<String>("codec")?)?;
    let tally = Tally::begin(&mut job)?;
    for unused in ["name-server", "topic", "group"] {
        job.take::<String>(unused)?;
    }
    job.finish()?;

    // The decoders' fast loops stop short of a buffer's end.
    let mut output = vec![0; 2 * documents::BYTES];
    for body in bodies.iter().cycle().take(tally.count() as usize) {
        if decode(body, &mut output)? != documents::BYTES {
            return Err("a document has the wrong size".into());
        }
        tally.record(&output);
    }
    tally.report_when_asked()
}
