//! Credentials from the environment or a file. No error quotes a value.

use std::env::{self, VarError};

use ringpull::Credentials;

const VARIABLES: [&str; 3] = [
    "ROCKETMQ_ACCESS_KEY",
    "ROCKETMQ_SECRET_KEY",
    "ROCKETMQ_SECURITY_TOKEN",
];
const FILE_NAMES: [&str; 3] = ["accessKey", "secretKey", "securityToken"];

/// Access key, secret key and security token.
type Values = [Option<String>; 3];

pub(super) fn from_environment() -> Result<Option<Credentials>, String> {
    let mut values = Values::default();
    for (value, name) in values.iter_mut().zip(VARIABLES) {
        *value = match env::var(name) {
            Ok(text) => Some(text).filter(|text| !text.is_empty()),
            Err(VarError::NotPresent) => None,
            Err(VarError::NotUnicode(_)) => return Err(format!("{name} is not UTF-8")),
        };
    }
    if values == Values::default() {
        return Ok(None);
    }
    assemble(values, VARIABLES).map(Some)
}

/// Reads a flat YAML, properties or shell environment file.
pub(super) fn parse(text: &str) -> Result<Credentials, String> {
    assemble(parse_values(text)?, FILE_NAMES)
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

fn parse_values(text: &str) -> Result<Values, String> {
    let mut values = Values::default();
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') || line == "---" {
            continue;
        }
        let refuse = |cause: &str| format!("line {number} {cause}");
        let (index, value) = line
            .split_once([':', '='])
            .and_then(|(name, value)| Some((index_of(name)?, value.trim())))
            .ok_or_else(|| refuse("does not set accessKey, secretKey or securityToken"))?;
        if values[index].is_some() {
            return Err(refuse(&format!("sets {} again", FILE_NAMES[index])));
        }
        let value = unquote(value).ok_or_else(|| refuse("has a misplaced quote"))?;
        values[index] = Some(value.to_owned()).filter(|value| !value.is_empty());
    }
    Ok(values)
}

fn index_of(name: &str) -> Option<usize> {
    let name = name.trim_start_matches("export ").trim();
    let name = name.trim_start_matches("ROCKETMQ_").replace(['_', '-'], "");
    FILE_NAMES
        .iter()
        .position(|known| known.eq_ignore_ascii_case(&name))
}

/// Takes off quotes and a trailing comment. There are no escapes.
fn unquote(value: &str) -> Option<&str> {
    let Some(quote) = value.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let comment = [" #", "\t#"].iter().filter_map(|mark| value.find(mark));
        return Some(value[..comment.min().unwrap_or(value.len())].trim_end());
    };
    let (inner, rest) = value[1..].split_once(quote)?;
    (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(inner)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn yaml_properties_and_shell_agree() {
        for text in [
            "---\n# ours\naccessKey: me\nsecretKey: s=:#1 # rotated\n",
            "\u{feff}accessKey = me\r\n\r\nsecret_key=\"s=:#1\"\r\nsecurityToken=",
            "export ROCKETMQ_ACCESS_KEY=me\nexport ROCKETMQ_SECRET_KEY='s=:#1' # x",
        ] {
            let expected = [Some("me".to_owned()), Some("s=:#1".to_owned()), None];
            assert_eq!(parse_values(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn errors_give_the_line_and_no_secret() {
        for (text, cause) in [
            ("accessKey: me\nhunter2", "line 2 does not set"),
            ("hunter2=", "line 1 does not set"),
            ("secretKey: a\nsecretKey: hunter2", "line 2 sets secretKey"),
            ("secretKey: 'hunter2", "line 1 has a misplaced quote"),
            ("secretKey: hunter2", "accessKey is missing"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(
                error.contains(cause) && !error.contains("hunter"),
                "{error}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_quoted_secret_is_read_exactly(secret in "[^'\r\n]{1,20}") {
            let values = parse_values(&format!("secretKey: '{secret}' # new")).unwrap();
            prop_assert_eq!(values, [None, Some(secret), None]);
        }

        #[test]
        fn no_error_quotes_the_file(text in "(secretKey|accessKey|hunter2|[:='\"# é\n]){0,12}") {
            prop_assert!(parse(&text).err().is_none_or(|error| !error.contains("hunter2")));
        }
    }
}
