//! `ringpull dlq`.

mod find;
mod list;
mod redrive;

/// Look at a group's dead letters, or give them back to it
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    List(list::Args),
    Redrive(redrive::Args),
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    match &args.command {
        Command::List(args) => list::run(args),
        Command::Redrive(args) => redrive::run(args),
    }
}
