//! Our check of SQL92 against the broker's, on seeded filters.

use ringpull::{Consumer, Error, Outcome};
use ringpull_core::unstable::wire::code::{request, response};
use ringpull_tests::Cluster;
use serde_json::json;

use crate::rig::long_or_short;

const VALUES: [&str; 22] = [
    "a",
    "b",
    "TAGS",
    "_x$1",
    "0",
    "7",
    "42L",
    "007",
    "1.5",
    ".5e-3",
    "5E2",
    "0.0",
    "1e999",
    "9223372036854775807",
    "9223372036854775808",
    "'x'",
    "'it''s'",
    "''",
    "'贵'",
    "TRUE",
    "false",
    "NULL",
];
const STRAYS: [&str; 26] = [
    "(", ")", ",", "=", "<>", "!=", "==", "<", ">=", "+", "-", "*", "NOT", "and", "OR", "IS", "IN",
    "BETWEEN", "LIKE", "CONTAINS", "'", "\"x\"", "/* c */", "-- c\n", "--", "é",
];

fn value(random: &mut fastrand::Rng) -> String {
    // Half of the values are sound ones, or hardly a long filter would pass.
    let sound = if random.bool() { 7 } else { VALUES.len() };
    let sign = ["", "", "", "", "", "- ", "+ ", "NOT "][random.usize(..8)];
    format!("{sign}{}", VALUES[random.usize(..sound)])
}

/// A filter of the right shape, whose values need not suit their places.
fn condition(random: &mut fastrand::Rng, depth: u32) -> String {
    let (left, not) = (value(random), ["", "not "][random.usize(..2)]);
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let (sign, word) = (
        pick(&["=", "<>", "<", "<=", ">", ">="]),
        pick(&["AND", "or"]),
    );
    let test = pick(&["CONTAINS", "startswith", "ENDSWITH"]);
    match random.u32(..if depth == 0 { 6 } else { 10 }) {
        0 | 1 => format!("{left} {sign} {}", value(random)),
        2 => format!("{left} IS {not}NULL"),
        3 => format!(
            "{left} {not}BETWEEN {} AND {}",
            value(random),
            value(random)
        ),
        4 => format!("{left} {not}IN ( 'x' , 'y' )"),
        5 => format!("{left} {not}{test} 'x'"),
        6 => format!("{not}( {} )", condition(random, depth - 1)),
        7 => format!("( {} ) {sign} {left}", condition(random, depth - 1)),
        _ => {
            let first = condition(random, depth - 1);
            format!("{first} {word} {}", condition(random, depth - 1))
        }
    }
}

/// One in two has a token added, dropped or replaced, or lacks its spaces.
fn filter(seed: u64) -> String {
    let random = &mut fastrand::Rng::with_seed(seed);
    let whole = condition(random, 2);
    let mut tokens = Vec::from_iter(whole.split(' '));
    let (at, stray) = (
        random.usize(..tokens.len()),
        STRAYS[random.usize(..STRAYS.len())],
    );
    match random.u32(..8) {
        0 => tokens.insert(at, stray),
        1 => tokens[at] = stray,
        2 => _ = tokens.remove(at),
        3 => return tokens.concat(),
        _ => {}
    }
    tokens.join(" ")
}

fn we_accept(filter: &str) -> bool {
    // Filters are checked before name servers, so with a bad one of those nothing ever starts.
    let builder = Consumer::builder("g").name_server("no-port");
    match builder.subscribe_sql("t", filter).start(|_| Outcome::Ack) {
        Err(Error::FilterRefused { .. }) => false,
        Err(Error::Invalid { setting, .. }) => setting == "name server",
        other => panic!("{:?}", other.err()),
    }
}

fn broker_accepts(filter: &str) -> bool {
    let body = json!({
        "clientId": "checker",
        "group": "g",
        "subscriptionData": {"topic": "t", "subString": filter, "expressionType": "SQL92"},
    });
    let body = body.to_string();
    let reply = Cluster::shared().request("broker-a", request::CHECK_FILTER, &[], body.as_bytes());
    let is_verdict = [response::SUCCESS, response::BAD_SUBSCRIPTION].contains(&reply.code);
    assert!(is_verdict, "{filter:?}: {}", reply.remark);
    reply.code == response::SUCCESS
}

#[test]
fn we_refuse_just_the_filters_that_the_broker_refuses() {
    let count = long_or_short(20_000, 2000);
    let (mut accepted, mut disputed) = (0, Vec::new());
    for filter in (0..count).map(filter) {
        let verdict = broker_accepts(&filter);
        accepted += u64::from(verdict);
        if we_accept(&filter) != verdict {
            disputed.push((filter, verdict));
        }
    }
    disputed.sort_by_key(|(filter, _)| filter.len());
    let shortest = &disputed[..disputed.len().min(30)];
    assert!(disputed.is_empty(), "the broker's verdicts: {shortest:?}");
    assert!((count / 5..count * 4 / 5).contains(&accepted), "{accepted}");
}
