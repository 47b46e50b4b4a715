//! Follows each path, through any re-exports, to the module that defines what it names.

use std::path::Path;

use crate::modules::{Modules, Segments};

/// One module's use of another.
pub(crate) struct Import<'a> {
    pub(crate) from: &'a [String],
    pub(crate) from_file: &'a Path,
    pub(crate) line: usize,
    pub(crate) path: String,
    pub(crate) to: Segments,
    pub(crate) to_file: &'a Path,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Item,
    /// An item, named by way of a `use` in `lib.rs`.
    ItemThroughRoot,
    /// A whole module. What the importer then takes from it is an import of its own.
    Module,
}

pub(crate) fn find(modules: &Modules) -> Vec<Import<'_>> {
    let mut imports = Vec::new();
    for (from, module) in modules {
        for mention in &module.mentions {
            let mut search = Search {
                modules,
                open: Vec::new(),
            };
            let Some((to, kind)) = search.path(from, &mention.path, false) else {
                continue;
            };
            let passes_on_a_child = mention.is_reexport && to.starts_with(from);
            // Alone, a module's name is a variable that happens to be called the same.
            let is_variable = kind == Kind::Module && mention.path.len() == 1;
            let to_file = &modules[&to].file;
            if !passes_on_a_child && !is_variable && *to_file != module.file {
                imports.push(Import {
                    from,
                    from_file: &module.file,
                    line: mention.line,
                    path: mention.path.join("::"),
                    to,
                    to_file,
                    kind,
                });
            }
        }
    }
    imports
}

struct Search<'a> {
    modules: &'a Modules,
    /// The names that are being looked up. Globs may lead back to one, which must end the search.
    open: Vec<Segments>,
}

impl Search<'_> {
    /// `None` for what lies outside the crate. `is_prefix` says that more segments will follow.
    fn path(&mut self, from: &[String], path: &[String], is_prefix: bool) -> Option<Found> {
        let mut at = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ => match self.name(&at, name, is_prefix || index + 1 < path.len()) {
                    Some((module, Kind::Module)) => at = module,
                    Some((to, _)) if at.is_empty() && !from.is_empty() && !to.is_empty() => {
                        return Some((to, Kind::ItemThroughRoot));
                    }
                    // In one of our modules, a name that we cannot find comes from a macro.
                    None if index > 0 => return Some((at, Kind::Item)),
                    found => return found,
                },
            }
        }
        Some((at, Kind::Module))
    }

    fn name(&mut self, at: &[String], name: &str, is_prefix: bool) -> Option<Found> {
        let (module, full) = (&self.modules[at], [at, &[name.to_owned()]].concat());
        let is_child = self.modules.contains_key(&full);
        // A module and a function may share a name, and only the module can be a prefix.
        let is_shadowed = module.items.contains(name) || module.aliases.contains_key(name);
        if is_child && (is_prefix || !is_shadowed) {
            return Some((full, Kind::Module));
        }
        if module.items.contains(name) {
            return Some((at.to_vec(), Kind::Item));
        }
        if self.open.contains(&full) {
            return None;
        }
        self.open.push(full);
        let found = match module.aliases.get(name) {
            Some(path) => self.path(at, path, is_prefix),
            None => module.globs.iter().find_map(|glob| {
                let (other, kind) = self.path(at, glob, true)?;
                (kind == Kind::Module).then(|| self.name(&other, name, is_prefix))?
            }),
        };
        self.open.pop();
        found
    }
}

/// The module that a path names, or that defines the item which it names.
type Found = (Segments, Kind);
