//! Tag expressions, such as `paid || refunded`, read as the Java client reads them.
//!
//! A broker compares only the hashes of tags, so a consumer must compare the tags again.

/// A tag expression names no tag, so it would match nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tag expression names no tag; use `*` for all messages")]
#[non_exhaustive]
pub struct FilterError;

/// Whether `expression` selects every message: it is empty or exactly `*`.
#[inline]
pub fn matches_all(expression: &str) -> bool {
    matches!(expression.as_bytes(), b"" | b"*")
}

/// The tags in `expression`, trimmed. There are none if it [matches all](matches_all).
///
/// A star beside anything else, even a space, is an ordinary tag.
#[inline]
pub fn tags(expression: &str) -> impl Iterator<Item = &str> + Clone {
    let mut rest = if matches_all(expression) {
        ""
    } else {
        expression
    };
    core::iter::from_fn(move || {
        while !rest.is_empty() {
            let bars = rest.as_bytes().windows(2).position(|pair| pair == b"||");
            let end = bars.unwrap_or(rest.len());
            let piece = rest.get(..end)?;
            rest = rest.get(end + 2..).unwrap_or_default();
            let is_visible = |byte: u8| byte > b' ';
            if let Some(first) = piece.bytes().position(is_visible) {
                return piece.get(first..piece.bytes().rposition(is_visible)? + 1);
            }
        }
        None
    })
}

/// Whether `expression` selects a message with this tag.
#[inline]
pub fn matches(expression: &str, tag: Option<&[u8]>) -> bool {
    matches_all(expression)
        || tag.is_some_and(|tag| tags(expression).any(|wanted| wanted.as_bytes() == tag))
}

/// Refuses an expression that is blank or holds only `||`.
pub fn validate(expression: &str) -> Result<(), FilterError> {
    (matches_all(expression) || tags(expression).next().is_some())
        .then_some(())
        .ok_or(FilterError)
}

/// Java's `String.hashCode`, by which a broker filters.
pub fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    })
}
