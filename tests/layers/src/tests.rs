//! Each rule fails on a small crate that breaks it.

const ORDER: &str = "src\n    top\n    left right\n    base\n";

const SOUND: [(&str, &str); 7] = [
    (
        "lib.rs",
        "mod top; mod left; mod right; mod base; pub use base::Id;",
    ),
    (
        "top.rs",
        "use crate::{left::Left, right}; pub struct Top(Left, right::Right);",
    ),
    ("left.rs", "use crate::base::Id; pub struct Left(Id);"),
    (
        "right.rs",
        "pub struct Right; #[cfg(test)] mod tests { use crate::top::Top; }",
    ),
    (
        "base/mod.rs",
        "mod id; mod name; pub use id::Id; pub use name::*; pub const MAX: u8 = 9;",
    ),
    ("base/id.rs", "use super::{MAX, Name}; pub struct Id(Name);"),
    (
        "base/name.rs",
        "pub struct Name; fn id(id: u8) -> u8 { id }",
    ),
];

/// The faults of the sound crate, once `file` has gained a second line.
fn faults_with(file: &str, line: &str) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    let source = root.path().join("src");
    std::fs::create_dir_all(source.join("base")).unwrap();
    for (name, text) in SOUND {
        let more = if name == file { line } else { "" };
        std::fs::write(source.join(name), format!("{text}\n{more}")).unwrap();
    }
    let faults = crate::rules::check(root.path(), ORDER).unwrap();
    let prefix = format!("{}/", source.display());
    faults.iter().map(|it| it.replace(&prefix, "")).collect()
}

#[test]
fn downward_imports_reexports_and_tests_pass() {
    assert_eq!(faults_with("", ""), [""; 0]);
}

#[test]
fn an_upward_import_fails_however_it_is_written() {
    for line in [
        "use crate::right::Right;",
        "use super::super::{right::{self as other}};",
        "use crate::right::*;",
        "pub use crate::right::Right;",
        "fn f() -> Option<crate::right::Right> { None }",
        "fn f() { assert!(matches!(g(), crate::right::Right)); }",
        "#[cfg(feature = \"x\")] mod inner { use crate::right::Right; }",
    ] {
        let faults = faults_with("base/name.rs", line);
        assert_eq!(faults.len(), 1, "{line}: {faults:?}");
        assert!(faults[0].starts_with("base/name.rs:2: "), "{faults:?}");
        assert!(faults[0].ends_with("is in `right`, which is not below `base`"));
    }
}

#[test]
fn an_import_between_siblings_fails() {
    assert_eq!(
        faults_with("right.rs", "use crate::left::Left;"),
        ["right.rs:2: `crate::left::Left` is in `left`, which is not below `right`"]
    );
}

#[test]
fn an_import_through_the_root_fails() {
    assert_eq!(
        faults_with("right.rs", "use crate::Id;"),
        ["right.rs:2: `crate::Id` goes through lib.rs"]
    );
}

#[test]
fn a_circle_fails_even_by_way_of_reexports() {
    assert_eq!(
        faults_with("base/name.rs", "use super::Id;"),
        ["a circle:\n    base/id.rs:1: `super::Name`\n    base/name.rs:2: `super::Id`"]
    );
}

#[test]
fn a_parent_that_uses_its_reexport_imports_the_child() {
    assert_eq!(
        faults_with("base/mod.rs", "fn f(id: Id) {}"),
        ["a circle:\n    base/id.rs:1: `super::MAX`\n    base/mod.rs:2: `Id`"]
    );
}

#[test]
fn a_module_without_a_layer_fails() {
    assert_eq!(
        faults_with("lib.rs", "mod stray {}"),
        ["src: `stray` has no layer in order.txt"]
    );
}
