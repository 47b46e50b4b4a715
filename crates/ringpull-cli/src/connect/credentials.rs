//! Credentials from the environment or a file. No error quotes a value.

mod file;

use std::env::{self, VarError};

use ringpull::Credentials;

use self::file::Values;

pub(crate) const VARIABLES: [&str; 3] = [
    "ROCKETMQ_ACCESS_KEY",
    "ROCKETMQ_SECRET_KEY",
    "ROCKETMQ_SECURITY_TOKEN",
];

pub(super) fn from_environment() -> Result<Option<Credentials>, String> {
    let mut values = Values::default();
    for (value, name) in values.iter_mut().zip(VARIABLES) {
        *value = match env::var(name) {
            Ok(text) => Some(text).filter(|text| !text.trim().is_empty()),
            Err(VarError::NotPresent) => None,
            Err(VarError::NotUnicode(_)) => return Err(format!("{name} is not UTF-8")),
        };
    }
    if values == Values::default() {
        return Ok(None);
    }
    assemble(values, VARIABLES).map(Some)
}

pub(super) fn parse(content: &[u8]) -> Result<Credentials, String> {
    assemble(file::parse(content)?, file::NAMES)
}

fn assemble([access, secret, token]: Values, names: [&str; 3]) -> Result<Credentials, String> {
    let missing = |index: usize| format!("{} is missing or empty", names[index]);
    let credentials = Credentials::new(
        access.ok_or_else(|| missing(0))?,
        secret.ok_or_else(|| missing(1))?,
    );
    Ok(match token {
        Some(token) => credentials.with_security_token(token),
        None => credentials,
    })
}
