//! Imports in `src/` point down the layout, and no folder holds an import cycle.
//!
//! The nodes of a folder are its files and subfolders. A `mod.rs` depends on all of its children,
//! so a child that imports from it, even a re-export, makes a cycle. Test code is exempt.

#![allow(clippy::disallowed_methods, reason = "no event loop runs here")]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, UseTree};

/// The folders whose children are layered, top first. Names in one string share a layer.
const LAYERS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "properties",
            "command",
            "server",
            "certs",
            "proto",
            "disk",
            "observe",
            "site",
            "cache",
            "config",
            "http",
            "pool",
            "memory clock error",
            "sys",
        ],
    ),
    ("server", &["process", "reactor", "conn", "request"]),
];

/// The segments of a path, from the crate's root.
type Segments = Vec<String>;
/// The paths that each file names, by the file's module.
type Imports = BTreeMap<Segments, Vec<Segments>>;
/// The edges between the nodes of one folder.
type Graph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

#[test]
fn imports_point_down_and_form_no_cycle() {
    let faults = faults(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn upward_import_is_found_however_it_is_written() {
    for source in [
        "use crate::{http::A, site::{self, B}};",
        "use super::site::*;",
        "fn f() { crate::site::g() }",
        "fn f() { vec![(crate::site::g())]; }",
        "mod inner { use super::super::site as s; }",
    ] {
        let files = [("lib.rs", "mod http; mod site;"), ("http.rs", source), ("site.rs", "")];
        assert_eq!(faults_of(&files), ["upward: http imports site"], "{source}");
    }
}

#[test]
fn comments_strings_and_test_code_are_exempt() {
    let source = r#"
        /// [`crate::site`]
        fn f() { println!("crate::site"); }
        impl A { #[cfg(test)] fn g() { crate::site::g() } }
        #[cfg(test)] use crate::site;
        #[cfg(test)] mod tests;
    "#;
    let files = [("lib.rs", "mod http; mod site;"), ("http.rs", source), ("site.rs", "")];
    assert_eq!(faults_of(&files), [""; 0]);
}

#[test]
fn cycle_is_found_through_a_subfolder_or_a_mod_file() {
    for (source, cycle) in [
        ("use crate::http::a::A;", "cycle in src/http: a -> b -> a"),
        ("use crate::http::A;", "cycle in src/http: a -> b -> mod.rs -> a"),
    ] {
        let faults = faults_of(&[
            ("lib.rs", "mod http;"),
            ("http/mod.rs", "mod a; mod b; pub use a::A;"),
            ("http/a.rs", "use super::b::C;"),
            ("http/b/mod.rs", "mod c; pub use c::C;"),
            ("http/b/c.rs", source),
        ]);
        assert_eq!(faults[0], cycle);
    }
}

#[test]
fn module_without_a_layer_is_found() {
    assert_eq!(faults_of(&[("lib.rs", "mod util;"), ("util.rs", "")]), ["not in LAYERS: util"]);
}

fn faults_of(files: &[(&str, &str)]) -> Vec<String> {
    let src = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = src.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    faults(src.path())
}

fn faults(src: &Path) -> Vec<String> {
    let mut imports = Imports::new();
    read(src, Segments::new(), &mut imports);

    let mut faults = BTreeSet::new();
    let mut folders = BTreeMap::<String, Graph>::new();
    for (module, paths) in &imports {
        let Some((name, parent)) = module.split_last() else { continue };
        // Test code, though the fuzzer builds it too.
        if module[0] == "properties" {
            continue;
        }
        let parent = parent.join("/");
        if LAYERS.iter().any(|(folder, _)| *folder == parent) && layer(&parent, name).is_none() {
            faults.insert(format!("not in LAYERS: {}", module.join("::")));
        }
        folders.entry(parent).or_default().entry("mod.rs").or_default().insert(name);

        for path in paths {
            let mut prefixes = (0..=path.len()).rev().map(|length| &path[..length]);
            let target = prefixes.find(|file| imports.contains_key(*file)).unwrap();
            // The edge lies in the innermost folder that holds both ends.
            let depth = module.iter().zip(target).take_while(|(a, b)| a == b).count();
            let Some(from) = module.get(depth) else { continue };
            let to = target.get(depth).map_or("mod.rs", String::as_str);
            let folder = module[..depth].join("/");
            if layer(&folder, from).zip(layer(&folder, to)).is_some_and(|(from, to)| to < from) {
                let (module, target) = (module.join("::"), target.join("::"));
                faults.insert(format!("upward: {module} imports {target}"));
            } else {
                folders.entry(folder).or_default().entry(from).or_default().insert(to);
            }
        }
    }
    for (folder, graph) in &folders {
        // A cycle is reported from its first node in alphabetical order only.
        for cycle in graph.keys().filter_map(|start| shortest_cycle(graph, start)) {
            faults.insert(format!("cycle in src/{folder}: {}", cycle.join(" -> ")));
        }
    }
    faults.into_iter().collect()
}

fn layer(folder: &str, name: &str) -> Option<usize> {
    let (_, layers) = LAYERS.iter().find(|(layered, _)| *layered == folder)?;
    layers.iter().position(|layer| layer.split(' ').any(|member| member == name))
}

/// The shortest way from `start` back to it, over nodes that sort after it.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for &next in graph.get(route.last()?).into_iter().flatten() {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            } else if next > start && seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

/// Reads a module's file, and those of the modules that it declares.
fn read(src: &Path, module: Segments, imports: &mut Imports) {
    let stem = if module.is_empty() { src.join("lib") } else { src.join(module.join("/")) };
    let text = fs::read_to_string(stem.with_extension("rs"))
        .or_else(|_| fs::read_to_string(stem.join("mod.rs")))
        .unwrap_or_else(|error| panic!("cannot read {}: {error}", stem.display()));
    let mut scanner = Scanner { scope: module.clone(), ..Scanner::default() };
    scanner.visit_file(&syn::parse_file(&text).unwrap());
    imports.insert(module, scanner.paths);
    for child in scanner.children {
        read(src, child, imports);
    }
}

/// Collects a file's `mod x;` declarations, and its paths that start with `crate` or `super`.
#[derive(Default)]
struct Scanner {
    scope: Segments,
    children: Vec<Segments>,
    paths: Vec<Segments>,
}

impl Scanner {
    fn add(&mut self, written: &[String]) {
        let mut path = match written.first().map(String::as_str) {
            Some("crate") => Segments::new(),
            Some("super" | "self") => self.scope.clone(),
            _ => return,
        };
        for segment in written {
            match segment.as_str() {
                "crate" | "self" => {}
                "super" => drop(path.pop()),
                _ => path.push(segment.clone()),
            }
        }
        self.paths.push(path);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(&with(&name.ident)),
            UseTree::Rename(rename) => self.add(&with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix),
            UseTree::Group(group) => group.items.iter().for_each(|t| self.add_tree(prefix, t)),
        }
    }

    /// A macro's input is not parsed, so a path in it is any run of names joined by `::`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut runs, mut colons) = (Vec::<Segments>::new(), 0);
        for token in tokens {
            let is_colon = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':');
            match (token, runs.last_mut()) {
                (TokenTree::Ident(name), Some(run)) if colons == 2 => run.push(name.to_string()),
                (TokenTree::Ident(name), _) => runs.push(vec![name.to_string()]),
                (TokenTree::Group(group), _) => self.add_tokens(group.stream()),
                _ => {}
            }
            colons = if is_colon { colons + 1 } else { 0 };
        }
        runs.iter().filter(|run| run.len() > 1).for_each(|run| self.add(run));
    }
}

impl Visit<'_> for Scanner {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Const(syn::ItemConst { attrs, .. })
            | Item::Enum(syn::ItemEnum { attrs, .. })
            | Item::Fn(syn::ItemFn { attrs, .. })
            | Item::Impl(syn::ItemImpl { attrs, .. })
            | Item::Mod(syn::ItemMod { attrs, .. })
            | Item::Struct(syn::ItemStruct { attrs, .. })
            | Item::Use(syn::ItemUse { attrs, .. })
                if is_test_only(attrs) => {}
            Item::Use(import) => self.add_tree(&[], &import.tree),
            Item::Mod(module) => {
                self.scope.push(module.ident.to_string());
                match &module.content {
                    Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
                    None => self.children.push(self.scope.clone()),
                }
                self.scope.pop();
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_test_only(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|cfg| cfg.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}
