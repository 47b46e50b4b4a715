//! Starting a consumer whose async handlers run on its loops.

use super::builder::Builder;
use super::consumer::Consumer;
use crate::base::cpus::with_process_mask;
use crate::base::error::Error;
use crate::base::wake::off_thread;
use crate::local::handler::LocalHandler;
use crate::runtime::local::launch_local;

impl Builder {
    /// How many calls of a [`LocalHandler`] may run at once on each loop, from 1 to 4,000. The
    /// default is 256. Only [`start_local`](Self::start_local) takes it.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.options.concurrency = Some(calls);
        self
    }

    /// Starts consuming with async handlers that run on the loops: one thread to a core.
    ///
    /// `make` is called once on each loop's thread, within its glommio executor, with the loop's place
    /// in [`cores`](Self::cores), from 0. The handler gets the messages of that loop's queues, up to
    /// [`concurrency`](Self::concurrency) at once, as far as the [`Order`](crate::Order) allows. Its
    /// futures may use glommio's timers, files and sockets, and may be woken from any thread.
    ///
    /// All loops are one member of the group. It needs io_uring, and fails with the cause where that
    /// cannot be used. Neither [`workers`](Self::workers) nor [`inline`](Self::inline) may be set.
    /// Otherwise it is like [`start`](Self::start).
    ///
    /// ```
    /// use std::cell::Cell;
    /// use std::time::Duration;
    ///
    /// use ringpull::{Message, Outcome};
    ///
    /// # let mock = ringpull_mock::Mock::start()?;
    /// # mock.create_topic("orders", 1)?;
    /// # mock.publish("orders", &ringpull_mock::Message::new("order 1"))?;
    /// # let builder = ringpull::Consumer::builder("billing")
    /// #     .name_server(mock.name_server())
    /// #     .subscribe("orders", "*")
    /// #     .start_from(ringpull::StartFrom::First)
    /// #     .driver(ringpull::Driver::IoUring);
    /// let consumer = builder.start_local(|core| {
    ///     let bytes = Cell::new(0);
    ///     async move |message: &Message<'_>| {
    ///         glommio::timer::sleep(Duration::from_micros(200)).await;
    ///         bytes.set(bytes.get() + message.body().len());
    ///         println!("{} bytes on core {core}", bytes.get());
    ///         Outcome::Ack
    ///     }
    /// })?;
    /// # assert!(mock.wait_until(Duration::from_secs(60), |mock| mock.backlog("billing", "orders") == 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_local<H: LocalHandler>(
        self,
        make: impl Fn(usize) -> H + Send + Sync + 'static,
    ) -> Result<Consumer, Error> {
        Consumer::await_start(with_process_mask(|| launch_local(self.options, make))?)
    }

    /// Like [`start_local`](Self::start_local), from any runtime. Dropping the future stops the consumer.
    pub async fn start_local_async<H: LocalHandler>(
        self,
        make: impl Fn(usize) -> H + Send + Sync + 'static,
    ) -> Result<Consumer, Error> {
        off_thread("ringpull-start", || self.start_local(make))
            .outcome()
            .await
    }
}
