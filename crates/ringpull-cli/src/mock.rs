//! `ringpull mock`.

use std::{
    io::{self, Write},
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use anyhow::Context;
use ringpull_mock::Mock;

use crate::{exit::Usage, stop::Stop};

/// Run a name server and broker in memory, for trying things out
///
/// It prints the name server's address, and serves until SIGINT or SIGTERM. Topics and groups are
/// created on first use. It checks no credentials and speaks no TLS.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where the name server listens; port 0 picks a free one. Brokers take free ports
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9876", value_parser = resolve)]
    listen: SocketAddr,

    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=26))]
    brokers: u8,

    /// Create this topic at the start; may be repeated
    #[arg(short, long)]
    topic: Vec<String>,

    /// How many queues each --topic has on each broker
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=4096))]
    queues: u32,
}

fn resolve(address: &str) -> Result<SocketAddr, String> {
    let found = address
        .to_socket_addrs()
        .map_err(|error| error.to_string())?;
    let first = found.min_by_key(SocketAddr::is_ipv6);
    first.ok_or_else(|| "the name has no address".into())
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let stop = Stop::on_signals()?;
    let mock = Mock::builder()
        .listen(args.listen)
        .brokers(args.brokers.into())
        .start()
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    for topic in &args.topic {
        mock.create_topic(topic, args.queues)
            .map_err(|refusal| Usage(format!("bad topic {topic:?}: {refusal}")))?;
    }
    if !args.listen.ip().is_loopback() {
        tracing::warn!("other hosts can reach this mock, and it checks no credentials");
    }
    writeln!(io::stdout(), "{}", mock.name_server())?;
    while !stop.wait(Duration::from_secs(3600)) {}
    Ok(())
}
