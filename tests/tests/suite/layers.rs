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
    let programs = ["compare", "frameworks", "meter", "quic", "scale", "scenarios", "sizes", "tenants"]
        .map(|name| format!("bench/src/bin/{name}/main.rs"));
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
    assert!(imports.values().flatten().count() > 0, "no imports were seen in {folder}");
    imports
}

/// `sources/tree` stands for the YAML library that a companion would bring.
#[test]
fn the_gateway_front_end_uses_only_the_public_api() {
    let modules = modules(&library_sources());
    let within = |folder: &'static str| {
        let all = modules.iter().filter(move |(path, _)| path.join("/").starts_with(folder));
        all.map(|(_, module)| module)
    };
    let is_public = |path: &[String]| match path {
        [sources, tree, ..] if sources == "sources" => tree == "tree",
        [config, name, ..] if config == "config" => modules[&path[..1]].exports.contains(name),
        _ => modules[&[][..]].exports.contains(&path[0]),
    };
    let paths = within("sources/gateway").flat_map(|module| &module.used);
    let paths = Vec::from_iter(paths.filter(|path| path[0] == "crate" && path.len() > 1));
    let private = Vec::from_iter(paths.iter().filter(|path| !is_public(&path[1..])));
    assert!(paths.len() > 50 && private.is_empty(), "{private:?}");

    // There are no types to go by here, so a name passes if any member that the folder may reach has it.
    let members = |folder, wanted: fn(&syn::Visibility) -> bool| {
        let all = within(folder).flat_map(|module| &module.members);
        BTreeSet::from_iter(all.filter(|(_, visibility)| wanted(visibility)).map(|(name, _)| name))
    };
    let mut hidden = members("config", |each| matches!(each, syn::Visibility::Restricted(_)));
    let public = members("", |each| matches!(each, syn::Visibility::Public(_)));
    for reachable in [public, members("sources/gateway", |_| true), members("sources/tree", |_| true)] {
        hidden = &hidden - &reachable;
    }
    let reached = within("sources/gateway").flat_map(|module| &module.reached);
    let private = Vec::from_iter(reached.filter(|name| hidden.contains(name)));
    assert!(hidden.len() > 50 && private.is_empty(), "{private:?}");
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
        ["quic/", "relay/", "connection/", "handshake/", "admission/", "policy/", "tls/"]
            .iter()
            .any(|at| path.starts_with(at))
    });
    assert_eq!(reading, [""; 0]);
}

#[test]
fn a_policy_reads_no_file() {
    let mut reading = files_with(&["fs::", "read_file"]);
    assert!(reading.contains(&"loading/files/cached.rs".to_owned()));
    reading.retain(|path| path.starts_with("policy/"));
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
    let modules = modules(sources);
    let used_by = |user: &Path| {
        let homes = modules[user].used.iter().filter_map(|path| home(&modules, user.clone(), path));
        homes.filter(|home| home != user).collect()
    };
    modules.keys().map(|user| (user.clone(), used_by(user))).collect()
}

fn modules(sources: &[(String, String)]) -> BTreeMap<Path, Module> {
    let read = |(path, text): &(String, String)| {
        let parts = path.trim_end_matches(".rs").split('/').filter(|part| !["mod", "lib"].contains(part));
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(text).unwrap());
        (parts.map(str::to_owned).collect(), module)
    };
    sources.iter().map(read).collect()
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
    /// Those of the names, and of its structs, that are `pub`.
    exports: BTreeSet<String>,
    used: BTreeSet<Path>,
    /// The fields and methods that it declares, the methods with `()`.
    members: Vec<(String, syn::Visibility)>,
    /// Those that its code names.
    reached: BTreeSet<String>,
}

impl Module {
    fn add(&mut self, mut path: Path, tree: &syn::UseTree, visibility: &syn::Visibility) {
        let (item, name) = match tree {
            syn::UseTree::Path(step) => {
                return self.add([path, vec![step.ident.to_string()]].concat(), &step.tree, visibility);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|each| self.add(path.clone(), each, visibility));
            }
            syn::UseTree::Glob(_) => return,
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((item != "self").then(|| item.to_string()));
        let name = name.unwrap_or(path[path.len() - 1].clone());
        match visibility {
            syn::Visibility::Inherited => drop(self.used.insert(path.clone())),
            syn::Visibility::Public(_) => drop(self.exports.insert(name.clone())),
            syn::Visibility::Restricted(_) => {}
        }
        self.names.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(Vec::new(), &item.tree, &item.vis);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        self.reached.extend(path.segments.iter().skip(1).map(|segment| format!("{}()", segment.ident)));
        visit::visit_path(self, path);
    }

    /// `pub(in path)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_struct(&mut self, item: &syn::ItemStruct) {
        self.exports.extend(matches!(item.vis, syn::Visibility::Public(_)).then(|| item.ident.to_string()));
        visit::visit_item_struct(self, item);
    }

    fn visit_field(&mut self, field: &syn::Field) {
        self.members.extend(field.ident.as_ref().map(|name| (name.to_string(), field.vis.clone())));
        visit::visit_field(self, field);
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        self.members.push((format!("{}()", item.sig.ident), item.vis.clone()));
        visit::visit_impl_item_fn(self, item);
    }

    fn visit_member(&mut self, member: &syn::Member) {
        if let syn::Member::Named(name) = member {
            self.reached.insert(name.to_string());
        }
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.reached.insert(format!("{}()", call.method));
        visit::visit_expr_method_call(self, call);
    }
}
