//! The files that the user named for results. No other file is written.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use super::{baseline::Baseline, plot, report, results::Results};
use crate::{exit::Usage, log};

const RATE_MARK: &str = "{rate}";

enum Content {
    Plot,
    /// Of one rate, or of all.
    Histograms(Option<u64>),
}

struct Output {
    path: PathBuf,
    content: Content,
    /// We made it only to see that we can, so it goes again if it stays empty.
    is_new: bool,
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_new && self.path.metadata().is_ok_and(|it| it.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub(super) struct Files(Vec<Output>);

/// Tells one regular file from another, whatever links lead to it.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.metadata().ok().filter(|it| it.is_file())?;
    Some((metadata.dev(), metadata.ino()))
}

impl Files {
    /// Finds out now that each can be written, and without emptying an earlier result.
    pub(super) fn reserve(
        plot: Option<&Path>,
        hgrm: Option<&str>,
        rates: &[u64],
        baseline: Option<&Path>,
    ) -> anyhow::Result<Self> {
        if let Some(plot) = plot {
            if rates.is_empty() {
                bail!(Usage(
                    "--plot draws latencies, and --rate 0 measures none".into()
                ));
            }
            if plot
                .extension()
                .is_some_and(|it| !it.eq_ignore_ascii_case("svg"))
            {
                bail!(Usage(format!(
                    "--plot writes SVG, and {} is not named so",
                    plot.display()
                )));
            }
        }
        let mut wanted = Vec::from_iter(plot.map(|path| (path.to_owned(), Content::Plot)));
        match hgrm.filter(|_| !rates.is_empty()) {
            Some(name) if name.contains(RATE_MARK) => wanted.extend(rates.iter().map(|&rate| {
                let path = name.replace(RATE_MARK, &rate.to_string());
                (path.into(), Content::Histograms(Some(rate)))
            })),
            name => wanted.extend(name.map(|name| (name.into(), Content::Histograms(None)))),
        }

        let (mut outputs, mut taken) = (Vec::new(), Vec::from_iter(baseline.and_then(identity)));
        for (path, content) in wanted {
            let is_new = path.symlink_metadata().is_err();
            let refuse = |cause: &str| Usage(format!("cannot write {}: {cause}", path.display()));
            let opened = File::options().append(true).create(true).open(&path);
            opened.map_err(|cause| refuse(&cause.to_string()))?;
            match identity(&path) {
                Some(it) if taken.contains(&it) => {
                    bail!(refuse("another option names that file too"))
                }
                it => taken.extend(it),
            }
            outputs.push(Output {
                path,
                content,
                is_new,
            });
        }
        Ok(Self(outputs))
    }

    /// A file for which there are no figures stays as it was.
    pub(super) fn write(
        self,
        results: &Results,
        baseline: Option<&Baseline>,
    ) -> anyhow::Result<()> {
        for output in &self.0 {
            let text = match output.content {
                Content::Plot if results.latency.is_empty() => continue,
                Content::Plot => plot::draw(results, baseline)?,
                Content::Histograms(rate) => histograms(results, rate),
            };
            if !text.is_empty() {
                let path = output.path.display();
                fs::write(&output.path, text).with_context(|| format!("cannot write {path}"))?;
                log::note(format!("wrote {path}"));
            }
        }
        Ok(())
    }
}

fn histograms(results: &Results, rate: Option<u64>) -> String {
    let points = results.latency.iter();
    let points =
        Vec::from_iter(points.filter(|it| rate.is_none_or(|rate| rate == it.offered_per_s)));
    let mut text = String::new();
    for point in &points {
        if points.len() > 1 {
            text += &format!("#[Offered = {} a second]\n", point.offered_per_s);
        }
        text += &report::hgrm(&point.histogram);
    }
    text
}
