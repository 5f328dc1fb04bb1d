//! Imports point one way: a part of `src` uses only the parts that come before it in `LAYERS`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// `docs/architecture.md` says what each layer does.
const LAYERS: [&str; 27] = [
    "text",
    "time",
    "telemetry",
    "error",
    "placement",
    "membership",
    "kubernetes",
    "runtime",
    "provider",
    "codec",
    "mesh",
    "ownership",
    "lifecycle",
    "message",
    "host",
    "client",
    "entity",
    "singleton",
    "worker",
    "topic",
    "remote",
    "store",
    "durable",
    "local",
    "api",
    "chaos",
    "simulation",
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn without_comments(text: &str) -> String {
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path at the start of `text`, which is `name::..` or `{name, name::..}`.
fn first_names(text: &str) -> Vec<String> {
    let name =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names: Vec<String> = vec![name(text)];
    let mut depth = 0;
    for (place, character) in text.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.push(name(&text[place + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The layer of each name that `lib.rs` exports.
fn exports() -> BTreeMap<String, String> {
    let lib = without_comments(&fs::read_to_string(src().join("lib.rs")).unwrap());
    let paths = lib.split("\npub use ").skip(1).filter_map(|text| text.split(';').next()?.split_once("::"));
    paths
        .flat_map(|(layer, rest)| first_names(rest).into_iter().map(|name| (name, layer.to_owned())))
        .collect()
}

/// The layers that a file's text uses. A macro's `$crate` is expanded in the application.
fn imports(text: &str, exports: &BTreeMap<String, String>) -> BTreeSet<String> {
    let text = without_comments(text).replace("$crate::", "").replace("(in crate::", "(");
    let names = text.split("crate::").skip(1).flat_map(first_names);
    names.map(|name| exports.get(&name).cloned().unwrap_or(name)).collect()
}

#[test]
fn imports_are_found_in_groups_in_paths_and_through_the_crates_exports() {
    let text = "use crate::{Cluster, mesh::{Link, wire}};\n// crate::topic\nfn f() { crate::host::drive() }";
    assert_eq!(Vec::from_iter(imports(text, &exports())), ["api", "host", "mesh"]);
}

#[test]
fn each_layer_imports_only_earlier_layers() {
    let exports = exports();
    let rank = |layer: &str| {
        LAYERS
            .iter()
            .position(|known| *known == layer)
            .unwrap_or_else(|| panic!("`{layer}` is not in LAYERS"))
    };
    let mut faults = Vec::new();
    let mut checked = 0;
    for file in files(&src()) {
        let relative = file.strip_prefix(src()).unwrap();
        let layer = Path::new(relative.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        if matches!(layer, "lib" | "bin") {
            continue;
        }
        for imported in imports(&fs::read_to_string(&file).unwrap(), &exports) {
            checked += 1;
            if rank(&imported) > rank(layer) {
                faults.push(format!("{} imports `{imported}`", relative.display()));
            }
        }
    }
    assert!(checked > 300, "only {checked} imports were found");
    assert_eq!(faults, [""; 0]);
}
