//! The manual against the product.

use std::{collections::BTreeSet, fs};

use crate::fixture::*;

#[test]
fn the_generated_pages_are_current() -> Result<()> {
    for (path, page) in e2e::docs::pages()? {
        assert!(
            fs::read_to_string(&path).is_ok_and(|it| it == page),
            "run `cargo xtask docs` for {}",
            path.display()
        );
    }
    Ok(())
}

#[tokio::test]
async fn every_flag_is_documented_and_every_controller_has_its_own_port() -> Result<()> {
    let (manual, logs) =
        (fs::read_to_string(e2e::root().join("docs/configuration.md"))?, tempfile::tempdir()?);
    let mut ports = BTreeSet::new();
    for entry in fs::read_dir(e2e::root().join("controllers"))? {
        let name = entry?.file_name().into_string().unwrap();
        let mut controller =
            Launch::new(&name, "http://127.0.0.1:1", logs.path())?.flags("--help").spawn()?;
        assert!(controller.exit().await?.success());
        let help = controller.log();
        for flag in help
            .split_whitespace()
            .filter(|word| word.starts_with("--") && !["--help", "--version"].contains(word))
        {
            assert!(
                manual.contains(&format!("`{}`", flag.split('[').next().unwrap())),
                "{name} {flag}"
            );
        }
        let port = help
            .split("[default: :")
            .nth(1)
            .and_then(|rest| rest.split(']').next())
            .context(help.clone())?;
        assert!(manual.contains(port) && ports.insert(port.to_owned()), "{name} {port}");
    }
    Ok(())
}
