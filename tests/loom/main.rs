//! The lock-free files of the client's own handoff, compiled against loom's atomics.

#[path = "../../crates/ringpull/src/handoff/doorbell.rs"]
mod doorbell;
#[path = "../../crates/ringpull/src/handoff/gate.rs"]
#[expect(dead_code, reason = "`passed` only reads what the models cover")]
mod gate;
#[path = "../../crates/ringpull/src/handoff/pulse.rs"]
#[expect(
    dead_code,
    reason = "it orders nothing, and the roster needs only part of it"
)]
mod pulse;
#[path = "../../crates/ringpull/src/handoff/relay.rs"]
#[expect(dead_code, reason = "cutting it orders nothing")]
mod relay;
#[path = "../../crates/ringpull/src/handoff/roster.rs"]
#[expect(
    dead_code,
    reason = "the models cover its wake-ups, and unit tests the rest"
)]
mod roster;
#[path = "../../crates/ringpull/src/handoff/signal.rs"]
mod signal;
#[path = "../../crates/ringpull/src/handoff/state.rs"]
mod state;

mod models;
mod sync;
mod wake_ups;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sync::Weakness;

/// Weakenings that harm nothing: the file, the operation and its ordering.
const TO_SPARE: [(&str, &str, Ordering, Weakness); 7] = [
    // The fences order these.
    ("doorbell.rs", "swap", Ordering::SeqCst, Weakness::Relaxed),
    // A thread that disarms is awake, whoever rings meanwhile.
    ("doorbell.rs", "swap", Ordering::Relaxed, Weakness::Split),
    // Closing learns an offset and nothing else.
    ("gate.rs", "fetch_or", Ordering::AcqRel, Weakness::Relaxed),
    // For loom the fences order these. It has no order of its own for `SeqCst` accesses.
    ("signal.rs", "load", Ordering::SeqCst, Weakness::Relaxed),
    ("signal.rs", "store", Ordering::SeqCst, Weakness::Relaxed),
    // A worker that is about to sleep has a fence. One that is busy may see the closing late.
    ("roster.rs", "load", Ordering::Acquire, Weakness::Relaxed),
    ("roster.rs", "store", Ordering::SeqCst, Weakness::Relaxed),
];

fn all_models() -> impl Iterator<Item = models::Model> {
    wake_ups::MODELS.into_iter().chain(models::MODELS)
}

fn always_holds(model: fn() -> bool) -> bool {
    let has_failed = Arc::new(AtomicBool::new(false));
    let noted = has_failed.clone();
    loom::model(move || {
        noted.fetch_or(!model(), Ordering::Relaxed);
    });
    !has_failed.load(Ordering::Relaxed)
}

#[test]
fn the_handoff_holds_in_every_interleaving() {
    for (name, model) in all_models() {
        assert!(always_holds(model), "{name}");
    }
}

#[test]
fn weakening_any_step_fails_a_model() {
    let (mut steps, mut models) = (Vec::<sync::Step>::new(), Vec::new());
    for (name, model) in all_models() {
        always_holds(model);
        let taken = sync::steps_taken();
        steps.retain(|step| !taken.contains(step));
        steps.extend(&taken);
        models.push((name, model, taken));
    }
    let (mut caught, mut missed) = (0, Vec::new());
    for step in steps {
        for weakness in step.weaknesses() {
            sync::weaken(step, weakness);
            let is_spare = TO_SPARE.iter().any(|&(file, name, ordering, spare)| {
                step.place.file().ends_with(file)
                    && (name, ordering, spare) == (step.name, step.ordering, weakness)
            });
            if is_spare {
                continue;
            }
            let mut concerned = models.iter().filter(|(.., taken)| taken.contains(&step));
            match concerned.find(|(_, model, _)| !always_holds(*model)) {
                Some((name, ..)) => {
                    println!("{} {weakness:?} breaks: {name}", step.place);
                    caught += 1;
                }

                None => missed.push(format!("{} {weakness:?}", step.place)),
            }
        }
    }
    assert!(
        caught > 0 && missed.is_empty(),
        "no model needs {missed:#?}"
    );
}
