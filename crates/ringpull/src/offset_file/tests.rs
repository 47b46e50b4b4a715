use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::directory::OffsetDirectory;
use super::*;

const VERSION_1: &str = include_str!("../../tests/fixtures/offsets-v1");

fn open(dir: &TempDir) -> Result<OffsetFile, OffsetFileError> {
    fs::create_dir_all(dir.path().join("g")).unwrap();
    OffsetFile::open(dir.path().join("g/offsets"))
}

fn addresses(list: &str) -> Vec<String> {
    list.split(';').map(str::to_owned).collect()
}

fn start(dir: &TempDir, name_servers: &str) -> Result<OffsetDirectory, OffsetFileError> {
    OffsetDirectory::open(dir.path(), "g", None, &addresses(name_servers))
}

/// One run against a cluster: it returns the position that it finds, and stores `offset`.
fn run(dir: &TempDir, name_servers: &str, brokers: &str, offset: u64) -> Option<u64> {
    let mut offsets = start(dir, name_servers).unwrap();
    let file = offsets.file(&addresses(brokers)).unwrap();
    let found = file.get("T", "b", 0);
    file.set("T", "b", 0, offset);
    file.save().unwrap();
    found
}

fn import(dir: &TempDir, java: &Path) -> Result<(), OffsetFileError> {
    start(dir, "n:1")?.import_java(java)
}

fn position(dir: &TempDir) -> Option<u64> {
    open(dir).unwrap().get("T", "b", 0)
}

/// A directory in which each of `offsets` was saved in turn, and the path of its current copy.
fn saved(offsets: &[u64]) -> (TempDir, PathBuf) {
    let dir = tempdir().unwrap();
    let mut file = open(&dir).unwrap();
    for &offset in offsets {
        file.set("T", "b", 0, offset);
        file.save().unwrap();
    }
    (dir, file.path)
}

fn java_file(key_start: &str, offsets: [i64; 2]) -> String {
    let entries = [0, 1].map(|id| {
        format!(
            "{key_start}\n\t\t\t\"brokerName\":\"b\",\n\t\t\t\"queueId\":{id},\n\t\t\t\"topic\":\"T\"\n\t\t}}:{}",
            offsets[id]
        )
    });
    format!("{{\n\t\"offsetTable\":{{{}\n\t}}\n}}", entries.join(","))
}

#[test]
fn positions_survive_a_restart() {
    assert_eq!(position(&saved(&[]).0), None);
    assert_eq!(position(&saved(&[5, 9]).0), Some(9));
}

#[test]
fn version_1_is_read_and_written_unchanged() {
    let (dir, path) = saved(&[]);
    fs::write(&path, VERSION_1).unwrap();
    // A mistyped name server must not take the file from its cluster.
    start(&dir, "typo:1").unwrap();
    let mut offsets = start(&dir, "n:1").unwrap();
    let file = offsets.file(&addresses("b:1")).unwrap();
    file.save().unwrap();
    assert_eq!(file.get("orders", "broker-a", 1), Some(7));
    assert_eq!(file.get("ns%orders", "broker é", 3), Some(u64::MAX));
    assert_eq!(fs::read_to_string(path).unwrap(), VERSION_1);
}

#[test]
fn a_newer_version_is_refused_and_left_alone() {
    let (dir, path) = saved(&[5, 9]);
    fs::write(&path, b"ringpull-offsets 2\n\xff").unwrap();
    let error = open(&dir).unwrap_err();
    assert!(matches!(
        error,
        OffsetFileError::NewerVersion { version: 2, .. }
    ));
    assert_eq!(fs::read(path).unwrap(), b"ringpull-offsets 2\n\xff");
}

#[test]
fn a_second_consumer_needs_its_own_instance() {
    let dir = tempdir().unwrap();
    let first = start(&dir, "n:1").unwrap();
    let second = start(&dir, "m:1;n:1");
    assert!(matches!(second, Err(OffsetFileError::Locked { .. })));
    OffsetDirectory::open(dir.path(), "g", Some("../a.bak"), &addresses("n:1")).unwrap();
    assert!(dir.path().join("g/offsets@+2e+2e+2fa+2ebak").exists());
    drop(first);
    start(&dir, "n:1").unwrap();
}

#[test]
fn a_cluster_is_known_by_any_address_of_its_last_run() {
    let dir = tempdir().unwrap();
    assert_eq!(run(&dir, "n:1;n:2", "b:1;b:2", 1), None);
    assert_eq!(run(&dir, "other:1", "other:2", 100), None);
    for (offset, name_servers, brokers) in [
        (1, "N:2;n:1", "b:1;b:2"),
        (2, "n:3;n:2", "b:3;b:4"),
        (3, "alias:1", "b:4"),
        (4, "alias:1", "b:5"),
    ] {
        assert_eq!(run(&dir, name_servers, brokers, offset + 1), Some(offset));
    }
    assert_eq!(run(&dir, "other:1", "other:2", 101), Some(100));
}

#[test]
fn two_clusters_may_start_together() {
    let dir = tempdir().unwrap();
    let mut waiting = start(&dir, "n:1").unwrap();
    assert_eq!(run(&dir, "other:1", "other:2", 100), None);
    let file = waiting.file(&addresses("b:1")).unwrap();
    assert_eq!(file.get("T", "b", 0), None);
}

#[test]
fn a_cluster_that_has_moved_altogether_can_be_given_its_positions() {
    let dir = tempdir().unwrap();
    let path = |name| dir.path().join("g").join(name);
    run(&dir, "n:1", "b:1", 5);
    fs::remove_file(path("offsets.cluster")).unwrap();
    assert_eq!(run(&dir, "n:2", "b:2", 6), Some(5));

    // Or afterwards, as the warning advises.
    assert_eq!(run(&dir, "n:3", "b:3", 9), None);
    fs::copy(path("offsets"), path("offsets.2")).unwrap();
    assert_eq!(run(&dir, "n:3", "b:3", 9), Some(6));
}

#[test]
fn death_at_any_step_of_a_save_keeps_a_position() {
    for (steps, expected) in [9, 9, 9, 12, 12].into_iter().enumerate() {
        let (dir, path) = saved(&[5, 9]);
        let mut file = open(&dir).unwrap();
        // What an earlier death in the middle of the write left behind.
        fs::write(path.with_added_extension("new"), "ringpull-off").unwrap();
        file.set("T", "b", 0, 12);
        let text = format::write(&file.positions);
        for &step in &SaveStep::ALL[..steps] {
            file.take_step(step, &text).unwrap();
        }
        drop(file);
        assert_eq!(position(&dir), Some(expected), "after {steps} steps");
    }
}

#[test]
fn the_backup_never_skips() {
    for (offsets, expected) in [(&[5][..], 5), (&[5, 9], 5), (&[5, 9, 2], 2)] {
        let (dir, path) = saved(offsets);
        // Twice, since recovery must not put the damaged copy in the backup's place.
        for _ in 0..2 {
            fs::write(&path, "ringpull-offsets 1\nT b 0 9").unwrap();
            assert_eq!(position(&dir), Some(expected));
        }
    }
}

#[test]
fn damage_to_both_copies_is_an_error() {
    let (dir, path) = saved(&[5, 9]);
    fs::write(path.with_added_extension("bak"), "junk").unwrap();
    fs::write(&path, "").unwrap();
    let error = open(&dir).unwrap_err().to_string();
    assert!(
        error.contains("g/offsets is damaged (it is empty)"),
        "{error}"
    );
    fs::remove_file(path).unwrap();
    assert!(matches!(open(&dir), Err(OffsetFileError::Damaged { .. })));
}

#[test]
fn a_place_that_cannot_be_written_fails_at_once_and_keeps_the_position() {
    let (dir, path) = saved(&[5]);
    // Permissions would not stop a test that runs as root; a directory in the way does.
    let new = path.with_added_extension("new");
    fs::create_dir(&new).unwrap();
    let error = open(&dir).unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot write {}", new.display())));
    fs::remove_dir(new).unwrap();
    assert_eq!(position(&dir), Some(5));
}

#[test]
fn every_truncation_is_noticed() {
    for len in 0..VERSION_1.len() {
        let parsed = format::parse(&VERSION_1.as_bytes()[..len]);
        assert!(matches!(parsed, Err(Unreadable::Damaged(_))), "{len}");
    }
    let java = java_file("{", [12, 70]);
    for len in 0..java.len() {
        assert!(java::parse(&java.as_bytes()[..len]).is_err(), "{len}");
    }
}

#[test]
fn java_fills_only_unknown_queues() {
    for key_start in ["{", "\n\t\t{", "\r\n\t\t{"] {
        let (dir, _) = saved(&[5]);
        let java = dir.path().join("offsets.json");
        fs::write(
            &java,
            format!("\u{feff}{}\n", java_file(key_start, [12, 7])),
        )
        .unwrap();
        import(&dir, &java).unwrap();
        let file = open(&dir).unwrap();
        assert_eq!([0, 1].map(|id| file.get("T", "b", id)), [Some(5), Some(7)]);
    }
}

#[test]
fn java_falls_back_to_its_backup_or_fails() {
    let (dir, _) = saved(&[]);
    let java = dir.path().join("offsets.json");
    assert!(matches!(
        import(&dir, &java),
        Err(OffsetFileError::Io { .. })
    ));
    for content in ["", "{}", "{\"other\":1}"] {
        fs::write(&java, content).unwrap();
        let error = import(&dir, &java).unwrap_err();
        assert!(matches!(error, OffsetFileError::Damaged { .. }), "{error}");
    }
    fs::write(dir.path().join("offsets.json.bak"), java_file("{", [3, 4])).unwrap();
    import(&dir, &java).unwrap();
    assert_eq!(position(&dir), Some(3));
}

#[test]
fn java_s_positions_wait_for_the_file_of_a_second_cluster() {
    let dir = tempdir().unwrap();
    run(&dir, "n:1", "b:1", 5);
    let java = dir.path().join("offsets.json");
    fs::write(&java, java_file("{", [3, 4])).unwrap();
    let mut offsets = start(&dir, "other:1").unwrap();
    offsets.import_java(&java).unwrap();
    let file = offsets.file(&addresses("other:2")).unwrap();
    assert_eq!(file.get("T", "b", 0), Some(3));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_positions_round_trip(positions in any::<Positions>()) {
        prop_assert_eq!(format::parse(format::write(&positions).as_bytes()), Ok(positions));
    }

    #[test]
    fn a_changed_byte_is_noticed(at in 0..VERSION_1.len(), flip in 1..=255u8) {
        let mut bytes = Vec::from(VERSION_1);
        bytes[at] ^= flip;
        prop_assert!(format::parse(&bytes).is_err());
    }

    #[test]
    fn damaged_java_invents_no_queue(at in any::<prop::sample::Index>(), byte: u8) {
        let mut bytes = java_file("{", [12, 7]).into_bytes();
        *at.get_mut(&mut bytes) = byte;
        prop_assert!(java::parse(&bytes).map_or(true, |positions| positions.len() <= 2));
    }
}

#[test]
fn a_logical_queue_resumes_from_what_was_stored_under_its_broker_s_name() {
    let (dir, _) = saved(&[7]);
    let mut file = open(&dir).unwrap();
    file.set("U", "b", 1, 3);
    let of_queue = |file: &OffsetFile, id| file.get("T", "__syslo__global__", id);
    assert_eq!((of_queue(&file, 0), of_queue(&file, 1)), (Some(7), None));
    assert_eq!(file.get("T", "other", 0), None);
    file.set("T", "__syslo__global__", 0, 9);
    assert_eq!(of_queue(&file, 0), Some(9));
}
