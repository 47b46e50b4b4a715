//! Settings in TOML, with errors that give a line's number in place of its text.

use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};

use super::Settings;
use crate::api::builder::Builder;
use crate::base::error::Error;

impl Builder {
    /// Loads settings from the content of a TOML file. `docs/services.md` lists the keys.
    ///
    /// Unlike those of the `toml` crate, its errors never quote a line, which may hold a secret.
    ///
    /// ```
    /// let error = ringpull::Builder::from_toml("group = 'billing'\ncredentials.secret_key = hunter2").unwrap_err();
    /// assert!(error.to_string().contains("line 2") && !error.to_string().contains("hunter2"));
    /// ```
    pub fn from_toml(content: impl AsRef<[u8]>) -> Result<Self, Error> {
        let (text, _, is_lossy) = encoding_rs::UTF_8.decode(content.as_ref());
        let at = |offset: usize, message: &str| {
            let before = text.bytes().take(offset);
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            Error::Settings(format!("line {line}: {message}"))
        };
        let is_foreign = |offset| {
            text.as_bytes()
                .get(offset)
                .is_some_and(|byte: &u8| !byte.is_ascii())
        };
        let refuse = |error: toml::de::Error| match error.span().filter(|span| span.end > 0) {
            Some(span) if is_foreign(span.start) => {
                let hint = "look for a no-break space, a curly quote or a full-width sign";
                at(span.start, &format!("{}; {hint}", error.message()))
            }
            Some(span) => at(span.start, error.message()),
            None => Error::Settings(error.message().to_owned()),
        };
        let table = DeTable::parse(&text).map_err(refuse)?;
        // A comment may be in any encoding, but a garbled tag or key would match nothing.
        if is_lossy && let Some(offset) = table.get_ref().values().find_map(garbled_at) {
            return Err(at(
                offset,
                "a value is not in UTF-8; save the file as UTF-8",
            ));
        }
        let settings = Settings::deserialize(Deserializer::from(table)).map_err(refuse)?;
        settings.into_builder().map_err(Error::Settings)
    }
}

/// Where the first string begins that could not be decoded.
fn garbled_at(value: &toml::Spanned<DeValue<'_>>) -> Option<usize> {
    match value.get_ref() {
        DeValue::String(text) => (text.contains('\u{fffd}')).then(|| value.span().start),
        DeValue::Array(values) => values.iter().find_map(garbled_at),
        DeValue::Table(table) => table.values().find_map(garbled_at),
        _ => None,
    }
}
