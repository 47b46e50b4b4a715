//! The rules, each of which gives a line for every fault that it finds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use anyhow::{Context, Result};

use crate::imports::{self, Import, Kind};
use crate::modules::{self, Modules};

/// Each top-level module's line in `order.txt`. A higher layer has a smaller number.
type Layers<'a> = BTreeMap<&'a str, usize>;

/// Checks the crates that `order` lists. Their folders are relative to `root`.
pub(crate) fn check(root: &Path, order: &str) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for (source, layers) in parse_order(order)? {
        let modules = modules::load(&root.join(source))?;
        let imports = imports::find(&modules);
        if !layers.is_empty() {
            faults.extend(unmatched(source, &modules, &layers));
            faults.extend(against_layers(&imports, &layers));
        }
        faults.extend(circles(&imports));
    }
    Ok(faults)
}

fn parse_order(order: &str) -> Result<Vec<(&str, Layers<'_>)>> {
    let mut crates: Vec<(&str, Layers<'_>)> = Vec::new();
    for (number, line) in order.lines().enumerate() {
        if line.starts_with(' ') {
            let (_, layers) = crates.last_mut().context("a layer before any crate")?;
            layers.extend(line.split_whitespace().map(|module| (module, number)));
        } else if !line.is_empty() && !line.starts_with('#') {
            crates.push((line, Layers::new()));
        }
    }
    Ok(crates)
}

fn unmatched(source: &str, modules: &Modules, layers: &Layers<'_>) -> Vec<String> {
    let present: BTreeSet<&str> = modules.keys().filter_map(|at| layer_of(at)).collect();
    let listed = layers.keys().copied().collect();
    let fault = |name: &&str| match present.contains(name) {
        true => format!("{source}: `{name}` has no layer in order.txt"),
        false => format!("{source}: order.txt lists `{name}`, which is no module"),
    };
    present.symmetric_difference(&listed).map(fault).collect()
}

fn layer_of(module: &[String]) -> Option<&str> {
    module.first().map(String::as_str)
}

/// Each file is blamed once for each thing that it does wrong.
fn against_layers(imports: &[Import<'_>], layers: &Layers<'_>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let faults = imports.iter().filter_map(|import| {
        let from = layer_of(import.from)?;
        let fault = match (layer_of(&import.to), import.kind) {
            (None, _) | (_, Kind::ItemThroughRoot) => "goes through lib.rs".to_owned(),
            (Some(to), _) if to != from && layers.get(to)? <= layers.get(from)? => {
                format!("is in `{to}`, which is not below `{from}`")
            }
            _ => return None,
        };
        let is_new = seen.insert((import.from_file, fault.clone()));
        is_new.then(|| format!("{} {fault}", place(import)))
    });
    faults.collect()
}

fn place(import: &Import<'_>) -> String {
    let file = import.from_file.display();
    format!("{file}:{}: `{}`", import.line, import.path)
}

/// The shortest circle through each file that no earlier circle has shown.
fn circles(imports: &[Import<'_>]) -> Vec<String> {
    let files: BTreeSet<_> = imports.iter().map(|import| import.from_file).collect();
    let (mut faults, mut shown) = (Vec::new(), BTreeSet::new());
    for file in files {
        if let Some(circle) = shortest_circle(imports, file).filter(|_| !shown.contains(file)) {
            shown.extend(circle.iter().map(|import| import.from_file));
            let steps: Vec<_> = circle.into_iter().map(place).collect();
            faults.push(format!("a circle:\n    {}", steps.join("\n    ")));
        }
    }
    faults
}

fn shortest_circle<'a>(imports: &'a [Import<'a>], start: &Path) -> Option<Vec<&'a Import<'a>>> {
    let mut reached = BTreeSet::new();
    let mut walks = VecDeque::from([(start, Vec::new())]);
    while let Some((file, walk)) = walks.pop_front() {
        let onward = |it: &&Import<'_>| it.from_file == file && it.kind != Kind::Module;
        for import in imports.iter().filter(onward) {
            let walk = [&walk[..], &[import]].concat();
            if import.to_file == start {
                return Some(walk);
            }
            if reached.insert(import.to_file) {
                walks.push_back((import.to_file, walk));
            }
        }
    }
    None
}
