//! Holds the source to `docs/architecture.md`: the folders' imports, no circles, and a portable `admin/`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::visit::{self, Visit};

/// What a folder may use without its row saying so. `model` may use neither.
const COMMON: [&str; 2] = ["work", "metrics"];
const LINUX_ONLY: [&str; 6] = ["nix/", "rustix/", "seccompiler/", "sys_mount/", "std/os/", "tokio/signal/unix/"];

/// What one file refers to, outside its tests and its code for one platform.
#[derive(Default)]
struct Source {
    paths: Vec<Vec<String>>,
    types: BTreeSet<String>,
    /// The types that the file gives methods to, other than through a trait.
    extended: BTreeSet<String>,
    re_exports: usize,
}

impl Source {
    fn add_use(&mut self, mut path: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            syn::UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_use(path.clone(), item)),
            syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
            }
            syn::UseTree::Glob(_) => {}
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Source {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Mod(syn::ItemMod { attrs, .. })
            | syn::Item::Impl(syn::ItemImpl { attrs, .. })
            | syn::Item::Fn(syn::ItemFn { attrs, .. })
                if is_conditional(attrs) =>
            {
                return;
            }
            syn::Item::Struct(syn::ItemStruct { ident, .. }) | syn::Item::Enum(syn::ItemEnum { ident, .. }) => {
                self.types.insert(ident.to_string());
            }
            // Types that a macro declares or derives.
            syn::Item::Macro(call) => {
                self.types.extend(call.mac.tokens.clone().into_iter().map(|token| token.to_string()));
            }
            syn::Item::Impl(block) if block.trait_.is_none() => {
                if let syn::Type::Path(own) = &*block.self_ty {
                    self.extended.extend(own.path.segments.last().map(|name| name.ident.to_string()));
                }
            }
            syn::Item::Use(import) => {
                self.re_exports += usize::from(!matches!(import.vis, syn::Visibility::Inherited));
                self.add_use(Vec::new(), &import.tree);
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        self.paths
            .extend(words.filter(|word| word.contains("::")).map(|path| path.split("::").map(String::from).collect()));
        visit::visit_macro(self, call);
    }
}

fn is_conditional(attributes: &[syn::Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists
        .filter(|list| list.path.is_ident("cfg"))
        .any(|list| ["test", "unix"].iter().any(|word| list.tokens.to_string().contains(word)))
}

/// By module, written as `model/record`.
struct Tree(BTreeMap<String, Source>);

impl Tree {
    fn of_crate() -> Self {
        let mut files = Vec::new();
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut unvisited = vec![root.clone()];
        while let Some(path) = unvisited.pop() {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            if path.is_dir() {
                unvisited.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            } else if let Some(module) = name
                .strip_suffix(".rs")
                .filter(|name| !["main", "architecture", "formats"].contains(name) && !name.ends_with("/tests"))
            {
                files.push((module.trim_end_matches("/mod").to_owned(), fs::read_to_string(&path).unwrap()));
            }
        }
        Self::parse(files.iter().map(|(module, text)| (&**module, &**text)))
    }

    fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let read = |(module, text): (&str, &str)| {
            let mut source = Source::default();
            source.visit_file(&syn::parse_file(text).unwrap());
            (module.to_owned(), source)
        };
        Self(files.into_iter().map(read).collect())
    }

    /// The module of this crate that `path` leads into from `module`.
    fn resolve(&self, module: &str, path: &[String]) -> Option<String> {
        let mut names: Vec<&str> = module.split('/').collect();
        let is_child = self.0.contains_key(&format!("{module}/{}", path[0]));
        if !is_child && !["crate", "super", "self"].contains(&&*path[0]) {
            return None;
        }
        for name in path {
            match &**name {
                "crate" => names.clear(),
                "super" => drop(names.pop()),
                "self" => {}
                name => names.push(name),
            }
        }
        (1..=names.len()).rev().map(|length| names[..length].join("/")).find(|found| self.0.contains_key(found))
    }

    fn imports_of(&self, module: &str) -> BTreeSet<String> {
        self.0[module]
            .paths
            .iter()
            .filter_map(|path| self.resolve(module, path))
            .filter(|used| used != module)
            .collect()
    }

    fn forbidden_imports(&self, table: &BTreeMap<String, Vec<String>>) -> Vec<String> {
        let mut problems = Vec::new();
        for module in self.0.keys() {
            let own = folder_of(module);
            let Some(allowed) = table.get(own) else {
                problems.push(format!("the table has no row for {own}"));
                continue;
            };
            let is_allowed = |used: &str| {
                folder_of(used) == own
                    || own != "model" && own != "work" && COMMON.contains(&folder_of(used))
                    || allowed.iter().any(|entry| format!("{used}/").starts_with(&format!("{entry}/")))
            };
            problems.extend(
                self.imports_of(module)
                    .iter()
                    .filter(|used| !is_allowed(used))
                    .map(|used| format!("{module} may not use {used}")),
            );
        }
        problems
    }

    /// For each module that `start` uses, directly or not, a shortest chain of imports to it.
    fn chains_from(&self, start: &str) -> BTreeMap<String, String> {
        let (mut chains, mut unvisited) =
            (BTreeMap::new(), std::collections::VecDeque::from([(start.to_owned(), start.to_owned())]));
        while let Some((module, chain)) = unvisited.pop_front() {
            for used in self.imports_of(&module) {
                if !chains.contains_key(&used) {
                    chains.insert(used.clone(), format!("{chain} -> {used}"));
                    unvisited.push_back((used.clone(), chains[&used].clone()));
                }
            }
        }
        chains
    }

    fn circles(&self) -> Vec<String> {
        self.0.keys().filter_map(|module| self.chains_from(module).remove(module)).collect()
    }

    /// A re-export, or a method that is defined away from its type, would let a module use another unseen.
    fn hidden_imports(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (module, source) in &self.0 {
            problems.extend((source.re_exports > 0).then(|| format!("{module} has a re-export")));
            // kube's derive makes the type `X` from `XSpec`.
            let is_foreign =
                |name: &&String| !source.types.contains(*name) && !source.types.contains(&format!("{name}Spec"));
            problems.extend(
                source
                    .extended
                    .iter()
                    .filter(is_foreign)
                    .map(|name| format!("{module} has methods of another module's {name}")),
            );
        }
        problems
    }

    fn linux_code_reached_from(&self, folder: &str) -> Vec<String> {
        let mut chains = BTreeMap::new();
        for module in self.0.keys().filter(|module| folder_of(module) == folder) {
            chains.extend(self.chains_from(module));
            chains.insert(module.clone(), module.clone());
        }
        let linux_path = |module: &str| {
            let mut paths = self.0[module].paths.iter().map(|path| path.join("/") + "/");
            paths.find(|path| LINUX_ONLY.iter().any(|start| path.starts_with(start)))
        };
        chains.iter().filter_map(|(module, chain)| Some(format!("{chain} -> {}", linux_path(module)?))).collect()
    }
}

fn folder_of(module: &str) -> &str {
    module.split('/').next().unwrap()
}

/// Reads rows such as "| `src/store/` | ... | `model`, `kube` |".
fn table() -> BTreeMap<String, Vec<String>> {
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<Vec<_>>();
    let rows = include_str!("../docs/architecture.md").lines().filter_map(|line| line.strip_prefix("| `src/"));
    let row = |line: &str| {
        let allowed = line.trim_end_matches('|').rsplit('|').next().unwrap();
        (line.split(['/', '.']).next().unwrap().to_owned(), quoted(allowed))
    };
    rows.map(row).collect()
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "see docs/architecture.md:\n{}", problems.join("\n"));
}

#[test]
fn folders_use_only_what_the_table_allows() {
    assert_none(&Tree::of_crate().forbidden_imports(&table()));
}

#[test]
fn no_modules_form_a_circle() {
    let tree = Tree::of_crate();
    assert_none(&[tree.circles(), tree.hidden_imports()].concat());
}

#[test]
fn admin_reaches_no_linux_only_code() {
    assert_none(&Tree::of_crate().linux_code_reached_from("admin"));
}

#[test]
fn each_check_finds_its_fault() {
    let tree = Tree::parse([
        ("admin", "fn run() { println!(\"{}\", crate::model::a::A); }"),
        ("model/a", "pub use super::b::{self, B}; #[cfg(test)] mod tests { use crate::host; }"),
        ("model/b", "impl crate::model::a::A { fn f() { crate::host::f() } }"),
        ("host", "use nix::unistd;"),
    ]);
    assert_eq!(tree.forbidden_imports(&table()), ["model/b may not use host"]);
    assert_eq!(tree.circles(), ["model/a -> model/b -> model/a", "model/b -> model/a -> model/b"]);
    assert_eq!(tree.hidden_imports(), ["model/a has a re-export", "model/b has methods of another module's A"]);
    assert_eq!(tree.linux_code_reached_from("admin"), ["admin -> model/a -> model/b -> host -> nix/unistd/"]);
}
