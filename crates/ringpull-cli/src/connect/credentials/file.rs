//! Keys from a YAML, Java properties or environment file. No error quotes the file.
//!
//! The file may be a pipe, so no extension tells its format, and it may set anything else beside
//! the keys. So only the lines that name a key are read, each by the parser that its form calls for.

use java_properties::{LineContent, PropertiesIter};
use yaml_rust2::parser::{Event, Parser};

pub(super) const NAMES: [&str; 3] = ["accessKey", "secretKey", "securityToken"];
/// A long token may be wrapped.
const LINES_OF_A_VALUE_MAX: usize = 64;

/// Access key, secret key and security token.
pub(super) type Values = [Option<String>; 3];

pub(super) fn parse(bytes: &[u8]) -> Result<Values, String> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let lines = Vec::from_iter(text.split(['\n', '\r']));
    let mut values = Values::default();
    for (index, line) in lines.iter().enumerate() {
        let Some(setting) = Setting::find(line) else {
            continue;
        };
        let refuse = |cause| format!("line {} sets {} {cause}", index + 1, NAMES[setting.key]);
        if values[setting.key].is_some() {
            return Err(refuse("again"));
        }
        let value = setting.value(&lines[index + 1..]).map_err(refuse)?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(refuse("to text that is not UTF-8"));
        }
        values[setting.key] = Some(value).filter(|value| !value.is_empty());
    }
    Ok(values)
}

/// A line that sets one of the keys.
struct Setting<'a> {
    /// How far the line is indented.
    indent: usize,
    /// An index of [`NAMES`].
    key: usize,
    is_variable: bool,
    separator: char,
    /// What follows the separator, without spaces of any kind around it.
    rest: &'a str,
}

impl<'a> Setting<'a> {
    fn find(line: &'a str) -> Option<Self> {
        let (name, rest) = line.split_once([':', '=', '：', '＝'])?;
        let bare = name.trim().trim_start_matches("export ").trim();
        let bare = bare.trim_start_matches("ROCKETMQ_");
        let letters = bare.replace(['_', '-'], "");
        Some(Self {
            indent: indent(line),
            key: (NAMES.iter()).position(|known| known.eq_ignore_ascii_case(&letters))?,
            is_variable: bare != name.trim(),
            separator: line[name.len()..].chars().next()?,
            rest: rest.trim(),
        })
    }

    /// It may go on in the lines that are `following`.
    fn value(&self, following: &[&str]) -> Result<String, &'static str> {
        let following = following.iter().copied().take(LINES_OF_A_VALUE_MAX);
        let following = following.take_while(|line| Setting::find(line).is_none());
        if !self.separator.is_ascii() {
            Err("with a full-width sign; type ':' or '='")
        } else if let Some(value) = self.yaml(following.clone()) {
            Ok(value)
        } else if self.is_variable || self.rest.starts_with(['"', '\'']) {
            self.shell()
                .ok_or("with a stray space or quote; put the whole value in quotes")
        } else {
            self.properties(following)
                .ok_or("with a stray backslash; put the whole value in single quotes")
        }
    }

    /// `None` if it is not a plain YAML entry. Numbers stay as they are written.
    fn yaml<'b>(&self, following: impl Iterator<Item = &'b str>) -> Option<String> {
        const NO_ANCHOR: usize = 0;
        // YAML would take a secret that begins with `#` for a comment.
        if self.separator != ':' || self.rest.starts_with('#') && !self.rest.starts_with("# ") {
            return None;
        }
        let nested = following.take_while(|line| indent(line) > self.indent);
        let first = format!("key: {}", self.rest);
        let entry = nested.fold(first, |entry, line| entry + "\n" + line);
        let mut parser = Parser::new_from_str(&entry);
        let events = std::iter::from_fn(|| Some(parser.next_token().ok()?.0));
        match &Vec::from_iter(events.take(6))[..] {
            [
                Event::StreamStart,
                Event::DocumentStart,
                Event::MappingStart(..),
                Event::Scalar(..),
                Event::Scalar(value, _, NO_ANCHOR, None),
                Event::MappingEnd,
            ] => Some(value.clone()),
            _ => None,
        }
    }

    /// Quotes and backslashes work as in a shell, but `$` is an ordinary character.
    fn shell(&self) -> Option<String> {
        // With the sign in front, a `#` that begins the value is no comment.
        let [word] = &shlex::split(&format!("={}", self.rest))?[..] else {
            return None;
        };
        word.get(1..).map(str::to_owned)
    }

    fn properties<'b>(&self, following: impl Iterator<Item = &'b str>) -> Option<String> {
        // Java would keep a comment in the value, but it escapes the `#` of any that it writes.
        let comments = [" #", "\t#"].map(|mark| self.rest.find(mark));
        let end = comments.into_iter().flatten().min();
        let first = format!(
            "key={}",
            self.rest[..end.unwrap_or(self.rest.len())].trim_end()
        );
        let entry = following.fold(first, |entry, line| entry + "\n" + line);
        let mut entries = PropertiesIter::new_with_encoding(entry.as_bytes(), encoding_rs::UTF_8);
        match entries.next()?.ok()?.consume_content() {
            LineContent::KVPair(_, value) => Some(value),
            LineContent::Comment(_) => None,
        }
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn yaml_properties_and_shell_agree() {
        for text in [
            &b"---\n# ours\naccessKey: me\nsecretKey: s=:#1 # rotated\n"[..],
            b"\xef\xbb\xbfaccessKey = me\r\n\r\nsecret_key=\"s=:#1\"\r\nsecurityToken=",
            b"export ROCKETMQ_ACCESS_KEY=me\nexport ROCKETMQ_SECRET_KEY='s=:#1' # x",
            b"NAMESRV_ADDR=a:1;b:2\nROCKETMQ_ACCESS_KEY=me\nROCKETMQ_SECRET_KEY=s\\=:#1\nX=it's",
            b"accessKey: me\nNAMESRV_ADDR=a:1\nsecretKey: s=:#1\nsecurityToken:\n",
            "accessKey:\u{a0}me\u{3000}\nsecretKey =\u{a0}s=:#1".as_bytes(),
            // The comments are in GBK.
            b"# \xc3\xdc\xd4\xbf\naccessKey: me # \xd5\xcb\xba\xc5\nsecretKey: s=:#1",
            // As `Properties.store` writes it.
            b"#Thu Jan 01 08:00:00 CST 2026\nsecretKey=s\\=\\:\\#1\naccessKey=\\u006de\n",
            b"accessKey:me\nsecretKey=s=\\\n    :#1\n! comment",
            b"rocketmq:\n  access-key: \"me\"\n  secret-key: |-\n    s=:#1\n  group: g",
        ] {
            let expected = [Some("me".to_owned()), Some("s=:#1".to_owned()), None];
            assert_eq!(parse(text), Ok(expected), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn a_secret_is_not_taken_for_a_number_a_variable_or_an_anchor() {
        for secret in [
            "012", "#a", "1e3", "true", "a$HOME", "@a", "*a", "&a", "!a", "[a]", "密钥",
        ] {
            for start in ["secretKey: ", "secretKey=", "ROCKETMQ_SECRET_KEY="] {
                let values = parse(format!("{start}{secret}").as_bytes());
                assert_eq!(values, Ok([None, Some(secret.into()), None]), "{start}");
            }
        }
    }

    #[test]
    fn errors_give_the_line_and_no_secret() {
        for (text, cause) in [
            (
                &b"secretKey: a\nsecretKey: hunter2"[..],
                "line 2 sets secretKey again",
            ),
            (b"secretKey: 'hunter2", "line 1 sets secretKey with a stray"),
            (b"ROCKETMQ_SECRET_KEY=hunter2 x", "in quotes"),
            (b"secretKey=\\uhunter2", "stray backslash"),
            (b"secretKey: hunter2\xc3\xdc", "not UTF-8"),
            ("secretKey：hunter2".as_bytes(), "full-width"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunt"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_quoted_secret_is_read_exactly(secret in "[^'\r\n\u{fffd}]{1,20}", sign in ": |=") {
            let values = parse(format!("secretKey{sign}'{secret}' # new").as_bytes()).unwrap();
            prop_assert_eq!(values, [None, Some(secret), None]);
        }

        #[test]
        fn no_error_quotes_the_file(text in "secretKey[:=](accessKey|hunter2|[-:='\"# é\t\n\\\\u|>&*!%?,{}\\[\\]0]){0,12}") {
            let error = parse(text.as_bytes()).err();
            prop_assert!(error.is_none_or(|error| !error.contains("hunter2")));
        }
    }
}
