//! Tag expressions, such as `paid || refunded`, read as the Java client reads them.
//!
//! A broker compares only the hashes of tags, so a consumer must compare the tags again.

mod mistakes;

pub use mistakes::FilterError;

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
            let tag = trim(piece);
            if !tag.is_empty() {
                return Some(tag);
            }
        }
        None
    })
}

/// Whether `expression` selects a message with this tag.
#[cfg_attr(not(target_os = "none"), inline)]
#[cfg_attr(target_os = "none", inline(never))]
pub fn matches(expression: &str, tag: Option<&[u8]>) -> bool {
    matches_all(expression)
        || tag.is_some_and(|tag| tags(expression).any(|wanted| wanted.as_bytes() == tag))
}

/// Checks an expression from a user, and returns it as brokers should get it.
///
/// `||` at the start vouches for the tags, however odd. Java and brokers read it as nothing.
pub fn parse(typed: &str) -> Result<&str, FilterError> {
    let expression = trim(typed);
    if typed.is_empty() || expression == "*" {
        return Ok("*");
    }
    let mut verdict = Err(FilterError::NoTag);
    for tag in tags(expression) {
        verdict = Ok(expression);
        if !expression.starts_with("||") {
            mistakes::mistake_in(tag).map_or(Ok(()), Err)?;
        }
    }
    verdict
}

/// Java's `String.trim`.
#[inline]
fn trim(text: &str) -> &str {
    let is_visible = |byte: u8| byte > b' ';
    let ends = Option::zip(
        text.bytes().position(is_visible),
        text.bytes().rposition(is_visible),
    );
    ends.and_then(|(first, last)| text.get(first..last + 1))
        .unwrap_or_default()
}

/// Java's `String.hashCode`, by which a broker filters.
pub fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    })
}
