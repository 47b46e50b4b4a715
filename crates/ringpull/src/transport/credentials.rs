//! Keys for brokers with access control.

use std::{fmt, sync::Arc};

use ringpull_core::unstable::wire;
use ringpull_core::unstable::wire::Signer;

/// The keys that sign every request, under ACL 1.0 and 2.0. `Debug` shows none of them.
///
/// ```
/// let credentials = ringpull::Credentials::new("billing", "hunter2").with_security_token("t0k3n");
/// assert_eq!(format!("{credentials:?}"), "Credentials { .. }");
/// ```
#[derive(Clone)]
pub struct Credentials {
    access_key: Arc<str>,
    secret_key: Arc<str>,
    security_token: Option<Arc<str>>,
}

impl Credentials {
    /// Under ACL 2.0 the access key is the user name, and the secret key the password.
    ///
    /// A line end after a key or a token, as a file or `echo` leaves one, is not part of it.
    pub fn new(access_key: impl Into<String>, secret_key: impl Into<String>) -> Self {
        Self {
            access_key: one_line(access_key),
            secret_key: one_line(secret_key),
            security_token: None,
        }
    }

    /// Adds the token that comes with temporary keys.
    #[must_use]
    pub fn with_security_token(mut self, token: impl Into<String>) -> Self {
        self.security_token = Some(one_line(token));
        self
    }

    pub(crate) fn signer(&self) -> impl Signer + '_ {
        wire::Credentials {
            access_key: &self.access_key,
            secret_key: &self.secret_key,
            security_token: self.security_token.as_deref(),
        }
    }
}

fn one_line(text: impl Into<String>) -> Arc<str> {
    wire::without_line_end(&text.into()).into()
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
