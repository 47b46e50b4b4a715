use std::{fs, time::Duration};

use ringpull_mock::{Action, Message, model::code};
use ringpull_tests::{Child, PATIENCE, Signal};

use crate::support::*;

#[test]
fn the_demo_needs_nothing() {
    run(&mut ringpull("demo --count 2000"))
        .succeeds()
        .prints("drain: 2000 messages")
        .prints("p99.9")
        .prints("received: 6000 of 6000 sent, 0 repeated");
}

#[test]
fn a_run_says_what_it_left_and_can_be_repeated() {
    let (mock, dir) = (mock_with(1, 0), tempfile::tempdir().unwrap());
    let mut bench = against(
        &mock,
        "bench -t B --count 3000 --rate 200 --duration 0.5 --size 30",
    );
    bench.current_dir(dir.path());
    run(&mut bench)
        .succeeds()
        .prints("the new topic B")
        .prints("the group ringpull-bench-");
    run(&mut bench)
        .succeeds()
        .prints("drain: 3000 messages of 30 bytes")
        .prints("received: 3100 of 3100 sent")
        .prints("3100 messages in B");
    assert_eq!(mock.messages("B").len(), 6200);
    let histogram = fs::read_to_string(dir.path().join("ringpull-bench.hgrm")).unwrap();
    assert!(
        histogram.ends_with("Total count    =          100]\n"),
        "{histogram}"
    );
}

#[test]
fn a_stall_counts_against_every_message_that_was_due() {
    let (mock, dir) = (mock_with(1, 0), tempfile::tempdir().unwrap());
    let mut first_send = None;
    mock.intercept(move |_, request| match request.code {
        code::SEND | code::SEND_BATCH => {
            let since = first_send
                .get_or_insert_with(std::time::Instant::now)
                .elapsed();
            Action::Delay(Duration::from_secs(3).saturating_sub(since))
        }
        _ => Action::Pass,
    });
    // The sender's window is full long before half of these are due.
    let mut bench = against(&mock, "bench -t T --count 0 --rate 1000 --duration 1");
    let run = run(bench.current_dir(dir.path())).succeeds();
    let median = run
        .stdout
        .split_whitespace()
        .skip_while(|word| *word != "p50")
        .nth(1);
    assert!(median.unwrap().parse::<f64>().unwrap() > 2000.0, "{run:?}");

    // The brokers took 3 s to store what was offered in one.
    let (_, reached) = run
        .stdout
        .split_once("rate: 1000 a second offered, ")
        .unwrap();
    let (reached, _) = reached.split_once(" reached").unwrap();
    assert!(
        (1..=334).contains(&reached.parse::<u32>().unwrap()),
        "{run:?}"
    );
}

#[test]
fn a_topic_in_use_is_refused_unless_forced() {
    let mock = mock_with(2, 0);
    let bench = |options: &str| {
        run(&mut against(
            &mock,
            &format!("bench -t T --rate 0 --count 500 {options}"),
        ))
    };
    bench("").succeeds();
    mock.publish("T", &Message::new("an order")).unwrap();
    bench("--force").succeeds().prints("received: 500 of 500");
    bench("").fails(2, "holds other messages");
    run(&mut against(
        &mock,
        "consume -g billing -t T --from first --count 1 --format json",
    ))
    .succeeds();
    bench("").fails(2, "billing");
    run(&mut against(&mock, "bench -t big --size 4000000")).fails(2, "would store");
    assert_eq!(
        (mock.messages("T").len(), mock.end_offsets("big").len()),
        (1001, 0)
    );
}

#[test]
fn an_interrupted_run_still_reports() {
    let (mock, dir) = (mock_with(1, 0), tempfile::tempdir().unwrap());
    let mut bench = against(&mock, "bench -t T --count 0 --rate 100 --duration 3600");
    let child = Child::spawn(bench.current_dir(dir.path()));
    assert!(mock.wait_until(PATIENCE, |mock| mock.messages("T").len() > 5));
    child.signal(Signal::INT);
    child.wait_for_success(PATIENCE);
    let left = format!(
        "  {} messages in T, until they expire",
        mock.messages("T").len()
    );
    assert!(
        child.stdout_lines().contains(&left),
        "{:?}",
        child.stdout_lines()
    );
}
