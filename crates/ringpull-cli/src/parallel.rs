//! Asking several servers at once.

use std::{panic::resume_unwind, thread};

const THREADS_MAX: usize = 16;

/// So that servers that are silent cost one time-out, not one each.
pub(crate) fn at_once<T: Sync, R: Send>(items: &[T], ask: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let ask = &ask;
    let ask_all = |chunk: &[T]| {
        thread::scope(|scope| {
            let threads = Vec::from_iter(chunk.iter().map(|item| scope.spawn(move || ask(item))));
            let results = threads.into_iter().map(|thread| thread.join());
            Vec::from_iter(
                results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))),
            )
        })
    };
    items.chunks(THREADS_MAX).flat_map(ask_all).collect()
}
