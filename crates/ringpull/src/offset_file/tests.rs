use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::*;

const VERSION_1: &str = include_str!("../../tests/fixtures/offsets-v1");

fn open(dir: &TempDir) -> Result<OffsetFile, OffsetFileError> {
    OffsetFile::open(dir.path(), "g", None)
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
    let file = open(&dir).unwrap();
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
    let first = open(&dir).unwrap();
    assert!(matches!(open(&dir), Err(OffsetFileError::Locked { .. })));
    let second = OffsetFile::open(dir.path(), "g", Some("../a.bak")).unwrap();
    assert_eq!(second.path, dir.path().join("g/offsets@+2e+2e+2fa+2ebak"));
    drop(first);
    open(&dir).unwrap();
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
        assert_eq!(open(&dir).unwrap().import_java(&java).unwrap(), 1);
        let file = open(&dir).unwrap();
        assert_eq!([0, 1].map(|id| file.get("T", "b", id)), [Some(5), Some(7)]);
    }
}

#[test]
fn java_falls_back_to_its_backup_or_fails() {
    let (dir, _) = saved(&[]);
    let mut file = open(&dir).unwrap();
    let java = dir.path().join("offsets.json");
    assert!(matches!(
        file.import_java(&java),
        Err(OffsetFileError::Io { .. })
    ));
    for content in ["", "{}", "{\"other\":1}"] {
        fs::write(&java, content).unwrap();
        let error = file.import_java(&java).unwrap_err();
        assert!(matches!(error, OffsetFileError::Damaged { .. }), "{error}");
    }
    fs::write(dir.path().join("offsets.json.bak"), java_file("{", [3, 4])).unwrap();
    assert_eq!(file.import_java(&java).unwrap(), 2);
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
