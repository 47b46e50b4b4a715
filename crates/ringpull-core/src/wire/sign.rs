use core::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use super::{Error, Frame, Str};

/// The length of a signature: 20 bytes in padded Base64.
pub const SIGNATURE_BYTES: usize = 28;

pub(super) const SIGNATURE_FIELD: &str = "Signature";

/// Signs requests for a broker with access control.
///
/// Writers take it as a trait object, so a program that never signs links no hash function.
pub trait Signer {
    /// The access key, or under ACL 2.0 the user name.
    fn access_key(&self) -> &str;

    /// The token of temporary credentials.
    fn security_token(&self) -> Option<&str>;

    /// The signature over the frame's body and all its fields except `Signature`.
    fn sign(&self, frame: &Frame<'_>) -> [u8; SIGNATURE_BYTES];

    /// The signature of the frame that fills `bytes`.
    fn sign_encoded(&self, bytes: &[u8]) -> Result<[u8; SIGNATURE_BYTES], Error> {
        let (frame, _) = Frame::parse(bytes, usize::MAX)?.ok_or(Error::FrameLengths)?;
        Ok(self.sign(&frame))
    }
}

/// Keys for ACL 1.0 and 2.0. `Debug` shows the access key alone.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    /// The access key, or the user name.
    pub access_key: &'a str,
    /// The secret key, or the password.
    pub secret_key: &'a str,
    /// The token of temporary credentials.
    pub security_token: Option<&'a str>,
}

impl fmt::Debug for Credentials<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("access_key", &self.access_key)
            .finish_non_exhaustive()
    }
}

impl Signer for Credentials<'_> {
    fn access_key(&self) -> &str {
        self.access_key
    }

    fn security_token(&self) -> Option<&str> {
        self.security_token
    }

    fn sign(&self, frame: &Frame<'_>) -> [u8; SIGNATURE_BYTES] {
        let mut signature = [0; SIGNATURE_BYTES];
        // HMAC takes a key of any length.
        let Ok(mut mac) = Hmac::<Sha1>::new_from_slice(self.secret_key.as_bytes()) else {
            return signature;
        };
        let mut previous = None;
        while let Some((name, value)) = field_after(frame, previous) {
            previous = Some(name);
            match value.as_bytes() {
                _ if name.is(SIGNATURE_FIELD) => {}
                Some(bytes) => mac.update(bytes),
                None => value
                    .chars()
                    .for_each(|char| mac.update(char.encode_utf8(&mut [0; 4]).as_bytes())),
            }
        }
        mac.update(frame.body);
        let written = STANDARD.encode_slice(mac.finalize().into_bytes(), &mut signature);
        debug_assert_eq!(written, Ok(SIGNATURE_BYTES));
        signature
    }
}

/// A key without the line end that a file or `echo` leaves after it.
pub const fn without_line_end(mut key: &str) -> &str {
    while let [rest @ .., b'\r' | b'\n'] = key.as_bytes()
        && let Some((line, _)) = key.split_at_checked(rest.len())
    {
        key = line;
    }
    key
}

/// The field whose name sorts next. A request has about ten, so this needs no sorted copy.
fn field_after<'a>(frame: &Frame<'a>, previous: Option<Str<'_>>) -> Option<(Str<'a>, Str<'a>)> {
    frame
        .header
        .fields()
        .filter(|(name, _)| previous.is_none_or(|previous| name.chars().gt(previous.chars())))
        .min_by(|(left, _), (right, _)| left.chars().cmp(right.chars()))
}
