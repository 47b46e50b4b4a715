//! `ringpull consume` into a file. Both contestants are timed from outside, by the file's growth.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::throughput::{backlog, sized, steady_figures};
use crate::bench::{Bench, Heat};
use crate::body;
use crate::contestant::now_ns;
use crate::launcher::{Seat, sibling};
use crate::process::{Job, Owned, PATIENCE, Reading};
use crate::results::Round;
use crate::roster::{Aim, Client};
use crate::servers::DEFAULT_CAP;

const BODY: usize = 128;

pub(super) fn into_file(bench: &mut Bench<'_>) -> Result<()> {
    let (aim, seat) = (Aim::Throughput { cap: DEFAULT_CAP }, Seat::Shared);
    let heat = Heat {
        name: "128 B × 32",
        lineup: "ringpull java",
        aim,
        seat,
        paced: true,
    };
    bench.contest(&heat, |bench, contestant, rate| {
        let shape = backlog(bench.plan, BODY, DEFAULT_CAP);
        let messages = sized(bench.plan, rate.unwrap_or(200_000.0));
        let job = bench.broker()?.tail(shape, messages)?;
        let file = tempfile::NamedTempFile::new()?;
        let round = if contestant.client == Client::Ringpull {
            let mut command = Command::new(sibling("ringpull")?);
            command.args([
                "consume",
                "-n",
                &job.name_server,
                "-g",
                &job.group,
                "-t",
                &job.topic,
            ]);
            command.args(["--from", "first", "--count", &job.count().to_string()]);
            // The Java contestant does not sync its file either.
            command.arg("--no-sync");
            let log = File::create(bench.launcher.log("command"))?;
            command
                .stdin(Stdio::null())
                .stdout(file.reopen()?)
                .stderr(log);
            let child = Owned(command.spawn()?);
            time_growth(file.path(), &job, child.0.id())?
        } else {
            let job = job.clone().with(format!("file={}", file.path().display()));
            let turn = bench.launcher.start(contestant, seat, &job)?;
            let round = time_growth(file.path(), &job, turn.pid())?;
            bench.launcher.finish(turn)?;
            round
        };
        verify_lines(file.path(), &job)?;
        Ok(round)
    });
    Ok(())
}

fn time_growth(file: &Path, job: &Job, writer: u32) -> Result<Round> {
    let reach = |wanted: u32| {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let lines = (file.metadata()?.len() / (BODY as u64 + 1)) as u32;
            if lines >= wanted {
                return Ok((lines, Reading::take(writer, now_ns())?));
            }
            ensure!(
                Instant::now() < deadline,
                "stalled: {lines} of {wanted} lines"
            );
            sleep(Duration::from_millis(2));
        }
    };
    let ((warm_lines, warm), (_, done)) = (reach(job.warm)?, reach(job.count())?);
    steady_figures(job.count().saturating_sub(warm_lines), warm, done)
}

fn verify_lines(file: &Path, job: &Job) -> Result<()> {
    let mut starts = Vec::new();
    for line in BufReader::new(File::open(file)?).split(b'\n') {
        let line = line?;
        ensure!(
            line.len() == BODY,
            "wrote a line of {} bytes, not {BODY}",
            line.len()
        );
        starts.extend(line.first_chunk::<8>().copied());
    }
    body::verify(
        &job.messages,
        job.content,
        starts.len() as u32,
        Some(body::checksum(starts.into_iter())),
    )
}
