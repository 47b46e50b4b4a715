//! `ProcessQueue` against a set of offsets.

use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};
use ringpull_core::process_queue::{AdmitError, OffsetRange, ProcessQueue};

type Fixed<const N: usize> = ProcessQueue<ringpull_core::storage::FixedList<OffsetRange, N>>;

/// Positions are relative to the cursor, so that steps keep hitting the live offsets.
#[derive(Clone, Debug)]
enum Step {
    Admit { gap: i64, len: u64 },
    Advance { by: i64 },
    Finish { back: u64, len: u64 },
    Rewind { by: i64 },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => (-1..3i64, 0..12u64).prop_map(|(gap, len)| Step::Admit { gap, len }),
        1 => (-2..3i64).prop_map(|by| Step::Advance { by }),
        8 => (0..24u64).prop_map(|back| Step::Finish { back, len: 1 }),
        2 => (0..60u64, 0..30u64).prop_map(|(back, len)| Step::Finish { back, len }),
        1 => (-12..3i64).prop_map(|by| Step::Rewind { by }),
    ];
    prop::collection::vec(step, 0..80)
}

/// The size of the largest subset in which no two offsets touch.
fn worst_case(offsets: &BTreeSet<u64>) -> usize {
    let mut apart = offsets.iter().collect::<Vec<_>>();
    apart.dedup_by(|next, kept| **next == **kept + 1);
    apart.len()
}

fn check<const N: usize>(steps: &[Step]) {
    let (mut queue, mut cursor, mut model) = (Fixed::<N>::new(5), 5u64, BTreeSet::new());
    for step in steps {
        match *step {
            Step::Admit { gap, len } => {
                let start = cursor.saturating_add_signed(gap);
                let grown = model.iter().copied().chain(start..start + len).collect();
                let expected = if start < cursor {
                    Err(AdmitError::BehindCursor)
                } else if worst_case(&grown) > N {
                    assert!(len > queue.room(), "refused what it had promised to take");
                    Err(AdmitError::Full)
                } else {
                    (model, cursor) = (grown, start + len);
                    Ok(())
                };
                assert_eq!(queue.admit(start..start + len), expected);
            }
            Step::Advance { by } => {
                queue.advance_to(cursor.saturating_add_signed(by));
                cursor += by.max(0).unsigned_abs();
            }
            Step::Finish { back, len } => {
                let start = cursor.saturating_sub(back);
                let removed = (start..start + len).filter(|o| model.remove(o)).count();
                assert_eq!(queue.finish(start..start + len), removed as u64);
            }
            Step::Rewind { by } => {
                let offset = cursor.saturating_add_signed(by);
                queue.rewind(offset);
                model.retain(|&kept| kept < offset);
                cursor = cursor.min(offset);
            }
        }
        let lowest = model.first().copied();
        assert_eq!(queue.cursor(), cursor);
        assert_eq!(queue.lowest(), lowest);
        assert_eq!(queue.committable(), lowest.unwrap_or(cursor));
        assert_eq!(queue.len(), model.len() as u64);
        assert_eq!(queue.is_empty(), model.is_empty());
        assert_eq!(queue.room(), (N - worst_case(&model)) as u64);
        let span = model.last().zip(lowest).map(|(high, low)| high - low);
        assert_eq!(queue.span(), span.unwrap_or(0));
        for offset in cursor.saturating_sub(40)..cursor + 2 {
            assert_eq!(queue.contains(offset), model.contains(&offset));
            let below = model.range(..offset).count() as u64;
            assert_eq!(queue.count_below(offset), below);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_a_set_at_every_capacity(steps in steps()) {
        check::<0>(&steps);
        check::<1>(&steps);
        check::<2>(&steps);
        check::<7>(&steps);
        check::<512>(&steps);
    }
}

#[test]
fn a_full_queue_survives_the_worst_order() {
    let mut queue = Fixed::<4>::new(0);
    assert_eq!(queue.admit(0..8), Ok(()));
    assert_eq!(queue.admit(8..9), Err(AdmitError::Full));
    for offset in [1, 3, 5, 7, 6, 4, 2] {
        assert_eq!(queue.finish(offset..offset + 1), 1);
        assert_eq!(queue.committable(), 0);
    }
    assert_eq!(queue.finish(0..8), 1);
    assert_eq!(queue.committable(), 8);
}

#[test]
fn extreme_offsets_do_not_overflow() {
    let mut queue = Fixed::<2>::new(0);
    assert_eq!(queue.admit(0..u64::MAX), Err(AdmitError::Full));
    assert_eq!(queue.admit(u64::MAX - 2..u64::MAX), Ok(()));
    assert_eq!(queue.count_below(u64::MAX), 2);
    assert_eq!(queue.finish(0..u64::MAX), 2);
    assert_eq!(queue.committable(), u64::MAX);
}
