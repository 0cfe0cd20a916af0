//! Builds `examples/outside`, which is a workspace of its own.
//!
//! Cargo uses a built dependency again only at the same version and with the same features. So the
//! example is built from a copy in the target folder, which gets our lock file and one more member
//! that asks for all that we ask of the registry.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::cargo::{cargo, output, root, run};

const EXAMPLE: &str = "examples/outside";
const FEATURES: &str = "same-features";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    req: String,
    /// `None` for a path.
    source: Option<String>,
    optional: bool,
    /// The `cfg` that it needs, if any.
    target: Option<String>,
    features: Vec<String>,
    uses_default_features: bool,
}

pub(crate) fn test(arguments: &[String]) -> Result<()> {
    run(on_copy("test")?.args(["--no-fail-fast", "--"]).args(arguments))
}

pub(crate) fn lint() -> Result<()> {
    run(cargo().args(["fmt", "--check"]).current_dir(root().join(EXAMPLE)))?;
    run(on_copy("clippy")?.args(["--all-targets", "--", "-D", "warnings"]))
}

/// Brings the copy up to date, and gives a command for all of it that needs no network.
fn on_copy(subcommand: &str) -> Result<Command> {
    let metadata = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let Metadata { packages, target_directory } = serde_json::from_str(&metadata)?;
    let copy = target_directory.join("outside");

    let mut files = BTreeMap::new();
    read_sources(&root().join(EXAMPLE), &copy, &mut files)?;
    let manifest = files.get_mut(&copy.join("Cargo.toml")).context("the example is missing")?;
    *manifest = manifest
        .replace("\"../../", &format!("\"{}/", root().display()))
        .replace("members = [", &format!("members = [\"{FEATURES}\", "));
    files.insert(copy.join(FEATURES).join("Cargo.toml"), asking_for_the_same(&packages));
    files.insert(copy.join(FEATURES).join("src/lib.rs"), String::new());
    files.insert(copy.join("Cargo.lock"), fs::read_to_string(root().join("Cargo.lock"))?);
    mirror(&files, &copy)?;

    let in_copy = |subcommand| {
        let mut command = cargo();
        command.args([subcommand, "--workspace", "--offline", "--manifest-path"]);
        command.arg(copy.join("Cargo.toml")).env("CARGO_TARGET_DIR", &target_directory);
        command
    };
    let tree = output(in_copy("tree").args(["--prefix=none"]))?;
    let is_cloud = |it: &&str| it.starts_with("provider-") && !it.starts_with("provider-sdk ");
    let clouds: Vec<_> = tree.lines().filter(is_cloud).collect();
    ensure!(clouds.is_empty(), "the example should build none of our clouds, and has {clouds:?}");
    Ok(in_copy(subcommand))
}

fn asking_for_the_same(packages: &[Package]) -> String {
    let mut wanted = BTreeMap::<_, (bool, BTreeSet<_>)>::new();
    let is_built = |it: &&Dependency| it.source.is_some() && !it.optional && it.target.is_none();
    // The tests are built without xtask.
    let tested = packages.iter().filter(|it| it.name != "xtask");
    for it in tested.flat_map(|it| &it.dependencies).filter(is_built) {
        let (defaults, features) = wanted.entry((&it.name, &it.req)).or_default();
        *defaults |= it.uses_default_features;
        features.extend(&it.features);
    }
    let mut manifest = format!(
        "[package]\nname = \"{FEATURES}\"\nedition = \"2024\"\n[lib]\ntest = false\ndoctest = false\n"
    );
    for ((name, version), (defaults, features)) in wanted {
        manifest += &format!(
            "[dependencies.{name}]\nversion = {version:?}\ndefault-features = {defaults}\nfeatures = {:?}\n",
            Vec::from_iter(features)
        );
    }
    manifest
}

/// Notes the text of each source under `from`, by the path that it would have under `to`.
fn read_sources(from: &Path, to: &Path, files: &mut BTreeMap<PathBuf, String>) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let (path, name) = entry.map(|it| (it.path(), it.file_name()))?;
        if path.is_dir() && name != "target" {
            read_sources(&path, &to.join(name), files)?;
        } else if path.extension().is_some_and(|it| it == "rs" || it == "toml") {
            files.insert(to.join(name), fs::read_to_string(path)?);
        }
    }
    Ok(())
}

/// Leaves a file that is unchanged as it is, since cargo builds again what has been written to.
fn mirror(files: &BTreeMap<PathBuf, String>, folder: &Path) -> Result<()> {
    let mut present = BTreeMap::new();
    fs::create_dir_all(folder)?;
    read_sources(folder, folder, &mut present)?;
    present.keys().filter(|it| !files.contains_key(*it)).try_for_each(fs::remove_file)?;
    for (path, text) in files.iter().filter(|(path, text)| present.get(*path) != Some(text)) {
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}
