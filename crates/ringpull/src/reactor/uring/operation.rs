//! What a completion belongs to, as the number that the kernel hands back with it.

/// The number is that of a socket, which is not given out again while the kernel works on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    /// It waits for a socket's bytes.
    Receive(usize),
    Send(usize),
    /// It takes the bytes that a socket has now.
    Read,
    Doorbell,
    Cancel,
}

impl From<Operation> for u64 {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Receive(socket) => (socket as u64) << 3,
            Operation::Send(socket) => (socket as u64) << 3 | 1,
            Operation::Read => 2,
            Operation::Doorbell => 3,
            Operation::Cancel => 4,
        }
    }
}

impl From<u64> for Operation {
    fn from(number: u64) -> Self {
        match number & 7 {
            0 => Self::Receive((number >> 3) as usize),
            1 => Self::Send((number >> 3) as usize),
            2 => Self::Read,
            3 => Self::Doorbell,
            _ => Self::Cancel,
        }
    }
}

impl Operation {
    /// An entry that ends this operation early. The operation still reports its own end.
    pub(super) fn cancellation(self) -> io_uring::squeue::Entry {
        let entry = io_uring::opcode::AsyncCancel::new(self.into()).build();
        entry.user_data(Self::Cancel.into())
    }
}
