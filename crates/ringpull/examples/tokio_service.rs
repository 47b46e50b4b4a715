//! A tokio service: a task for each message, and a graceful shutdown on SIGTERM or Ctrl-C.
//!
//! `cargo run -p ringpull --example tokio_service [NAME_SERVER]`

mod cluster;

use std::error::Error;
use std::io;
use std::time::Duration;

use ringpull::{Messages, Ticket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

const MAX_TASKS: usize = 64;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let (builder, _mock) = cluster::orders()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (consumer, messages) = builder.retry_start(true).start_stream().await?;
    let serving = tokio::spawn(serve(messages));
    println!("{}; press Ctrl-C to stop", consumer.health());

    let monitor = consumer.monitor();
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        failure = monitor.stopped() => failure?,
    }
    // The tasks run on meanwhile, and the last commit waits for their answers.
    consumer.shutdown_async(Duration::from_secs(10)).await?;
    serving.await?;
    println!("{}", monitor.health());
    Ok(())
}

async fn serve(mut messages: Messages) {
    let mut tasks = JoinSet::new();
    while let Some(ticket) = messages.recv().await {
        tasks.spawn(handle(ticket));
        if tasks.len() >= MAX_TASKS {
            // A task that panics drops its ticket, which retries the message.
            tasks.join_next().await;
        }
    }
}

async fn handle(ticket: Ticket) {
    match bill(ticket.message().body()).await {
        Ok(()) => ticket.ack(),
        Err(error) => {
            eprintln!("{}: {error}", ticket.message().id());
            ticket.retry();
        }
    }
}

/// Stands for a call to another service.
async fn bill(order: &[u8]) -> io::Result<()> {
    let order = str::from_utf8(order).map_err(io::Error::other)?;
    tokio::time::sleep(Duration::from_millis(50)).await;
    println!("billed {order:?}");
    Ok(())
}
