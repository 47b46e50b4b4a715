//! The Ethernet controller as smoltcp sees it. On a real board the HAL has this.

use firmware::ethernet::{self, MTU};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::time::Instant;

/// The frame that has arrived, and the one that goes out.
pub struct Device([[u8; MTU]; 2]);

impl Device {
    pub const fn new() -> Self {
        Self([[0; MTU]; 2])
    }
}

pub struct Received<'a>(&'a [u8]);
pub struct Room<'a>(&'a mut [u8; MTU]);

impl phy::Device for Device {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Room<'_>)> {
        let [incoming, outgoing] = &mut self.0;
        Some((Received(ethernet::receive(incoming)?), Room(outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_>> {
        Some(Room(&mut self.0[1]))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = MTU;
        capabilities
    }
}

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        ethernet::transmit(self.0, len, fill)
    }
}
