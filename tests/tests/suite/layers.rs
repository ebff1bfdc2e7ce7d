//! The library is built as its architecture page says.

use std::collections::{BTreeMap, BTreeSet};

use handclasp_tests::library_sources;
use syn::visit::{self, Visit};

#[test]
fn imports_point_down() {
    let page = include_str!("../../../docs/architecture.md");
    let rows = page.split_once("## Layers").unwrap().1.lines().skip_while(|line| !line.starts_with("|---"));
    let order = Vec::from_iter(rows.skip(1).map_while(|row| row.split('`').nth(1)));
    let rank = |module: &Path| {
        let folder = module.first().map_or("the crate's root", String::as_str);
        order.iter().position(|layer| *layer == folder).unwrap_or_else(|| panic!("{folder} is no layer"))
    };
    let imports = imports(&library_sources());
    let pairs = imports.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
    let upwards = Vec::from_iter(pairs.filter(|(user, used)| rank(used) < rank(user)));
    assert!(imports.values().flatten().count() > 500 && upwards.is_empty(), "{upwards:?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut imports = imports(&library_sources());
    // The API has this one: a port's hooks are shown sessions, and a session gives its port.
    let [port, hooks] = ["port", "hooks"].map(|file| vec!["handshake".to_owned(), file.to_owned()]);
    assert!(imports.get_mut(&port).unwrap().remove(&hooks));
    let circles = circles(&imports);
    assert!(imports.values().flatten().count() > 500 && circles.is_empty(), "{circles:#?}");
}

#[test]
fn nor_do_those_of_the_command_or_the_benchmarks() {
    let programs =
        ["compare", "meter", "scale", "scenarios"].map(|name| format!("bench/src/bin/{name}/main.rs"));
    let others = ["harness/src/lib.rs", "bench/src/lib.rs", "bench/benches/engine/main.rs"];
    for root in programs.iter().map(String::as_str).chain(others) {
        let circles = circles(&imports_of_crate(root));
        assert!(circles.is_empty(), "{root}: {circles:#?}");
    }
}

#[test]
fn the_load_tester_serve_and_the_admin_port_keep_apart_except_that_serve_starts_the_port() {
    let imports = imports_of_crate("harness/src/lib.rs");
    let part = |module: &Path| {
        ["admin", "load", "serve"].into_iter().find(|part| module.first().is_some_and(|top| top == part))
    };
    let pairs = imports.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
    let crossing =
        pairs.filter(|(user, used)| part(user).zip(part(used)).is_some_and(|(from, to)| from != to));
    let crossing = BTreeSet::from_iter(crossing.map(|(user, used)| (user.join("::"), part(used))));
    assert_eq!(crossing, [("serve".to_owned(), Some("admin"))].into());
}

/// With the root as a module, since the items of a program's root can be part of a circle.
fn imports_of_crate(root: &str) -> Imports {
    let (folder, root) = root.rsplit_once('/').unwrap();
    let mut sources = handclasp_tests::sources(folder);
    sources.retain(|(path, _)| !path.starts_with("bin/"));
    sources.iter_mut().find(|(path, _)| path == root).unwrap().0 = "mod.rs".into();
    let imports = imports(&sources);
    assert!(imports.values().flatten().count() * 5 >= sources.len(), "few imports were seen in {folder}");
    imports
}

#[test]
fn only_one_folder_names_rustls_or_its_provider() {
    let naming = files_with(&["rustls::", "aws_lc_", "handclasp_crypto::"]);
    assert!(!naming.is_empty() && naming.iter().all(|path| path.starts_with("tls/")), "{naming:?}");
}

#[test]
fn the_handshake_and_the_admission_policy_read_no_clock() {
    let mut reading = files_with(&["::now", ".elapsed()"]);
    assert!(reading.contains(&"base/time.rs".to_owned()));
    reading.retain(|path| {
        ["relay/", "connection/", "handshake/", "admission/", "policy/", "tls/"]
            .iter()
            .any(|at| path.starts_with(at))
    });
    assert_eq!(reading, [""; 0]);
}

#[test]
fn unsafe_is_allowed_only_to_call_the_system() {
    let mut files = files_with(&["unsafe_code"]);
    files.sort();
    assert_eq!(files, ["base/sys.rs"]);
}

/// The files whose code, comments aside, has any of `words`.
fn files_with(words: &[&str]) -> Vec<String> {
    let has =
        |line: &str| !line.trim_start().starts_with("//") && words.iter().any(|word| line.contains(word));
    library_sources().into_iter().filter(|(_, text)| text.lines().any(has)).map(|(path, _)| path).collect()
}

type Path = Vec<String>;
type Imports = BTreeMap<Path, BTreeSet<Path>>;

/// For each file's module, the modules that define what it uses. Re-exporting is not using.
fn imports(sources: &[(String, String)]) -> Imports {
    let read = |(path, text): &(String, String)| {
        let parts = path.trim_end_matches(".rs").split('/').filter(|part| *part != "mod");
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(text).unwrap());
        (parts.map(str::to_owned).collect(), module)
    };
    let modules = BTreeMap::from_iter(sources.iter().filter(|(path, _)| path != "lib.rs").map(read));
    let used_by = |user: &Path| {
        let homes = modules[user].used.iter().filter_map(|path| home(&modules, user.clone(), path));
        homes.filter(|home| home != user).collect()
    };
    modules.keys().map(|user| (user.clone(), used_by(user))).collect()
}

/// The module that defines the item at `path`, as seen from `at`. None if `path` is a module.
fn home(modules: &BTreeMap<Path, Module>, mut at: Path, path: &[String]) -> Option<Path> {
    let (first, rest) = path.split_first()?;
    let child = [&at[..], &path[..1]].concat();
    match first.as_str() {
        "crate" => at.clear(),
        "super" => drop(at.pop()),
        "self" => {}
        _ if modules.contains_key(&child) => at = child,
        _ => match modules.get(&at).and_then(|module| module.names.get(first)) {
            Some(target) if target[0] != *first => return home(modules, at, &[target, rest].concat()),
            _ => return Some(at),
        },
    }
    home(modules, at, rest)
}

/// Each import that is part of a circle.
fn circles(imports: &Imports) -> Vec<String> {
    let leads_to = |from: &Path, to: &Path| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(module) = next.pop() {
            next.extend(imports.get(module).into_iter().flatten().filter(|used| seen.insert(*used)));
        }
        seen.contains(to)
    };
    let pairs = imports.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
    let closing = pairs.filter(|(user, used)| leads_to(used, user));
    closing.map(|(user, used)| format!("{} > {}", user.join("::"), used.join("::"))).collect()
}

#[derive(Default)]
struct Module {
    /// What each `use` brings in, by the name that it gets.
    names: BTreeMap<String, Path>,
    used: BTreeSet<Path>,
}

impl Module {
    fn add(&mut self, mut path: Path, tree: &syn::UseTree, private: bool) {
        let (item, name) = match tree {
            syn::UseTree::Path(step) => {
                return self.add([path, vec![step.ident.to_string()]].concat(), &step.tree, private);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|each| self.add(path.clone(), each, private));
            }
            syn::UseTree::Glob(_) => return,
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((item != "self").then(|| item.to_string()));
        self.used.extend(private.then(|| path.clone()));
        self.names.insert(name.unwrap_or(path[path.len() - 1].clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(Vec::new(), &item.tree, matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}
