//! The archives, as another tool reads them.

use std::{fs, process::Command};

use e2e::{
    full::{archive_of, output},
    manifests::folders_in,
};

use crate::fixture::*;

#[test]
fn skopeo_copies_each_image_which_holds_only_a_binary_and_roots() -> Result<()> {
    for controller in folders_in("controllers")? {
        let (source, copy) =
            (format!("oci-archive:{}", archive_of(&controller).display()), tempfile::tempdir()?);
        let skopeo = |arguments: &[&str]| {
            output(Command::new("skopeo").arg("--insecure-policy").args(arguments))
        };
        let config: Value = serde_json::from_str(&skopeo(&["inspect", "--config", &source])?)?;
        assert_eq!(config["config"]["User"], "65532:65532");
        assert_eq!(config["config"]["Labels"]["org.opencontainers.image.title"], controller);

        skopeo(&[
            "copy",
            "--preserve-digests",
            &source,
            &format!("dir:{}", copy.path().display()),
        ])?;
        let manifest: Value =
            serde_json::from_slice(&fs::read(copy.path().join("manifest.json"))?)?;
        let layer =
            copy.path().join(text(&manifest["layers"][0]["digest"]).trim_start_matches("sha256:"));
        let mut layer = tar::Archive::new(flate2::read::GzDecoder::new(fs::File::open(layer)?));
        let mut files = Vec::new();
        for entry in layer.entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() {
                let mut content = Vec::new();
                std::io::copy(&mut entry, &mut content)?;
                files.push((
                    entry.path()?.display().to_string(),
                    String::from_utf8_lossy(&content).into_owned(),
                ));
            }
        }
        files.sort_by_key(|(path, _)| *path != controller);
        let [(binary, code), (bundle, roots)] = files.try_into().ok().context("not two files")?;
        assert_eq!(
            [binary.as_str(), bundle.as_str()],
            [&controller, "etc/ssl/certs/ca-certificates.crt"]
        );
        assert!(roots.matches("BEGIN CERTIFICATE").count() > 100);
        // A path of the machine that built it would change the digest from one machine to the next.
        assert!(
            !code.contains(".cargo/registry")
                && !code.contains(env!("CARGO_MANIFEST_DIR").trim_end_matches("e2e"))
        );
    }
    Ok(())
}
