//! Serves `/metrics` for Prometheus and `/ready` for a probe, on a free loopback port.
//!
//! `cargo run -p ringpull --features metrics --example prometheus [NAME_SERVER]`

mod cluster;

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ringpull::{Message, Monitor, Outcome};

fn main() -> Result<(), Box<dyn Error>> {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let (builder, _mock) = cluster::orders()?;
    let builder = builder.publish_metrics(Duration::from_secs(5));
    let consumer = builder.start(|_: &Message<'_>| Outcome::Ack)?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("http://{}/metrics", listener.local_addr()?);
    for connection in listener.incoming() {
        if let Err(error) = answer(&connection?, &prometheus, &consumer.monitor()) {
            eprintln!("a request failed: {error}");
        }
    }
    Ok(())
}

/// A service would add these two routes to the HTTP server that it has.
fn answer(
    mut connection: &TcpStream,
    prometheus: &PrometheusHandle,
    monitor: &Monitor,
) -> io::Result<()> {
    connection.set_read_timeout(Some(Duration::from_secs(1)))?;
    let lines = BufReader::new(connection.take(8192)).lines();
    let head: Vec<_> = lines
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let (status, body) = match head.first().and_then(|line| line.split(' ').nth(1)) {
        Some("/metrics") => ("200 OK", prometheus.render()),
        Some("/ready") => match monitor.health() {
            health if health.is_ready() => ("200 OK", format!("{health}\n")),
            health => ("503 Service Unavailable", format!("{health}\n")),
        },
        _ => ("404 Not Found", String::new()),
    };
    write!(
        connection,
        "HTTP/1.0 {status}\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n{body}"
    )
}
