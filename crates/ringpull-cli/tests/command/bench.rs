use std::{fs, time::Duration};

use ringpull_mock::{
    Action, Message, Mock,
    model::{Frame, code},
};
use ringpull_tests::{Child, PATIENCE, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

fn files(dir: &TempDir) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// Runs `bench -t B` in `dir`.
fn bench_in(mock: &Mock, dir: &TempDir, options: &str) -> Run {
    run(against(mock, &format!("bench -t B {options}")).current_dir(dir))
}

/// The one object that a run printed.
fn object(run: &Run) -> Value {
    serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"))
}

/// An earlier run at 100 a second.
fn baseline(consumed_per_s: f64, latency_ms: f64) -> Value {
    let point = json!({
        "offered_per_s": 100, "consumed_per_s": consumed_per_s, "p50_ms": latency_ms, "p99_ms": latency_ms,
    });
    json!({"size": 128.0, "senders": 1, "cores": [], "workers": 1, "latency": [point], "complete": true})
}

const ONE_POINT: &str = "--count 0 --rate 100 --duration 0.1";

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
    assert_eq!(files(&dir), [""; 0]);
    run(bench.args(["--hgrm", "latency.hgrm"]))
        .succeeds()
        .prints("drain: 3000 messages of 30 bytes")
        .prints("received: 3100 of 3100 sent")
        .prints("3100 messages in B");
    assert_eq!(mock.messages("B").len(), 6200);
    let histogram = fs::read_to_string(dir.path().join("latency.hgrm")).unwrap();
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
    let mut bench = against(&mock, "bench -t T --count 0 --rate 1000 --duration 1");
    let run = run(bench.current_dir(dir.path()))
        .succeeds()
        .prints("saturated");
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

#[test]
fn a_curve_is_one_object_a_plot_and_a_histogram_for_each_rate() {
    let (mock, dir) = (mock_with(1, 0), tempfile::tempdir().unwrap());
    let options = "--count 2000 --rate 100,1000 --duration 0.3 --senders 3 --workers 0";
    let outputs = "--format json --plot curve.svg --hgrm at-{rate}.hgrm";
    let first = bench_in(&mock, &dir, &format!("{options} {outputs}")).succeeds();
    let results = object(&first);
    let totals = ["senders", "sent", "received", "repeated"].map(|key| &results[key]);
    assert_eq!(totals, [3, 2330, 2330, 0], "{results}");
    assert_eq!(results["drain"]["messages"], 2000);
    let points = results["latency"].as_array().unwrap();
    assert_eq!(points.len(), 2);
    for (point, (rate, messages)) in points.iter().zip([(100.0, 30.0), (1000.0, 300.0)]) {
        let figure = |key: &str| point[key].as_f64().unwrap();
        assert_eq!(
            (figure("offered_per_s"), figure("messages")),
            (rate, messages)
        );
        for key in ["sent_per_s", "consumed_per_s"] {
            assert!(figure(key) > 0.0 && figure(key) <= rate, "{point}");
        }
        let percentiles = ["p50_ms", "p90_ms", "p99_ms", "p999_ms", "max_ms"].map(figure);
        assert!(percentiles[0] > 0.0 && percentiles.is_sorted(), "{point}");
        assert!(point["saturated"].is_boolean());
    }
    assert_eq!(files(&dir), ["at-100.hgrm", "at-1000.hgrm", "curve.svg"]);
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    assert!(read("at-1000.hgrm").ends_with(" 300]\n"));
    let svg = read("curve.svg");
    for text in ["<svg", "p99.9", "100/s", "1000/s"] {
        assert!(svg.contains(text), "no {text} in {svg}");
    }

    // What a run prints is a baseline for the next.
    fs::write(dir.path().join("earlier.json"), &first.stdout).unwrap();
    bench_in(
        &mock,
        &dir,
        &format!("{options} --baseline earlier.json --plot curve.svg"),
    )
    .succeeds()
    .prints("OFFERED/S")
    .prints("messages_per_s of the drain")
    .prints("p99_ms at 1000 a second");
    assert!(read("curve.svg").contains("baseline p99"));
}

#[test]
fn a_consumer_that_falls_behind_saturates_the_rate_and_the_curve_goes_on() {
    let (mock, dir) = (mock_with(1, 0), tempfile::tempdir().unwrap());
    mock.intercept(|_, request| match request.code {
        code::PULL => Action::Delay(Duration::from_millis(300)),
        _ => Action::Pass,
    });
    let options = "--count 0 --rate 500,10 --duration 0.2 --queues 1 --format json --plot p.svg";
    let results = object(&bench_in(&mock, &dir, options).succeeds());
    let point = &results["latency"][0];
    assert_eq!(point["saturated"], true, "{results}");
    assert!(
        point["consumed_per_s"].as_f64().unwrap() < 350.0,
        "{results}"
    );
    assert_eq!(results["latency"][1]["messages"], 2);
    assert!(
        fs::read_to_string(dir.path().join("p.svg"))
            .unwrap()
            .contains("500/s, saturated")
    );
}

#[test]
fn a_threshold_fails_only_a_run_that_is_worse() {
    let (mock, dir) = (mock_with(1, 0), tempfile::tempdir().unwrap());
    let against = |baseline: Value, options: &str| {
        // As PowerShell's `>` saves it.
        let text = format!("\u{feff}{baseline:#}\r\n");
        let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        fs::write(dir.path().join("b.json"), bytes).unwrap();
        bench_in(
            &mock,
            &dir,
            &format!("{ONE_POINT} --baseline b.json {options}"),
        )
    };
    against(baseline(0.001, 1e7), "--threshold 10%").succeeds();
    against(baseline(1e6, 0.001), "")
        .succeeds()
        .prints("p50_ms at 100 a second");
    against(baseline(1e6, 1e7), "--threshold 10")
        .fails(1, "consumed_per_s at 100 a second went from");

    let slower = against(baseline(0.001, 0.001), "--threshold 10 --format json");
    let results = object(&slower.fails(1, "p99_ms at 100 a second went from 0.001 to"));
    let regressed = results["comparison"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["regressed"]);
    assert_eq!(Vec::from_iter(regressed), [false, true, true]);
}

#[test]
fn a_bad_baseline_or_output_is_refused_before_anything_is_sent() {
    let (mock, dir) = (mock_with(1, 0), tempfile::tempdir().unwrap());
    let with = |key: &str, value: Value| {
        let mut baseline = baseline(100.0, 1.0);
        baseline[key] = value;
        baseline.to_string()
    };
    let good = with("size", json!(128));
    for (text, options, cause) in [
        ("", "", "is empty"),
        ("drain: 5 messages", "", "line 1"),
        (&with("complete", json!(false)), "", "interrupted"),
        (&with("latency", json!([])), "", "shares neither"),
        (&baseline(100.0, 0.0).to_string(), "", "a latency of 0"),
        (&good, "--hgrm ./b.json", "names that file too"),
        (&good, "--plot p.svg --hgrm p.svg", "names that file too"),
        (&good, "--plot p.png", "writes SVG"),
        (&good, "--plot p.svg --hgrm no/such/folder", "cannot write"),
    ] {
        fs::write(dir.path().join("b.json"), text).unwrap();
        bench_in(
            &mock,
            &dir,
            &format!("{ONE_POINT} --baseline b.json {options}"),
        )
        .fails(2, cause);
        assert_eq!(files(&dir), ["b.json"]);
        assert_eq!(fs::read_to_string(dir.path().join("b.json")).unwrap(), text);
    }
    bench_in(&mock, &dir, "--threshold 10").fails(2, "--baseline");
    bench_in(&mock, &dir, "--rate 20,000").fails(2, "commas separate rates");
    assert!(mock.end_offsets("B").is_empty());
}

#[test]
fn cleanup_deletes_only_what_the_run_created() {
    let (mock, dir) = (mock_with(2, 0), tempfile::tempdir().unwrap());
    let names = |listing: &str| json!(json_of(&mock, listing)).to_string();
    let options = format!("{ONE_POINT} --cleanup --format json");
    let results = object(&bench_in(&mock, &dir, &options).succeeds());
    assert_eq!(
        (&results["left"], &results["received"]),
        (&json!([]), &json!(10))
    );
    assert!(mock.end_offsets("B").is_empty());

    mock.create_topic("B", 2).unwrap();
    let results = object(&bench_in(&mock, &dir, &options).succeeds());
    assert_eq!(
        results["left"],
        json!(["12 messages in B, until they expire"])
    );
    assert_eq!(mock.messages("B").len(), 12);
    assert!(!names("groups").contains("ringpull-bench"));

    mock.intercept(|_, request| match request.code {
        code::DELETE_GROUP => Action::Reply(Frame::new(code::NO_PERMISSION)),
        _ => Action::Pass,
    });
    let refused = bench_in(&mock, &dir, &options).fails(4, "cannot delete the group");
    assert!(
        object(&refused)["left"]
            .to_string()
            .contains("the group ringpull-bench-")
    );
    assert!(names("groups").contains("ringpull-bench"));
}
