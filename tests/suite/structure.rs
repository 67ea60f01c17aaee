//! The shape of `src/`: imports point down the table of layers, and the modules of a folder form no circle.

use proc_macro2::{TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use syn::visit::{self, Visit};

/// The top-level modules. Each may import only from those after it.
const LAYERS: [&str; 10] =
    ["frontends", "daemon", "agents", "workspace", "egress", "sandbox", "services", "policy", "protocol", "sys"];
/// More re-exports in a row than this must be a name that refers to itself, such as an external crate's.
const MAX_HOPS: usize = 16;

/// The parts of a path, such as `["policy", "hosts"]`. A module is named by its path from the crate root.
type Segments = Vec<String>;

/// What one module says outside `#[cfg(test)]`.
#[derive(Default)]
struct Module {
    /// The path that each name from a `use` stands for.
    aliases: BTreeMap<String, Segments>,
    /// The paths in its code and its private `use` lines.
    references: Vec<Segments>,
    reexports: Vec<Segments>,
    /// Its `mod` items.
    children: Vec<syn::ItemMod>,
}

fn is_test_only(attributes: &[syn::Attribute]) -> bool {
    let names_test = |condition: String| condition == "test" || condition.ends_with("any (test , fuzzing))");
    let is_test = |list: &syn::MetaList| list.path.is_ident("cfg") && names_test(list.tokens.to_string());
    attributes.iter().any(|attribute| attribute.meta.require_list().is_ok_and(is_test))
}

impl Module {
    /// Notes each name that `tree` imports below `prefix`, and returns their paths.
    fn import(&mut self, prefix: &[String], tree: &syn::UseTree) -> Vec<Segments> {
        let joined = |name: &syn::Ident| {
            let last = Some(name.to_string()).filter(|name| name != "self" || prefix.is_empty());
            prefix.iter().cloned().chain(last).collect::<Segments>()
        };
        let (path, alias) = match tree {
            syn::UseTree::Path(path) => return self.import(&joined(&path.ident), &path.tree),
            syn::UseTree::Group(group) => {
                return group.items.iter().flat_map(|tree| self.import(prefix, tree)).collect();
            }
            syn::UseTree::Glob(_) => return vec![[prefix, &["*".into()]].concat()],
            syn::UseTree::Name(name) => (joined(&name.ident), None),
            syn::UseTree::Rename(rename) => (joined(&rename.ident), Some(rename.rename.to_string())),
        };
        self.aliases.insert(alias.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        vec![path]
    }

    /// A macro's arguments are not parsed, so its paths are picked out of the tokens.
    fn scan_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.references.push(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.scan_tokens(group.stream()),
                _ => {}
            }
        }
        self.references.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &syn::Item) {
        let attributes = match item {
            syn::Item::Const(item) => &item.attrs[..],
            syn::Item::Enum(item) => &item.attrs,
            syn::Item::Fn(item) => &item.attrs,
            syn::Item::Impl(item) => &item.attrs,
            syn::Item::Mod(item) => &item.attrs,
            syn::Item::Struct(item) => &item.attrs,
            syn::Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !is_test_only(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test_only(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, child: &syn::ItemMod) {
        self.children.push(child.clone());
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let paths = self.import(&[], &item.tree);
        match item.vis {
            syn::Visibility::Inherited => self.references.extend(paths),
            _ => self.reexports.extend(paths),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.references.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan_tokens(call.tokens.clone());
    }
}

/// Returns the text of a file, given its path within `src/`.
type ReadSource<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Default)]
struct Crate {
    modules: BTreeMap<Segments, Module>,
}

impl Crate {
    fn parse(read: ReadSource<'_>) -> Self {
        let mut parsed = Self::default();
        parsed.add(Segments::new(), &syn::parse_file(&read("lib.rs").unwrap()).unwrap().items, read);
        parsed
    }

    fn add(&mut self, name: Segments, items: &[syn::Item], read: ReadSource<'_>) {
        let mut module = Module::default();
        items.iter().for_each(|item| module.visit_item(item));
        for child in std::mem::take(&mut module.children) {
            let name = [&name[..], &[child.ident.to_string()]].concat();
            let items = child.content.map(|(_, items)| items).unwrap_or_else(|| {
                let stem = name.join("/");
                let text = read(&format!("{stem}.rs")).or_else(|| read(&format!("{stem}/mod.rs")));
                syn::parse_file(&text.expect(&stem)).expect(&stem).items
            });
            self.add(name, &items, read);
        }
        self.modules.insert(name, module);
    }

    /// The module that defines the item which `path` names in `from`, through any re-exports. It is `None` for a module
    /// itself and for an item of another crate.
    fn definer(&self, from: &[String], path: &[String], hops: usize) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let child = [from, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.modules[from].aliases.get(first)) {
            ("crate", _) => self.member(&[], rest, hops),
            ("super", _) => self.member(from.split_last()?.1, rest, hops),
            ("self", _) => self.member(from, rest, hops),
            _ if self.modules.contains_key(&child) => self.member(&child, rest, hops),
            (_, Some(alias)) => self.definer(from, &[alias, rest].concat(), hops.checked_sub(1)?),
            (_, None) => None,
        }
    }

    /// As `definer`, for a `path` that is known to lie within `module`.
    fn member(&self, module: &[String], path: &[String], hops: usize) -> Option<Segments> {
        let first = path.first()?;
        let leads_on = first == "super"
            || self.modules[module].aliases.contains_key(first)
            || self.modules.contains_key(&[module, std::slice::from_ref(first)].concat());
        if leads_on { self.definer(module, path, hops) } else { Some(module.to_vec()) }
    }

    /// Each pair of a module and another that defines something named by one of its `paths`.
    fn imports(&self, paths: impl Fn(&Module) -> &[Segments]) -> BTreeSet<(Segments, Segments)> {
        let mut imports = BTreeSet::new();
        for (name, module) in &self.modules {
            let definers = paths(module).iter().filter_map(|path| self.definer(name, path, MAX_HOPS));
            imports.extend(definers.filter(|definer| definer != name).map(|definer| (name.clone(), definer)));
        }
        imports
    }

    fn upward_imports(&self) -> Vec<String> {
        let layer = |module: &Segments| {
            let top = module.first()?;
            Some(LAYERS.iter().position(|layer| layer == top).unwrap_or_else(|| panic!("`{top}` is in no layer")))
        };
        let mut imports = self.imports(|module| &module.references);
        imports.extend(self.imports(|module| &module.reexports));
        let is_upward = |(from, to): &&(Segments, Segments)| layer(from).zip(layer(to)).is_some_and(|(a, b)| b < a);
        imports.iter().filter(is_upward).map(describe).collect()
    }

    /// The imports that are part of a circle. Within a folder, its `mod.rs` is one member and each subfolder another.
    fn circular_imports(&self) -> Vec<String> {
        let mut imports = self.imports(|module| &module.references);
        // A circle between layers has an upward import, which is reported by itself.
        imports.retain(|(from, to)| from.first() == to.first());
        let mut edges: BTreeMap<Member<'_>, BTreeSet<Member<'_>>> = BTreeMap::new();
        for (from, to) in imports.iter().map(members) {
            edges.entry(from).or_default().insert(to);
        }
        let is_circular = |import: &&(Segments, Segments)| {
            let (from, to) = members(import);
            let (mut reached, mut waiting) = (BTreeSet::new(), vec![to]);
            while let Some(member) = waiting.pop() {
                waiting.extend(edges.get(&member).into_iter().flatten().filter(|next| reached.insert(**next)));
            }
            reached.contains(&from)
        };
        imports.iter().filter(is_circular).map(describe).collect()
    }
}

/// A folder, and one of its modules or `None` for its `mod.rs`.
type Member<'a> = (&'a [String], Option<&'a String>);

/// The two ends of an import, as members of the innermost folder that holds both.
fn members((from, to): &(Segments, Segments)) -> (Member<'_>, Member<'_>) {
    let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    ((&from[..depth], from.get(depth)), (&from[..depth], to.get(depth)))
}

fn describe((from, to): &(Segments, Segments)) -> String {
    format!("{} -> {}", from.join("::"), to.join("::"))
}

fn realm() -> Crate {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    Crate::parse(&|file| std::fs::read_to_string(src.join(file)).ok())
}

fn example(source: &str) -> Crate {
    Crate::parse(&|_| Some(source.into()))
}

#[test]
fn no_import_points_up_the_layers() {
    let found = realm().upward_imports();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_modules_of_a_folder_form_no_circle() {
    let found = realm().circular_imports();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for code in [
        "use crate::daemon::Item;",
        "pub use crate::daemon::Item;",
        "use crate::{daemon as up}; fn f(_: up::Item) {}",
        "fn f() { super::daemon::item() }",
        r#"fn f() { println!("{}", crate::daemon::item()) }"#,
    ] {
        let found = example(&format!("mod daemon {{}} mod sys {{ {code} }}")).upward_imports();
        assert_eq!(found, ["sys -> daemon"], "{code}");
    }
    assert!(example("mod sys {} mod daemon { use crate::sys::Item; }").upward_imports().is_empty());
    assert!(example("mod daemon {} mod sys { #[cfg(test)] use crate::daemon::Item; }").upward_imports().is_empty());
}

#[test]
fn a_circle_is_found_through_a_reexport_a_parent_or_a_subfolder() {
    let circle = |code: &str| example(&format!("mod sys {{ {code} }}")).circular_imports();
    assert_eq!(
        circle("pub use a::A; mod a { use super::b::B; } mod b { use super::A; }"),
        ["sys::a -> sys::b", "sys::b -> sys::a"]
    );
    assert_eq!(circle("struct Parent(a::A); mod a { use super::Parent; }"), ["sys -> sys::a", "sys::a -> sys"]);
    assert_eq!(
        circle("mod a { mod x { use crate::sys::b::B; } mod y {} } mod b { use super::a::y::Y; }"),
        ["sys::a::x -> sys::b", "sys::b -> sys::a::y"]
    );
    assert!(circle("pub use a::A; struct Parent; mod a { use super::Parent; }").is_empty());
}
