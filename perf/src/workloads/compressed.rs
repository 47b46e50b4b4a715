//! Backlogs of compressed JSON, on the replay server.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ringpull_core::unstable::wire::sys_flag;

use super::throughput::{PEERS, consume, paced, replayed_job};
use crate::bench::{Bench, Heat};
use crate::body::Content;
use crate::documents;
use crate::launcher::Seat;
use crate::process::Owned;
use crate::roster::{Aim, Client};
use crate::servers::{DEFAULT_CAP, Shape};

/// The case in which contestants may use the server's CPU too.
pub(crate) const TWO_CPUS: &str = "zlib on two CPUs";

pub(super) fn compressed(bench: &mut Bench<'_>) -> Result<()> {
    const OURS: &str = "ringpull ringpull-epoll decompressor";
    // The Go client knows only zlib, and the Rust client takes LZ4 in another format than Java's.
    let [zlib, lz4, zstd] = [PEERS, "java", "java rust"].map(|peers| format!("{OURS} {peers}"));
    let on_one_cpu = |name, lineup| paced(name, lineup, DEFAULT_CAP, Seat::Pinned);
    let sharing = format!("ringpull-inline ringpull-two-loops ringpull-two-workers {PEERS}");
    let on_two_cpus = Heat {
        aim: Aim::TwoCpus,
        ..paced(TWO_CPUS, &sharing, DEFAULT_CAP, Seat::Shared)
    };
    contest(bench, &on_one_cpu("zlib", &zlib), "zlib", sys_flag::ZLIB)?;
    contest(bench, &on_one_cpu("LZ4", &lz4), "LZ4", sys_flag::LZ4)?;
    contest(bench, &on_one_cpu("zstd", &zstd), "zstd", sys_flag::ZSTD)?;
    contest(bench, &on_two_cpus, "zlib", sys_flag::ZLIB)
}

fn contest(bench: &mut Bench<'_>, heat: &Heat<'_>, codec: &str, flag: i32) -> Result<()> {
    if bench.entrants(heat).is_empty() {
        return Ok(());
    }
    let file = tempfile::NamedTempFile::new()?;
    compress(bench, codec, file.path())?;
    let shape = Shape {
        body: documents::BYTES,
        content: Content::Compressed {
            sys_flag: sys_flag::COMPRESSED | flag,
            bodies: documents::read_compressed(file.path())?.leak(),
        },
        ..Shape::of(16, 0)
    };
    bench.contest(heat, |bench, contestant, rate| {
        let mut job = replayed_job(bench, shape, rate)?;
        if contestant.client == Client::Decompressor {
            let bodies = format!("bodies={}", file.path().display());
            job = job.with(bodies).with(format!("codec={codec}"));
        }
        consume(bench, contestant, heat.seat, &job, std::process::id())
    });
    Ok(())
}

/// Has Java's compressor write all the documents to `file`.
fn compress(bench: &Bench<'_>, codec: &str, file: &Path) -> Result<()> {
    let words = bench.launcher.java(Vec::new(), "Compress")?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(codec);
    command.arg(documents::BYTES.to_string()).arg(file);
    let mut java = Owned(command.stdin(Stdio::piped()).spawn()?);
    let mut input = java.0.stdin.take().context("no pipe")?;
    (0..documents::COUNT).try_for_each(|number| input.write_all(&documents::document(number)))?;
    drop(input);
    ensure!(
        java.0.wait()?.success(),
        "Java cannot compress with {codec}"
    );
    Ok(())
}
