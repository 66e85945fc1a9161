//! Imports point down: each crate's layers are in order, and no modules import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// Each crate's top modules, lowest layer first. Those in one string may not use each other.
const LAYERS: &[(&str, &[&str])] = &[
    (
        "src",
        &[
            "handle status rows sync thread time",
            "error deadline info kernel",
            "capability hsail signal task",
            "aql",
            "ring raw",
            "runtime",
            "discovery",
            "launch",
            "owned",
        ],
    ),
    (
        "backend-real/src",
        &[
            "callback driver library lock ordering",
            "logic",
            "handles",
            "session",
            "finalizer signal virtual_memory",
            "copy executable memory ring",
            "runtime model_tests",
        ],
    ),
    (
        "backend-sim/src",
        &[
            "base",
            "event",
            "state check trace",
            "sink",
            "device",
            "runtime",
            "hsail",
            "api",
            "internal",
        ],
    ),
    (
        "backend-sim/isa/src",
        &[
            "base arch",
            "instruction",
            "records",
            "state",
            "check",
            "exec",
            "table",
            "decode",
            "lower",
            "run",
            "exports",
        ],
    ),
    (
        "backend-sim/host/src",
        &[
            "order",
            "scenario",
            "shared",
            "time",
            "sync",
            "thread posix",
            "hooks",
            "search",
            "process",
        ],
    ),
    (
        "backend-sim/kfd/src",
        &["abi user", "gpus", "code memory svm", "events", "aql render sdma", "queues", "driver"],
    ),
    (
        "backend-sim/capi/src",
        &[
            "base",
            "clients",
            "report session",
            "runtime",
            "process",
            "hip openmp",
            "calls driver pytest",
            "exports",
        ],
    ),
];

/// Layers, and the names that they may not use, since those belong to another's job.
const JOBS: &[(&str, &str, &str)] = &[
    // They translate and emit. Only the simulator judges.
    ("backend-sim/capi/src", "calls hip", "Finding Hazard Severity"),
    // They see events, and nothing else.
    ("backend-sim/src", "check event", "fs io env Instant SystemTime"),
];

type Name = Vec<String>;

/// What the modules of one crate name.
#[derive(Default)]
struct Crate {
    /// The module being read.
    current: Name,
    folder: PathBuf,
    modules: BTreeSet<Name>,
    /// What each `use` makes a name stand for.
    aliases: BTreeMap<Name, Name>,
    paths: Vec<(Name, Name)>,
}

impl Crate {
    fn read(folder: &Path) -> Self {
        let mut found = Self { folder: folder.to_owned(), ..Self::default() };
        found.read_file(&folder.join("lib.rs"));
        found
    }

    fn read_file(&mut self, path: &Path) {
        self.visit_file(&syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap());
    }

    /// From the crate's root. A path into another crate matches no module.
    fn absolute(&self, path: &[String]) -> Name {
        let mut name = self.current.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => name.clear(),
                "super" => _ = name.pop(),
                "self" => {}
                _ => name.push(segment.clone()),
            }
        }
        name
    }

    fn add_use(&mut self, tree: &syn::UseTree, prefix: &[String]) {
        let extended = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (target, alias) = match tree {
            syn::UseTree::Path(it) => return self.add_use(&it.tree, &extended(&it.ident)),
            syn::UseTree::Group(it) => {
                return it.items.iter().for_each(|it| self.add_use(it, prefix));
            }
            syn::UseTree::Glob(_) => (prefix.to_vec(), None),
            syn::UseTree::Name(it) => (extended(&it.ident), Some(&it.ident)),
            syn::UseTree::Rename(it) => (extended(&it.ident), Some(&it.rename)),
        };
        let target = self.absolute(&target);
        self.aliases.extend(alias.map(|it| (self.absolute(&[it.to_string()]), target.clone())));
        self.paths.push((self.current.clone(), target));
    }

    /// The module that defines what `name` leads to, through any re-exports.
    fn home(&self, name: &[String]) -> Name {
        let depth =
            (0..=name.len()).rfind(|&depth| self.modules.contains(&name[..depth])).unwrap_or(0);
        match name.get(..=depth).and_then(|item| Some((item, self.aliases.get(item)?))) {
            Some((item, target)) if !target.starts_with(item) => {
                self.home(&[target, &name[depth + 1..]].concat())
            }
            _ => name[..depth].to_vec(),
        }
    }

    /// Which module uses which of its siblings, counting what is inside both.
    fn imports(&self) -> BTreeSet<(Name, Name)> {
        let siblings = |(from, path): &(Name, Name)| {
            let to = self.home(path);
            let shared = from.iter().zip(&to).take_while(|(ours, theirs)| ours == theirs).count();
            Some((from.get(..=shared)?.to_vec(), to.get(..=shared)?.to_vec()))
        };
        self.paths.iter().filter_map(siblings).collect()
    }
}

impl Visit<'_> for Crate {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident == "tests" {
            return;
        }
        self.current.push(module.ident.to_string());
        self.modules.insert(self.current.clone());
        let stem = self.folder.join(self.current.join("/"));
        match [stem.with_extension("rs"), stem.join("mod.rs")].iter().find(|it| it.exists()) {
            Some(file) if module.content.is_none() => self.read_file(file),
            _ => visit::visit_item_mod(self, module),
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, &[]);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Name = path.segments.iter().map(|it| it.ident.to_string()).collect();
        self.paths.push((self.current.clone(), self.absolute(&segments)));
        visit::visit_path(self, path);
    }

    /// `pub(in crate::check)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// The imports that are left when those that lead into no circle are taken away.
fn circles(mut imports: BTreeSet<(Name, Name)>) -> Vec<String> {
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
        let before = imports.len();
        imports.retain(|(from, to)| users.contains(to) && used.contains(from));
        if imports.len() == before {
            return imports
                .iter()
                .map(|(from, to)| format!("{} uses {}", from.join("::"), to.join("::")))
                .collect();
        }
    }
}

fn faults(folder: &Path, layers: &[&str]) -> Vec<String> {
    let found = Crate::read(folder);
    let layer = |name: &Name| layers.iter().position(|it| it.split(' ').any(|it| it == name[0]));
    let unlisted = found.modules.iter().filter(|it| it.len() == 1 && layer(it).is_none());
    let mut faults: Vec<_> = unlisted.map(|it| format!("{} is in no layer", it[0])).collect();
    let imports = found.imports();
    let upward = imports.iter().filter(|(from, to)| from.len() == 1 && layer(to) >= layer(from));
    faults.extend(
        upward.map(|(from, to)| format!("{} uses {}, which is not below it", from[0], to[0])),
    );
    faults.extend(circles(imports));
    faults
}

#[test]
fn imports_point_down() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let of_crate = |&(folder, layers): &(&'static str, _)| {
        faults(&root.join(folder), layers)
            .into_iter()
            .map(move |fault| format!("{folder}: {fault}"))
    };
    let all: Vec<_> = LAYERS.iter().flat_map(of_crate).collect();
    assert!(all.is_empty(), "{}", all.join("\n"));
}

#[test]
fn layers_keep_to_their_jobs() {
    for (folder, layers, names) in JOBS {
        let is_in = |list: &str, word: &String| list.split(' ').any(|it| it == word);
        let found = Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        let of_layers = Vec::from_iter(
            found.paths.iter().filter(|it| it.0.first().is_some_and(|it| is_in(layers, it))),
        );
        assert!(!of_layers.is_empty(), "{folder} has no {layers}");
        for (module, path) in of_layers {
            let name = path.iter().find(|it| is_in(names, it));
            assert_eq!(name, None, "{folder}: in {}", module.join("::"));
        }
    }
}

#[test]
fn an_upward_import_and_a_circle_are_found_through_re_exports() {
    let folder = tempfile::tempdir().unwrap();
    let source = "
        pub use high::Top;
        mod low { fn f(_: crate::Top) {} }
        mod high {
            pub use one::Top;
            mod one { use super::two::Other; pub struct Top; }
            mod two { use super::{Top as Renamed}; pub struct Other; }
        }
        mod stray {}";
    std::fs::write(folder.path().join("lib.rs"), source).unwrap();
    let expected = [
        "stray is in no layer",
        "low uses high, which is not below it",
        "high::one uses high::two",
        "high::two uses high::one",
    ];
    assert_eq!(faults(folder.path(), &["low", "high"]), expected);
}

/// Cargo finds no test file by itself, so one that its suite does not name would never run.
#[test]
fn each_suite_has_every_test_file_beside_it() {
    for package in [".", "backend-sim", "cli", "code-object"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(package).join("tests");
        let suite = std::fs::read_to_string(folder.join("suite.rs")).unwrap();
        for path in std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            let is_test = path.extension().is_some_and(|it| it == "rs")
                || ["mod.rs", "main.rs"].iter().any(|it| path.join(it).exists());
            let name = path.file_stem().unwrap().to_str().unwrap();
            let is_named =
                ["soak", "suite"].contains(&name) || suite.contains(&format!("mod {name};"));
            assert!(is_named || !is_test, "{} is in no suite", path.display());
        }
    }
}
