use std::{collections::BTreeMap, fs};

use ringpull_mock::{Message, model::code};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};

use crate::support::*;

#[test]
fn count_is_exact_and_the_next_run_goes_on_from_there() {
    for options in ["", "--workers 4", "--workers 0", "--orderly"] {
        let mock = mock_with(4, 5000);
        let (mut numbers, mut left) = (Vec::new(), 5000);
        for count in [0, 1, 33, 1966, 3000] {
            let run = run(&mut consume(&mock, &format!("--count {count} {options}"))).succeeds();
            let logged = run
                .stderr
                .lines()
                .filter(|it| !it.contains("override --from"));
            assert_eq!(
                (run.numbers().len() as u64, &*String::from_iter(logged)),
                (count, ""),
                "{options}"
            );
            numbers.extend(run.numbers());
            left -= count;
            assert_eq!(mock.backlog("g", "T"), left, "{options}");
        }
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..5000), "{options}");
        assert_eq!(mock.request_count(code::SEND_BACK), 0);
    }
}

#[test]
fn each_queue_prints_in_order_with_any_number_of_workers() {
    for options in [
        "--workers 0",
        "",
        "--workers 4",
        "--orderly --workers 4",
        "--orderly --workers 0",
    ] {
        prints_in_order(options);
    }
}

fn prints_in_order(options: &str) {
    let mock = mock_with(3, 9000);
    let options = format!("--count 9000 {options} --format json");
    let objects = run(&mut consume(&mock, &options)).succeeds().objects();
    let mut next = BTreeMap::new();
    for object in &objects {
        let expected = next.entry(object["queue_id"].as_u64()).or_insert(0);
        assert_eq!(object["offset"], *expected);
        *expected += 1;
    }
    assert_eq!(Vec::from_iter(next.into_values()), [3000; 3]);
}

#[test]
fn it_starts_at_the_end_prints_at_once_and_stops_on_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let mock = mock_with(1, 3);
        let child = Child::spawn(&mut against(&mock, "consume -g g -t T --filter a||b"));
        assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 0));
        for tag in ["a", "c", "b"] {
            mock.publish("T", &Message::new(tag).with_tag(tag)).unwrap();
        }
        wait_until("two lines", PATIENCE, || child.stdout_lines() == ["a", "b"]);
        child.signal(signal);
        child.wait_for_success(PATIENCE);
        assert_eq!(mock.backlog("g", "T"), 0);
        assert!(mock.wait_until(PATIENCE, |mock| mock.members("g").is_empty()));
    }
}

#[test]
fn broadcasting_keeps_its_place_in_a_file_that_admits_one_process() {
    let (mock, dir) = (mock_with(1, 10), tempfile::tempdir().unwrap());
    let broadcast = |options: &str| {
        let mut command = consume(&mock, &format!("--broadcast {options}"));
        command.arg("--offset-dir").arg(dir.path());
        command
    };
    let java = dir.path().join("offsets.json");
    fs::write(
        &java,
        r#"{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"T"}:2}}"#,
    )
    .unwrap();
    let imported = run(broadcast("--count 3")
        .arg("--import-java-offsets")
        .arg(java))
    .succeeds();
    assert_eq!(imported.numbers(), [2, 3, 4]);

    let holder = Child::spawn(&mut broadcast(""));
    wait_until("the rest", PATIENCE, || {
        holder.stdout_lines() == ["5", "6", "7", "8", "9"]
    });
    run(&mut broadcast("")).fails(1, "in use by another consumer");
    assert_eq!(
        run(&mut broadcast("--instance other --count 10"))
            .succeeds()
            .numbers()
            .len(),
        10
    );
    assert!(mock.committed_offsets("g", "T").is_empty());
}

#[test]
fn lag_and_doctor_see_members_share_by_the_chosen_strategy() {
    let mock = mock_with(4, 0);
    let member = |name| {
        Child::spawn(&mut consume(
            &mock,
            &format!("--strategy circle --instance {name}"),
        ))
    };
    let _members = ["a", "b"].map(member);
    wait_until("alternating owners", PATIENCE, || {
        let rows = run(&mut against(&mock, "lag -g g -t T --format json")).objects();
        let owners = rows
            .iter()
            .flat_map(|row| row["owners"].as_array())
            .flatten();
        String::from_iter(owners.filter_map(|id| id.as_str()?.chars().last())) == "abab"
    });
    run(&mut against(&mock, "doctor -g g"))
        .succeeds()
        .prints("subscribe alike");

    let _twin = member("a");
    wait_until("the equal ids", PATIENCE, || {
        run(&mut against(&mock, "doctor -g g"))
            .stdout
            .contains("-a is used by several connections")
    });
}

#[test]
fn bad_settings_are_named() {
    let (mock, (_listener, silent)) = (mock_with(1, 0), silent_server());
    run(&mut consume(&mock, "--cores 4000")).fails(2, "4000");
    run(&mut consume(&mock, "-t a.b")).fails(2, "a.b");
    run(&mut consume(&mock, "--filter ||")).fails(2, "||");
    run(&mut consume(&mock, "--offset-dir x")).fails(2, "--broadcast");
    run(&mut consume(&mock, "--sql a>1")).fails(1, "enablePropertyFilter");
    run(&mut consume(&mock, &format!("-n {silent}"))).fails(3, &silent);
}
