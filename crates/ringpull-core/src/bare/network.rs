//! The connections that the application supplies.

/// Byte streams to servers, such as TCP sockets. No call may wait.
///
/// A `link` is a number from 0 to `BROKERS`. Link 0 leads to a name server. Every
/// [`connect`](Self::connect) is followed by one [`close`](Self::close), also after an error.
pub trait Network {
    /// Begins to connect `link` to `address`, which is `host:port`. Until the connection is made,
    /// `read` and `write` return `Ok(0)`.
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed>;

    /// Takes bytes that have arrived, and returns how many. `Ok(0)` means none for now: the end of
    /// the stream is `Err(Closed)`.
    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed>;

    /// Sends from the front of `bytes`, and returns how many were taken. `Ok(0)` means none for now.
    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed>;

    /// Ends the connection. Nothing of it may be read after the next `connect`.
    fn close(&mut self, link: usize);

    /// Why the link did not connect, in a few words. It is asked just before the `close` of a link that
    /// failed or timed out, and reported once for a run of failures.
    fn fault(&self, _link: usize) -> Option<&'static str> {
        None
    }

    /// Whether you poll again when a link has connected or has room again, after its `write` took
    /// nothing. If not, a poll is due every 5 ms while bytes wait.
    fn wakes_for_writes(&self) -> bool {
        false
    }
}

/// A connection failed or ended. The consumer closes it, and connects again after a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("the connection is closed")]
pub struct Closed;
