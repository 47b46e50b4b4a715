//! Tags that were almost certainly meant as something else.
//!
//! To a broker, `paid,refunded` is one tag. No message has it, so a consumer would commit its whole
//! backlog unseen, with no error anywhere.

/// A tag expression would match nothing, or not what it seems to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FilterError {
    /// It is blank, or holds only `||`.
    #[error("the tag expression names no tag; use `*` for all messages")]
    NoTag,
    /// Something other than `||` stands between tags.
    #[error("only `||` separates tags, as in `paid || refunded`")]
    Separator,
    /// It compares or negates, as SQL92 does.
    #[error("this is a condition, and not tags separated by `||`")]
    Condition,
    /// A star stands beside something else.
    #[error(
        "tags have no wildcards; use `*` alone for all messages, or whole tags separated by `||`"
    )]
    Wildcard,
    /// Quotes or parentheses would count as part of a tag.
    #[error("tags take no quotes or parentheses, as in `paid || refunded`")]
    Quoted,
    /// A tag begins or ends with a space that brokers do not trim.
    #[error("a tag begins or ends with a full-width, no-break or invisible space")]
    OddSpace,
}

impl FilterError {
    /// The advice for a user, given what takes an SQL92 condition where they typed this.
    pub fn advice(self, sql_option: &str) -> impl core::fmt::Display {
        core::fmt::from_fn(move |f| {
            write!(f, "{self}")?;
            if self == Self::Condition {
                write!(f, "; give SQL92 to {sql_option}")?;
            }
            if self != Self::NoTag {
                f.write_str(" (if a tag really is written so, begin the expression with `||`)")?;
            }
            Ok(())
        })
    }
}

#[derive(Clone, Copy)]
enum Place {
    Anywhere,
    Start,
    End,
}

/// No-break, ideographic and zero-width spaces, and the byte order mark. Brokers trim none of them.
const ODD_SPACES: &str = "\u{a0}/\u{3000}/\u{200b}/\u{feff}";

/// The signs of each mistake, in any case. They are joined by `/`, which takes less flash than a
/// list, and `#` stands for a digit. The first row that fits decides.
const SIGNS: [(FilterError, Place, &str); 10] = [
    (
        FilterError::Condition,
        Place::Anywhere,
        "='/=\"/=#/ =/= /==/!=/<>/>=/<=/ </ >/<#/>#/ in (/ in(/ is null/ not null/ between #/ '",
    ),
    (FilterError::Condition, Place::Start, "tags=/!"),
    (
        FilterError::Separator,
        Place::Anywhere,
        "|/,/;/&&/ & / or / and /\n/\t/｜/，/；/、/‖",
    ),
    (FilterError::Wildcard, Place::Anywhere, "*/＊"),
    (FilterError::Quoted, Place::Anywhere, "\""),
    (FilterError::Quoted, Place::Start, "'/‘/“"),
    (FilterError::Quoted, Place::End, "'/’/”"),
    (FilterError::Quoted, Place::Start, "(/（"),
    (FilterError::OddSpace, Place::Start, ODD_SPACES),
    (FilterError::OddSpace, Place::End, ODD_SPACES),
];

pub(super) fn mistake_in(tag: &str) -> Option<FilterError> {
    let fits = |(_, place, signs): &&(FilterError, Place, &str)| {
        let mut signs = signs.as_bytes().split(|&byte| byte == b'/');
        signs.any(|sign| has_sign(tag.as_bytes(), *place, sign))
    };
    SIGNS.iter().find(fits).map(|&(mistake, ..)| mistake)
}

fn has_sign(tag: &[u8], place: Place, sign: &[u8]) -> bool {
    let Some(last) = tag.len().checked_sub(sign.len()) else {
        return false;
    };
    let mut starts = match place {
        Place::Anywhere => 0..last + 1,
        Place::Start => 0..1,
        Place::End => last..last + 1,
    };
    starts.any(|start| {
        let mut pairs = tag.iter().skip(start).zip(sign);
        pairs.all(|(byte, &wanted)| match wanted {
            b'#' => byte.is_ascii_digit(),
            _ => byte.to_ascii_lowercase() == wanted,
        })
    })
}
