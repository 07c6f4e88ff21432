//! Reads which modules of a crate use which, as the compiler would resolve their names.

use std::collections::{BTreeMap, BTreeSet};

use syn::visit::{self, Visit};

/// The names that lead from a crate's root to a module, or to an item in one.
pub(crate) type Names = Vec<String>;

/// What one file says, outside its tests.
#[derive(Default)]
struct Module {
    /// What each name that `use` brings in stands for. With several systems, it may be several.
    imports: BTreeMap<String, Vec<Names>>,
    /// Every path in its code, as it is written.
    paths: Vec<Names>,
    /// The types that it has a plain `impl` block for.
    extended_types: Vec<Names>,
    /// The modules that it declares only for tests.
    test_modules: Vec<String>,
}

pub(crate) struct Crate {
    modules: BTreeMap<Names, Module>,
}

impl Crate {
    /// Each file is given by its path under `src`, and its text.
    pub(crate) fn parse<'a>(files: impl IntoIterator<Item = (String, &'a str)>) -> Self {
        let mut modules = BTreeMap::new();
        for (path, text) in files {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(text).expect(&path));
            modules.insert(module_of(&path), module);
        }
        let mut for_tests = Vec::new();
        for (names, module) in &modules {
            for name in &module.test_modules {
                for_tests.push(joined(names, std::slice::from_ref(name)));
            }
        }
        modules.retain(|names, _| !for_tests.iter().any(|test| names.starts_with(test)));
        Self { modules }
    }

    /// Each pair of a module and one that defines something that it uses.
    pub(crate) fn uses(&self) -> BTreeSet<(Names, Names)> {
        self.pairs(|module| &module.paths)
    }

    /// Each pair of a module and one that defines a type to which it adds methods.
    pub(crate) fn extensions(&self) -> BTreeSet<(Names, Names)> {
        self.pairs(|module| &module.extended_types)
    }

    fn pairs(&self, paths_of: fn(&Module) -> &Vec<Names>) -> BTreeSet<(Names, Names)> {
        let mut pairs = BTreeSet::new();
        for (user, module) in &self.modules {
            for path in paths_of(module) {
                for owner in self.owners(user, path) {
                    if owner != *user {
                        pairs.insert((user.clone(), owner));
                    }
                }
            }
        }
        pairs
    }

    /// The modules that define what `path` names, where it is written in `module`.
    fn owners(&self, module: &[String], path: &[String]) -> Vec<Names> {
        let Some((first, rest)) = path.split_first() else {
            return Vec::new();
        };
        let child = joined(module, &path[..1]);
        let imports = self.modules[module].imports.get(first);
        match first.as_str() {
            "crate" => self.owners(&[], rest),
            "self" => self.owners(module, rest),
            "super" => self.owners(&module[..module.len() - 1], rest),
            _ if !rest.is_empty() && self.modules.contains_key(&child) => self.owners(&child, rest),
            // A module's bare name uses nothing until an item follows it.
            _ if imports.is_none() && self.modules.contains_key(&child) => Vec::new(),
            _ => {
                let Some(imports) = imports else {
                    return vec![module.to_vec()];
                };
                let mut owners = Vec::new();
                // An import that starts with its own name is of another crate, as in `use a::a`.
                for import in imports.iter().filter(|import| import[0] != *first) {
                    owners.extend(self.owners(module, &joined(import, rest)));
                }
                owners
            }
        }
    }
}

fn joined(start: &[String], rest: &[String]) -> Names {
    [start, rest].concat()
}

fn module_of(path: &str) -> Names {
    let names = path.trim_end_matches(".rs").split(['/', '\\']);
    let names = names.filter(|name| !["mod", "lib"].contains(name));
    names.map(str::to_owned).collect()
}

fn names_of(path: &syn::Path) -> Names {
    let segments = path.segments.iter();
    segments.map(|segment| segment.ident.to_string()).collect()
}

fn is_for_tests(attribute: &syn::Attribute) -> bool {
    let Ok(list) = attribute.meta.require_list() else {
        return false;
    };
    list.path.is_ident("cfg") && list.tokens.to_string() == "test"
}

impl Module {
    fn add_imports(&mut self, start: &[String], tree: &syn::UseTree) {
        let (original, name) = match tree {
            syn::UseTree::Path(path) => {
                return self.add_imports(&joined(start, &[path.ident.to_string()]), &path.tree);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_imports(start, item);
                }
                return;
            }
            syn::UseTree::Glob(_) => return self.paths.push(joined(start, &["*".to_owned()])),
            syn::UseTree::Name(name) => (&name.ident, &name.ident),
            syn::UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        let path = if original == "self" {
            start.to_vec()
        } else {
            joined(start, &[original.to_string()])
        };
        let name = if name == "self" {
            path[path.len() - 1].clone()
        } else {
            name.to_string()
        };
        self.imports.entry(name).or_default().push(path);
    }
}

impl Visit<'_> for Module {
    /// A module that has no file of its own is not read.
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        let name = module.ident.to_string();
        if name == "tests" || module.attrs.iter().any(is_for_tests) {
            self.test_modules.push(name);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let mut own = Self::default();
        own.add_imports(&[], &item.tree);
        self.paths.extend(own.paths);
        for (name, paths) in own.imports {
            // A private import is used, if only in a macro or as a trait. Others are only passed on.
            if matches!(item.vis, syn::Visibility::Inherited) {
                self.paths.extend(paths.clone());
            }
            self.imports.entry(name).or_default().extend(paths);
        }
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let (None, syn::Type::Path(extended)) = (&item.trait_, &*item.self_ty) {
            self.extended_types.push(names_of(&extended.path));
        }
        visit::visit_item_impl(self, item);
    }

    /// The path in `pub(super)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(names_of(path));
        visit::visit_path(self, path);
    }
}
