//! Holds calls against the vendors' API descriptions, which the project does not contain.

pub mod alibaba;
pub mod digitalocean;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

const VARIABLE: &str = "HAWSER_SPECS";

/// `None` if the variable that names the folder is not set.
fn read(file: &str) -> Result<Option<Value>> {
    let Some(folder) = std::env::var_os(VARIABLE).filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let path = Path::new(&folder).join(file);
    let file = std::fs::read(&path)
        .with_context(|| format!("{VARIABLE}: cannot read {}", path.display()))?;
    Ok(Some(serde_json::from_slice(&file)?))
}
