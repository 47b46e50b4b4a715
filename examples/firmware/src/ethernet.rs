//! The board's LAN9118 Ethernet controller, as far as QEMU needs it. It keeps frames in FIFOs of its own.

use crate::board::Register;

/// The longest frame, without its checksum.
pub const MTU: usize = 1514;
const CHECKSUM_BYTES: usize = 4;

const RX_DATA: Register = Register::ethernet(0x00);
const TX_DATA: Register = Register::ethernet(0x20);
const RX_STATUS: Register = Register::ethernet(0x40);
const TX_STATUS: Register = Register::ethernet(0x48);
const IRQ_CONFIG: Register = Register::ethernet(0x54);
const INTERRUPT_STATUS: Register = Register::ethernet(0x58);
const INTERRUPT_ENABLE: Register = Register::ethernet(0x5C);
const TX_CONFIG: Register = Register::ethernet(0x70);
const RX_FIFO_LEVEL: Register = Register::ethernet(0x7C);
const MAC_COMMAND: Register = Register::ethernet(0xA4);
const MAC_DATA: Register = Register::ethernet(0xA8);

const IRQ_ON_ACTIVE_HIGH: u32 = 0x111;
const FRAME_ARRIVED: u32 = 1 << 3;
const TX_ON: u32 = 1 << 1;
const WHOLE_FRAME: u32 = 0b11 << 12;
const MAC_BUSY: u32 = 1 << 31;
const MAC_CONTROL: u32 = 1;
const MAC_ADDRESS_HIGH: u32 = 2;
const MAC_ADDRESS_LOW: u32 = 3;
const MAC_RX_TX_ON: u32 = 0b11 << 2;

/// A locally administered address.
pub const ADDRESS: [u8; 6] = [0x02, 0, 0, 0, 0, 0x01];

pub fn start() {
    let [a, b, c, d, e, f] = ADDRESS;
    for (register, value) in [
        (MAC_ADDRESS_LOW, u32::from_le_bytes([a, b, c, d])),
        (MAC_ADDRESS_HIGH, u32::from_le_bytes([e, f, 0, 0])),
        (MAC_CONTROL, MAC_RX_TX_ON),
    ] {
        MAC_DATA.write(value);
        MAC_COMMAND.write(MAC_BUSY | register);
        while MAC_COMMAND.read() & MAC_BUSY != 0 {}
    }
    TX_CONFIG.write(TX_ON);
    INTERRUPT_ENABLE.write(FRAME_ARRIVED);
    IRQ_CONFIG.write(IRQ_ON_ACTIVE_HIGH);
}

/// Whether a frame waits. If not, the next one raises the interrupt.
pub fn has_frame() -> bool {
    INTERRUPT_STATUS.write(FRAME_ARRIVED);
    RX_FIFO_LEVEL.read() >> 16 & 0xFF != 0
}

/// Takes the next frame. One that is too long is cut short, which the stack notices.
pub fn receive(buffer: &mut [u8; MTU]) -> Option<&mut [u8]> {
    let len = has_frame().then(|| (RX_STATUS.read() >> 16 & 0x3FFF) as usize)?;
    let mut places = buffer.iter_mut();
    for _ in 0..len.div_ceil(4) {
        for (byte, place) in RX_DATA.read().to_le_bytes().into_iter().zip(&mut places) {
            *place = byte;
        }
    }
    Some(&mut buffer[..len.saturating_sub(CHECKSUM_BYTES).min(MTU)])
}

/// Sends the frame that `fill` writes. QEMU sends it at once, so the FIFO never lacks room.
pub fn transmit<R>(buffer: &mut [u8; MTU], len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
    let frame = &mut buffer[..len];
    let result = fill(frame);
    TX_DATA.write(WHOLE_FRAME | len as u32);
    TX_DATA.write(len as u32);
    for bytes in frame.chunks(4) {
        TX_DATA.write(
            bytes
                .iter()
                .rfold(0, |word, &byte| word << 8 | u32::from(byte)),
        );
    }
    TX_STATUS.read();
    result
}
