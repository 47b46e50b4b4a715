//! Tag expressions as users type them.

use ringpull_core::unstable::filter;
use ringpull_core::unstable::filter::FilterError;

#[test]
fn an_expression_is_trimmed() {
    for (typed, meant) in [
        ("", "*"),
        ("* ", "*"),
        (" *\r\n", "*"),
        (" a || b\n", "a || b"),
    ] {
        assert_eq!(filter::parse(typed), Ok(meant));
    }
}

#[test]
fn unusual_tags_stay_usable() {
    for expression in [
        "a||",
        "order paid || order refunded",
        "order.paid:v2/eu-west_1",
        "R&D || C++ || C#",
        "region=eu",
        "new -> paid",
        "List<Order>",
        "[urgent] || paid(card)",
        "editor's pick",
        "order || android || signed in",
        "已付 || 已\u{3000}退",
    ] {
        assert_eq!(filter::parse(expression), Ok(expression));
    }
}

const MISTAKES: [(FilterError, &[&str]); 5] = [
    (
        FilterError::Separator,
        &[
            "paid|refunded",
            "paid | refunded",
            "a || b|c",
            "a|||b",
            "a\\|\\|b",
            "paid,refunded",
            "paid; refunded",
            "paid｜｜refunded",
            "已付，已退",
            "已付、已退",
            "paid or refunded",
            "paid OR refunded",
            "paid && refunded",
            "paid and refunded",
            "paid\nrefunded",
        ],
    ),
    (
        FilterError::Condition,
        &[
            "TAGS = 'paid'",
            "TAGS='paid'",
            "tags=paid",
            "TAGS in ('paid', 'refunded')",
            "amount>100",
            "n=1",
            "a > 1 OR b < 2",
            "region IS NOT NULL",
            "n BETWEEN 1 AND 5",
            "!paid",
        ],
    ),
    (FilterError::Wildcard, &["a || *", "order*", "**", "＊"]),
    (
        FilterError::Quoted,
        &["'paid'", "\"a || b\"", "“paid”", "(a || b)", "[\"paid\"]"],
    ),
    (
        FilterError::OddSpace,
        &["a\u{3000}|| b", "a ||\u{a0}b", "\u{feff}paid"],
    ),
];

#[test]
fn a_mistake_is_refused_for_its_cause() {
    for (mistake, expressions) in MISTAKES {
        for expression in expressions {
            assert_eq!(filter::parse(expression), Err(mistake), "{expression}");
        }
    }
    for blank in [" ", "||", " || ||"] {
        assert_eq!(filter::parse(blank), Err(FilterError::NoTag));
    }
}

#[test]
fn after_leading_bars_a_tag_is_taken_as_written() {
    for tag in ["a,b", "|a|", "*", "n=1", "'a'"] {
        let expression = format!("||{tag}");
        assert_eq!(filter::parse(&expression), Ok(&*expression));
        assert_eq!(Vec::from_iter(filter::tags(&expression)), [tag]);
    }
}
