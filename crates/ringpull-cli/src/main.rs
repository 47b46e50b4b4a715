//! The `ringpull` command.

mod bench;
mod change;
mod connect;
mod consume;
mod demo;
mod dlq;
mod doctor;
mod exit;
mod failures;
mod get;
mod groups;
mod lag;
mod listing;
mod log;
mod meter;
mod mock;
mod offsets;
mod parallel;
mod print;
mod produce;
mod stop;
mod survey;
mod table;
mod tail;
mod text;
mod threads;
mod time;
mod topics;
mod values;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{ArgAction, CommandFactory, Parser, Subcommand};

/// Consume from Apache RocketMQ, and look after its topics and groups
#[derive(Debug, Parser)]
#[command(name = "ringpull", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Log more to stderr; repeat for still more
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Logging")]
    verbose: u8,

    /// Log errors only
    #[arg(short, long, global = true, help_heading = "Logging")]
    quiet: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    Demo(demo::Args),
    Consume(consume::Args),
    Produce(produce::Args),
    Tail(tail::Args),
    Get(get::Args),
    Topics(topics::Args),
    Groups(groups::Args),
    Lag(lag::Args),
    Doctor(doctor::Args),
    Dlq(dlq::Args),
    Offsets(offsets::Args),
    Bench(bench::Args),
    Mock(mock::Args),
    /// Print a completion script, as in: source <(ringpull completions bash)
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    log::start(cli.verbose, cli.quiet);
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if exit::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(
                io::stderr(),
                "error: {}",
                text::escape(&exit::describe(&error))
            );
            exit::Failure::of(&error).into()
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(args) => demo::run(&args),
        Command::Consume(args) => consume::run(&args),
        Command::Produce(args) => produce::run(&args),
        Command::Tail(args) => tail::run(args),
        Command::Get(args) => get::run(&args),
        Command::Topics(args) => topics::run(&args),
        Command::Groups(args) => groups::run(&args),
        Command::Lag(args) => lag::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Dlq(args) => dlq::run(&args),
        Command::Offsets(args) => offsets::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Mock(args) => mock::run(&args),
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ringpull", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

#[test]
fn the_options_are_consistent() {
    Cli::command().debug_assert();
}
