//! Writes a copy of the launch layer for each entry of `edits.toml`, as a module of that name.

use std::fs;
use std::path::Path;

const EXAMPLE: &str = "../../examples/launch_layer";
const FILES: [&str; 6] = [
    "layer/allocator.rs",
    "layer/mod.rs",
    "layer/reaper.rs",
    "layer/signals.rs",
    "layer/stream.rs",
    "scenarios.rs",
];

fn main() {
    println!("cargo::rerun-if-changed={EXAMPLE}");
    println!("cargo::rerun-if-changed=edits.toml");
    let out = std::env::var("OUT_DIR").unwrap();
    let copies: toml::Table = fs::read_to_string("edits.toml").unwrap().parse().unwrap();
    for (name, edits) in &copies {
        let mut sources = FILES.map(|it| fs::read_to_string(Path::new(EXAMPLE).join(it)).unwrap());
        for edit in edits.as_array().unwrap() {
            let [old, new] = [0, 1].map(|index| edit[index].as_str().unwrap());
            let count: usize = sources.iter().map(|source| source.matches(old).count()).sum();
            assert_eq!(count, 1, "for `{name}`, the example must have this just once: {old}");
            sources = sources.map(|source| source.replace(old, new));
        }
        let folder = Path::new(&out).join(name);
        fs::create_dir_all(folder.join("layer")).unwrap();
        FILES
            .iter()
            .zip(sources)
            .for_each(|(file, text)| fs::write(folder.join(file), text).unwrap());
        let module = format!(
            "#[allow(unused, clippy::never_loop, reason = \"an edit leaves loose ends\")]
            #[path = {folder:?}]
            mod {name} {{ use crate::CODE; mod layer; pub(crate) mod scenarios; }}"
        );
        fs::write(folder.with_extension("rs"), module).unwrap();
    }
}
