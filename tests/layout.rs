//! The order of the modules, as their `use` lines show it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// From the top down. The other files directly in `src/` are below all of these.
const LEVELS: &str =
    "dashboard,metrics,config,offload http service engine cluster control store rule stats window";

/// The path of a module or an item, from the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Source {
    /// Whether each module is a folder, or the root.
    modules: BTreeMap<Name, bool>,
    /// Where each `use` is, the name that it binds, its path as written, and if it re-exports.
    uses: Vec<(Name, String, Name, bool)>,
    current: Name,
}

impl Source {
    fn read_current(&mut self) {
        let base = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(self.current.join("/"));
        let files = [base.join("lib.rs"), base.join("mod.rs"), base.with_extension("rs")];
        let text = files.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap();
        self.modules.insert(self.current.clone(), base.is_dir());
        self.visit_file(&syn::parse_file(&text).unwrap());
    }

    fn add(&mut self, path: &[String], tree: &UseTree, re_exports: bool) {
        let with = |last: &syn::Ident| [path, &[last.to_string()]].concat();
        let (bound, path) = match tree {
            UseTree::Path(it) => return self.add(&with(&it.ident), &it.tree, re_exports),
            UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.add(path, tree, re_exports));
            }
            UseTree::Name(it) => (it.ident.to_string(), with(&it.ident)),
            UseTree::Rename(it) => (it.rename.to_string(), with(&it.ident)),
            UseTree::Glob(_) => (String::new(), path.to_vec()),
        };
        self.uses.push((self.current.clone(), bound, path, re_exports));
    }

    /// The module that defines what `path` means in `from`, unless another crate does.
    fn definer(&self, from: &Name, path: &[String]) -> Option<Name> {
        let mut module = from.clone();
        for (at, part) in path.iter().enumerate() {
            let child = [&module[..], &path[at..=at]].concat();
            match part.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if self.modules.contains_key(&child) => module = child,
                _ if at == 0 => return None,
                _ => {
                    let import = self.uses.iter().find(|it| it.0 == module && it.1 == *part);
                    return import.and_then(|it| self.definer(&module, &it.2)).or(Some(module));
                }
            }
        }
        Some(module)
    }

    fn level(&self, module: &Name) -> Option<usize> {
        let top = &module[..module.len().min(1)];
        let listed = LEVELS.split(' ').position(|it| it.split(',').any(|it| *top == [it]));
        listed.or((top.is_empty() || self.modules.get(top) != Some(&true)).then_some(usize::MAX))
    }
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let lists = item.attrs.iter().filter_map(|it| it.meta.require_list().ok());
        let conditions: String = lists.map(|it| format!("{} ", it.tokens)).collect();
        if !conditions.split([' ', '(', ')', ',']).any(|word| word == "test") {
            self.current.push(item.ident.to_string());
            if item.content.is_some() {
                visit::visit_item_mod(self, item)
            } else {
                self.read_current()
            }
            self.current.pop();
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_index = self.modules.get(&self.current) != Some(&false);
        self.add(&[], &item.tree, is_index && !matches!(item.vis, Visibility::Inherited));
    }
}

/// The source, and each pair of a module and another that it imports from.
fn imports() -> (Source, BTreeSet<(Name, Name)>) {
    let mut source = Source::default();
    source.read_current();
    let uses = source.uses.iter().filter(|(.., re_exports)| !re_exports);
    let pairs = uses.filter_map(|(from, _, to, _)| Some((from.clone(), source.definer(from, to)?)));
    let pairs: BTreeSet<_> = pairs.filter(|(from, to)| from != to).collect();
    assert!(pairs.len() > 100, "only {} imports were understood", pairs.len());
    (source, pairs)
}

#[test]
fn imports_point_down() {
    let (source, pairs) = imports();
    let fault = |(from, to): &(Name, Name)| match [from, to].map(|it| source.level(it)) {
        [None, _] => Some(format!("{}/ has no level", from[0])),
        [Some(a), Some(b)] if a > b => Some(format!("{} -> {}", from.join("/"), to.join("/"))),
        _ => None,
    };
    let faults: BTreeSet<String> = pairs.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let (source, mut pairs) = imports();
    pairs.retain(|(from, to)| source.level(from) == source.level(to));
    let shortest_circle = |start| {
        let (mut paths, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(path) = paths.pop_front() {
            if path.len() > 1 && path.ends_with(&[start]) {
                return Some(
                    path.iter().map(|it: &&Name| it.join("/")).collect::<Vec<_>>().join(" -> "),
                );
            }
            let next = pairs.iter().filter(|(from, to)| path.ends_with(&[from]) && seen.insert(to));
            paths.extend(next.map(|(_, to)| [&path[..], &[to]].concat()));
        }
        None
    };
    let circles: Vec<String> = source.modules.keys().filter_map(shortest_circle).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}
