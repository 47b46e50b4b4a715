//! The options that say where a consumer runs.

use ringpull::Builder;

/// Far above any machine, and small enough that a typing mistake fills no memory.
const CPUS_MAX: usize = 4096;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Threads")]
pub(crate) struct ThreadArgs {
    /// Run one pinned pull loop on each of these CPUs, as in 2,4-6 [default: one loop]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus)]
    cores: Option<Cpus>,

    /// How many threads handle messages; 0 handles them on the pull loops, which then wait for them
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) workers: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Cpus(Vec<usize>);

impl ThreadArgs {
    /// The CPUs that were named.
    pub(crate) fn cores(&self) -> &[usize] {
        self.cores.as_ref().map_or(&[], |Cpus(cpus)| cpus)
    }

    pub(crate) fn apply(&self, mut builder: Builder) -> Builder {
        if let Some(Cpus(cpus)) = &self.cores {
            builder = builder.cores(cpus.iter().copied());
        }
        match self.workers {
            0 => builder.inline(),
            count => builder.workers(count),
        }
    }
}

fn parse_cpus(list: &str) -> Result<Cpus, String> {
    let mut cpus = Vec::new();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match [first, last].map(|cpu| cpu.trim().parse::<usize>()) {
            [Ok(first), Ok(last)] if first <= last && last - first < CPUS_MAX - cpus.len() => {
                cpus.extend(first..=last)
            }
            _ => {
                return Err(format!(
                    "{item:?} is neither a CPU nor a range of them, as in 2,4-6"
                ));
            }
        }
    }
    Ok(Cpus(cpus))
}

#[test]
fn cpus_are_listed_as_for_taskset() {
    assert_eq!(parse_cpus("2, 4-6"), Ok(Cpus(vec![2, 4, 5, 6])));
    for list in ["", "1,", "3-1", "-1", "0-99999999999"] {
        assert!(parse_cpus(list).is_err(), "{list}");
    }
}
