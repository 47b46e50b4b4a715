//! Standard output, and what the kernel can tell of the bytes that were written to it.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, FileTypeExt},
    },
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{OFlags, fcntl_getfl},
    io::{ioctl_fionread, retry_on_intr},
};

use crate::print;

/// A link to the file behind stdout. The shell opens that for writing only, and tells us no name.
const STDOUT_LINK: &str = "/proc/self/fd/1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Pipe,
    Socket,
    /// A terminal, or `/dev/null`.
    Device,
}

pub(super) struct Destination {
    stdout: File,
    kind: Kind,
}

impl Destination {
    pub(super) fn stdout() -> io::Result<Self> {
        let stdout = print::raw_stdout()?;
        let kind = match stdout.metadata()?.file_type() {
            it if it.is_file() => Kind::File,
            it if it.is_fifo() => Kind::Pipe,
            it if it.is_socket() => Kind::Socket,
            _ => Kind::Device,
        };
        Ok(Self { stdout, kind })
    }

    pub(super) fn kind(&self) -> Kind {
        self.kind
    }

    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        (&self.stdout).write(bytes)
    }

    /// Whether a write would return at once, after waiting at most `timeout` for that.
    pub(super) fn wait_for_room(&self, timeout: &Timespec) -> io::Result<bool> {
        self.poll(PollFlags::OUT, timeout)
    }

    /// Whether the other end of a pipe or socket is closed.
    pub(super) fn is_closed(&self) -> io::Result<bool> {
        // Errors and hang-ups are reported without being asked for.
        self.poll(PollFlags::empty(), &Timespec::default())
    }

    fn poll(&self, events: PollFlags, timeout: &Timespec) -> io::Result<bool> {
        let mut watched = [PollFd::new(&self.stdout, events)];
        Ok(retry_on_intr(|| poll(&mut watched, Some(timeout)))? > 0)
    }

    /// How many bytes wait in a pipe or socket. A Unix socket counts its overhead too, and TCP
    /// counts only what the other host has not confirmed.
    pub(super) fn unread_bytes(&self) -> io::Result<u64> {
        if self.kind == Kind::Pipe {
            return Ok(ioctl_fionread(&self.stdout)?);
        }
        let mut queued: libc::c_int = 0;
        // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
        match unsafe { libc::ioctl(self.stdout.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) } {
            0 => Ok(queued.unsigned_abs().into()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.stdout.sync_data()
    }

    /// Makes the file's name last too, since the shell may have just created it.
    pub(super) fn sync_directory(&self) -> io::Result<()> {
        let mut path = fs::read_link(STDOUT_LINK)?;
        path.pop();
        File::open(path)?.sync_all()
    }

    /// Whether we append to a file whose last line has no end.
    pub(super) fn follows_half_a_line(&self) -> io::Result<bool> {
        let appends =
            self.kind == Kind::File && fcntl_getfl(&self.stdout)?.contains(OFlags::APPEND);
        let mut last = *b"\n";
        if appends && let Some(position) = self.stdout.metadata()?.len().checked_sub(1) {
            File::open(STDOUT_LINK)?.read_exact_at(&mut last, position)?;
        }
        Ok(last != *b"\n")
    }

    /// Takes the last `count` bytes that we wrote out of a file, unless others follow them.
    pub(super) fn take_back(&self, count: u64) -> io::Result<()> {
        let mut file = &self.stdout;
        let end = file.stream_position()?;
        if end == file.metadata()?.len() {
            // The position is shared with the shell, whose next write would else leave a hole.
            let cut = file.seek(SeekFrom::Start(end.saturating_sub(count)))?;
            file.set_len(cut)?;
        }
        Ok(())
    }
}
