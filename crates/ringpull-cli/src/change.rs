//! What the subcommands that change a group share: a plan comes first, and only `--yes` acts.

use std::io;

use crate::{log, table};

#[derive(Debug, clap::Args)]
pub(crate) struct ChangeArgs {
    /// Carry the plan out; without this it is only printed
    #[arg(long)]
    yes: bool,

    /// How to print the plan and the result
    #[arg(long, value_enum, default_value_t = table::Format::Table)]
    pub(crate) format: table::Format,
}

impl ChangeArgs {
    /// Prints the plan, and tells whether to act on it.
    pub(crate) fn propose(&self, plan: &str) -> io::Result<bool> {
        self.print(plan)?;
        if !self.yes {
            log::note("nothing was changed; add --yes to do this");
        }
        Ok(self.yes)
    }

    /// A closed pipe elsewhere ends a run with success. Here that would claim a change that was not
    /// made, or hide its failure, so the work goes on without a reader.
    pub(crate) fn print(&self, lines: &str) -> io::Result<()> {
        match table::print(lines) {
            Err(error) if self.yes && error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            printed => printed,
        }
    }
}
