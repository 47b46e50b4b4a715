//! Why an offset file cannot be used. It lies here, and not beside the file, since `Error` holds it.

use std::io;
use std::path::PathBuf;

/// The offset file of a broadcasting consumer cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OffsetFileError {
    /// Another consumer holds the file.
    #[error(
        "the offset file {path} is in use by another consumer; \
         give each its own instance name or offset directory"
    )]
    #[non_exhaustive]
    Locked {
        /// The offset file.
        path: PathBuf,
    },
    /// Neither the file nor its backup can be understood.
    #[error(
        "the offset file {path} is damaged ({reason}) and has no good backup; \
         restore it, or delete both to begin at the start position"
    )]
    #[non_exhaustive]
    Damaged {
        /// The offset file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A later release wrote the file.
    #[error("the offset file {path} has format version {version}, which needs a newer ringpull")]
    #[non_exhaustive]
    NewerVersion {
        /// The offset file.
        path: PathBuf,
        /// The version that it declares.
        version: u32,
    },
    /// The operating system refused.
    #[error("cannot {action} {path}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The refusal.
        cause: io::Error,
    },
    /// There is no default directory.
    #[error("neither XDG_STATE_HOME nor HOME is set; name a directory for the offset file")]
    NoDirectory,
}
