//! Reads a crate's modules: the names that each one has, and the paths that it mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, ItemMod, ItemUse, UseTree, Visibility};

/// The segments of a path. A module's own path starts below `crate`, so the root's is empty.
pub(crate) type Segments = Vec<String>;
pub(crate) type Modules = BTreeMap<Segments, Module>;

/// A path as the source writes it.
pub(crate) struct Mention {
    pub(crate) path: Segments,
    pub(crate) line: usize,
    pub(crate) is_reexport: bool,
}

#[derive(Default)]
pub(crate) struct Module {
    pub(crate) file: PathBuf,
    /// The items that it defines, apart from modules.
    pub(crate) items: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub(crate) aliases: BTreeMap<String, Segments>,
    /// The paths before each `::*`.
    pub(crate) globs: Vec<Segments>,
    pub(crate) mentions: Vec<Mention>,
}

/// Reads `lib.rs` in `source`, and every module that it leads to.
pub(crate) fn load(source: &Path) -> Result<Modules> {
    let (mut modules, root) = (Modules::new(), source.join("lib.rs"));
    read(&mut modules, source, Vec::new(), &root, &parse(&root)?)?;
    Ok(modules)
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let name = || file.display().to_string();
    let text = std::fs::read_to_string(file).with_context(name)?;
    Ok(syn::parse_file(&text).with_context(name)?.items)
}

fn read(all: &mut Modules, folder: &Path, at: Segments, file: &Path, items: &[Item]) -> Result<()> {
    let mut module = Module {
        file: file.to_owned(),
        ..Module::default()
    };
    for item in items {
        let (attributes, name) = describe(item);
        if is_for_tests(attributes) {
            continue;
        }
        let Item::Mod(ItemMod { ident, content, .. }) = item else {
            module.items.extend(name.map(Ident::to_string));
            module.visit_item(item);
            continue;
        };
        let child = [&at[..], &[ident.to_string()]].concat();
        let folder = folder.join(ident.to_string());
        if let Some((_, inline)) = content {
            read(all, &folder, child, file, inline)?;
        } else {
            let beside = Some(folder.with_extension("rs")).filter(|file| file.exists());
            let file = beside.unwrap_or_else(|| folder.join("mod.rs"));
            read(all, &folder, child, &file, &parse(&file)?)?;
        }
    }
    all.insert(at, module);
    Ok(())
}

/// An item's attributes, and its name if it defines one.
fn describe(item: &Item) -> (&[Attribute], Option<&Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Mod(item) => (&item.attrs, None),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.any(|it| it.parse_args::<Ident>().is_ok_and(|name| name == "test"))
}

impl Module {
    fn mention(&mut self, path: Segments, at: proc_macro2::Span, is_reexport: bool) {
        self.mentions.push(Mention {
            path,
            line: at.start().line,
            is_reexport,
        });
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (last, alias) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.add_use(path, &tree.tree, is_reexport);
            }
            UseTree::Group(group) => {
                let each = |tree| self.add_use(path.clone(), tree, is_reexport);
                return group.items.iter().for_each(each);
            }
            UseTree::Glob(glob) => {
                self.globs.push(path.clone());
                return self.mention(path, glob.star_token.span, is_reexport);
            }
            UseTree::Name(tree) => (&tree.ident, None),
            UseTree::Rename(tree) => (&tree.ident, Some(tree.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        let name = alias.or(path.last().cloned()).unwrap_or_default();
        self.aliases.insert(name, path.clone());
        self.mention(path, last.span(), is_reexport);
    }

    /// A macro's arguments have no fixed grammar, so any `a::b` among them counts as a path.
    fn scan(&mut self, tokens: TokenStream) {
        let mut runs: Vec<Vec<Ident>> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match (token, runs.last_mut()) {
                (TokenTree::Punct(sign), _) if sign.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                (TokenTree::Ident(name), Some(run)) if colons == 2 => run.push(name),
                (TokenTree::Ident(name), _) => runs.push(vec![name]),
                (TokenTree::Group(group), _) => self.scan(group.stream()),
                _ => {}
            }
            colons = 0;
        }
        for run in runs.iter().filter(|run| run.len() > 1) {
            let path = run.iter().map(Ident::to_string).collect();
            self.mention(path, run[0].span(), false);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_reexport = !matches!(item.vis, Visibility::Inherited);
        self.add_use(Vec::new(), &item.tree, is_reexport);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|it| it.ident.to_string());
        self.mention(names.collect(), path.segments[0].ident.span(), false);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.scan(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    /// The path in `pub(in ...)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
