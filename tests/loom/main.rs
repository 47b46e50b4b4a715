//! The client's own doorbell, gate and state, compiled against loom's atomics.

#[path = "../../crates/ringpull/src/handoff/doorbell.rs"]
mod doorbell;
#[path = "../../crates/ringpull/src/handoff/gate.rs"]
mod gate;
#[path = "../../crates/ringpull/src/handoff/state.rs"]
mod state;

mod models;
mod sync;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use models::MODELS;
use sync::Weakness;

/// Weakenings that harm nothing: the file, the operation and its ordering.
const TO_SPARE: [(&str, &str, Ordering, Weakness); 3] = [
    // The fences order these.
    ("doorbell.rs", "swap", Ordering::SeqCst, Weakness::Relaxed),
    // A thread that disarms is awake, whoever rings meanwhile.
    ("doorbell.rs", "swap", Ordering::Relaxed, Weakness::Split),
    // Closing learns an offset and nothing else.
    ("gate.rs", "fetch_or", Ordering::AcqRel, Weakness::Relaxed),
];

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
    for (name, model) in MODELS {
        assert!(always_holds(model), "{name}");
    }
}

#[test]
fn weakening_any_step_fails_a_model() {
    for (_, model) in MODELS {
        always_holds(model);
    }
    let (mut caught, mut missed) = (0, Vec::new());
    for step in sync::steps_taken() {
        for weakness in step.weaknesses() {
            sync::weaken(step, weakness);
            let is_spare = TO_SPARE.iter().any(|&(file, name, ordering, spare)| {
                step.place.file().ends_with(file)
                    && (name, ordering, spare) == (step.name, step.ordering, weakness)
            });
            match MODELS.iter().find(|(_, model)| !always_holds(*model)) {
                Some((name, _)) => {
                    println!("{} {weakness:?} breaks: {name}", step.place);
                    caught += 1;
                }
                None if is_spare => {}
                None => missed.push(format!("{} {weakness:?}", step.place)),
            }
        }
    }
    assert!(
        caught > 0 && missed.is_empty(),
        "no model needs {missed:#?}"
    );
}
