//! TCP connections through one UART, as a serial modem offers them. `bridge.py` is the other end.
//!
//! A packet is a kind, a connection's number, a length, and that many bytes.

use ringpull_core::bare::{Closed, Network};

use firmware::board::Uart;

/// To the bridge, with an address.
const OPEN: u8 = b'O';
/// Both ways.
const DATA: u8 = b'D';
/// Both ways, with no bytes.
const CLOSE: u8 = b'C';

/// The name server and one broker.
const LINKS: usize = 2;

#[derive(Clone, Copy, Default)]
struct Connection {
    /// Numbers change with each connection, so that late bytes of an old one are known as such.
    number: Option<u8>,
    has_ended: bool,
}

#[derive(Default)]
pub struct Modem {
    links: [Connection; LINKS],
    last_number: u8,
    /// The head of the packet that is arriving. Its length counts down.
    head: [u8; 3],
    head_len: usize,
}

impl Modem {
    fn send(kind: u8, number: u8, bytes: &[u8]) -> usize {
        let len = bytes.len().min(u8::MAX.into());
        Uart::MODEM.write(&[kind, number, len as u8]);
        Uart::MODEM.write(&bytes[..len]);
        len
    }

    fn owner(&self, number: u8) -> Option<usize> {
        self.links
            .iter()
            .position(|link| link.number == Some(number))
    }

    /// Reads up to the next byte of data that some link wants, and returns that link.
    fn next_owner(&mut self) -> Option<usize> {
        loop {
            if let Some(place) = self.head.get_mut(self.head_len) {
                *place = Uart::MODEM.read()?;
                self.head_len += 1;
                continue;
            }
            let [kind, number, len] = self.head;
            match self.owner(number) {
                Some(link) if kind == CLOSE => self.links[link].has_ended = true,
                Some(link) if len > 0 => return Some(link),
                _ => {}
            }
            if len == 0 {
                self.head_len = 0;
            } else {
                self.next_byte()?;
            }
        }
    }

    fn next_byte(&mut self) -> Option<u8> {
        let byte = Uart::MODEM.read()?;
        self.head[2] -= 1;
        Some(byte)
    }

    /// Drops what has arrived for connections that are closed. Nobody else would read it.
    pub fn discard_strays(&mut self) {
        self.next_owner();
    }
}

impl Network for Modem {
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed> {
        self.last_number = self.last_number.wrapping_add(1);
        while self.owner(self.last_number).is_some() {
            self.last_number = self.last_number.wrapping_add(1);
        }
        self.links.get_mut(link).ok_or(Closed)?.number = Some(self.last_number);
        Self::send(OPEN, self.last_number, address.as_bytes());
        Ok(())
    }

    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed> {
        let mut count = 0;
        while let Some(place) = buffer.get_mut(count)
            && self.next_owner() == Some(link)
            && let Some(byte) = self.next_byte()
        {
            *place = byte;
            count += 1;
        }
        if count == 0 && self.links.get(link).ok_or(Closed)?.has_ended {
            return Err(Closed);
        }
        Ok(count)
    }

    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed> {
        let number = self.links.get(link).and_then(|link| link.number);
        Ok(Self::send(DATA, number.ok_or(Closed)?, bytes))
    }

    fn close(&mut self, link: usize) {
        let connection = self.links.get_mut(link).map(core::mem::take);
        if let Some(number) = connection.and_then(|connection| connection.number) {
            Self::send(CLOSE, number, &[]);
        }
    }
}
