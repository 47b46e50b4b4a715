//! No allocation per message in steady state. It has a binary to itself, for the allocator's sake.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ringpull::{Builder, Consumer, Driver, Message, Order, Outcome, StartFrom};
use ringpull_mock::{Action, Mock};
use ringpull_tests::{PATIENCE, numbered_body, wait_until};

const WARM_UP: u64 = 15_000;
const MEASURED: u64 = 25_000;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Set on the test's thread and the mock's. All others are the consumer's.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: both calls go to `System` unchanged, and the provided methods are built on them.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(u64::from(!IS_EXEMPT.get()), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What the consumer's threads allocate while they handle `MEASURED` messages of a backlog.
fn allocations(mock: &Mock, group: &str, configure: impl Fn(Builder) -> Builder) -> u64 {
    let marks = Arc::new([const { AtomicU64::new(0) }; 2]);
    let (handled, their_marks) = (AtomicU64::new(0), marks.clone());
    let handler = move |message: &Message<'_>| {
        assert!(message.tag() == Some("paid") && message.topic() == "orders");
        match handled.fetch_add(1, Relaxed) + 1 {
            WARM_UP => their_marks[0].store(ALLOCATIONS.load(Relaxed), Relaxed),
            count if count == WARM_UP + MEASURED => {
                their_marks[1].store(ALLOCATIONS.load(Relaxed), Relaxed);
            }
            _ => {}
        }
        Outcome::Ack
    };
    let builder = Consumer::builder(group)
        .name_server(mock.name_server())
        .subscribe("orders", "*")
        .start_from(StartFrom::First);
    let consumer = configure(builder).start(handler).unwrap();
    wait_until("the backlog to drain", PATIENCE, || {
        mock.backlog(group, "orders") == 0
    });
    consumer.shutdown(PATIENCE).unwrap();
    let [before, after] = [0, 1].map(|index| marks[index].load(Relaxed));
    assert!(before > 0, "starting allocates, so the counter must move");
    after - before
}

#[test]
fn steady_state_allocates_nothing_per_message() {
    IS_EXEMPT.set(true);
    let mock = Mock::start().unwrap();
    mock.intercept(|_, _| {
        IS_EXEMPT.set(true);
        Action::Pass
    });
    mock.create_topic("orders", 4).unwrap();
    for sequence in 0..WARM_UP + MEASURED {
        let message = ringpull_mock::Message::new(numbered_body(sequence, 32)).with_tag("paid");
        mock.publish("orders", &message).unwrap();
    }
    let inline: fn(Builder) -> Builder = Builder::inline;
    for (name, configure) in [
        ("inline", inline),
        ("workers", |builder| builder.workers(4)),
        ("orderly", |builder| builder.order(Order::Orderly)),
    ] {
        // Buffers grow to their peak, and glommio allocates whenever its loop goes to sleep.
        for (driver, most) in [(Driver::Epoll, MEASURED / 32), (Driver::Auto, MEASURED / 8)] {
            let group = format!("{name}-{driver:?}");
            let count = allocations(&mock, &group, |builder| configure(builder).driver(driver));
            println!("{group}: {count} allocations for {MEASURED} messages");
            assert!(count < most, "{group}: {count}");
        }
    }
}
