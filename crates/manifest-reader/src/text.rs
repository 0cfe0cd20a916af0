//! From a path to text.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

const LARGEST_MIB: u64 = 16;
const LARGEST: u64 = LARGEST_MIB << 20;
const ENDINGS: [&str; 3] = ["yaml", "yml", "json"];

/// The manifests in and below a folder, in order. Hidden ones and links to folders are passed over.
pub fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut files = Vec::new();
    for entry in entries.with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry.path();
        let ending = path.extension().unwrap_or_default();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type()?.is_dir() {
            files.extend(files_below(&path)?);
        } else if ENDINGS.iter().any(|it| ending.eq_ignore_ascii_case(it)) && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

pub fn read(path: &Path) -> Result<String> {
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).context("it cannot be opened")?),
    };
    let mut bytes = Vec::new();
    source.take(LARGEST + 1).read_to_end(&mut bytes).context("it cannot be read")?;
    ensure!(bytes.len() as u64 <= LARGEST, "it is larger than {LARGEST_MIB} MiB; split it");
    decode(&bytes)
}

/// A byte order mark selects UTF-16, as it does for kubectl.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let flaw = text.find(|c| c == '\0' || (is_damaged && c == char::REPLACEMENT_CHARACTER));
    if let Some(before) = flaw.and_then(|at| text.get(..at)) {
        let line = before.matches('\n').count() + 1;
        bail!("line {line} is not text in UTF-8; save the file as UTF-8");
    }
    Ok(text.into_owned())
}
