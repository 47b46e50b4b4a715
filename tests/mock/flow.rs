//! Memory while handlers fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ringpull::Message;
use ringpull_core::unstable::wire::sys_flag;

use crate::rig::wire::{compressed, large_body};
use crate::rig::{Rig, number, retry_if};

const BODY_BYTES: usize = 4096;

/// The waiting messages are copied out of their replies, so each kind of record must survive that.
#[test]
fn a_failing_key_keeps_only_its_own_messages() {
    let is_poisoned = |sequence: u64| sequence.is_multiple_of(40);
    for kind in ["plain", "compressed", "batched"] {
        let rig = Rig::new(1);
        let body = |sequence| large_body(sequence, BODY_BYTES);
        let plain = |sequence| ringpull_mock::Message::new(body(sequence));
        for first in (0..2000).step_by(2) {
            let pair = [first, first + 1];
            match kind {
                "plain" => pair.iter().for_each(|&it| rig.send(&plain(it))),
                "batched" => rig.send(&ringpull_mock::Message::inner_batch(&pair.map(plain))),
                _ => pair
                    .iter()
                    .for_each(|&it| rig.send(&compressed(sys_flag::ZSTD, &body(it)))),
            }
        }
        let is_down = Arc::new(AtomicBool::new(true));
        let fails = is_down.clone();
        let builder = (rig.builder().memory_budget(2 << 20))
            .suspend(Duration::from_millis(50))
            .order_by_key(move |message| is_poisoned(number(message)).then_some(b"poison"));
        let consumer = rig.start(builder, move |message: &Message<'_>| {
            let is_whole = message.body() == large_body(number(message), BODY_BYTES);
            retry_if(!is_whole || (is_poisoned(number(message)) && fails.load(Ordering::Relaxed)))
        });
        rig.wait_for_deliveries(1950);
        is_down.store(false, Ordering::Relaxed);
        rig.finish(consumer, 0..2000);
    }
}
