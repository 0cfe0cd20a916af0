//! Where etcd, kube-apiserver and kubectl come from.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use axum::{Router, routing::get};
use e2e::assets::{Archive, Sources};

use crate::fixture::*;

fn install(folder: &Path, name: &str, script: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(name), script)?;
    Ok(fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?)
}

fn sources(home: &Path) -> Sources {
    Sources {
        kubebuilder_assets: None,
        path: vec![home.join("path")],
        cache: home.join("cache"),
        archive: None,
    }
}

/// Serves an archive that is laid out like envtest's.
async fn archive() -> Result<Archive> {
    let mut packer =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for name in ["etcd", "kube-apiserver", "kubectl"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        packer.append_data(
            &mut header,
            format!("controller-tools/envtest/{name}"),
            name.as_bytes(),
        )?;
    }
    let packed = packer.into_inner()?.finish()?;
    let sha512 = hex::encode(ring::digest::digest(&ring::digest::SHA512, &packed));
    let port =
        e2e::web::serve(Router::new().route("/envtest.tar.gz", get(async move || packed.clone())))
            .await?;
    Ok(Archive { url: format!("http://127.0.0.1:{port}/envtest.tar.gz"), sha512 })
}

#[test]
fn the_variable_wins_over_the_path_and_must_be_right() -> Result<()> {
    let home = tempfile::tempdir()?;
    let mut sources = sources(home.path());
    for folder in ["path", "named"] {
        ["etcd", "kube-apiserver", "kubectl"]
            .iter()
            .try_for_each(|name| install(&home.path().join(folder), name, ""))?;
    }
    assert_eq!(sources.resolve(&|_| ())?.etcd, home.path().join("path/etcd"));
    sources.kubebuilder_assets = Some(home.path().join("named"));
    assert_eq!(sources.resolve(&|_| ())?.apiserver, home.path().join("named/kube-apiserver"));
    fs::remove_file(home.path().join("named/etcd"))?;
    assert!(sources.resolve(&|_| ()).unwrap_err().to_string().contains("KUBEBUILDER_ASSETS"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_archive_is_checked_then_cached_and_is_the_way_out_when_conda_fails() -> Result<()> {
    let (home, archive) = (tempfile::tempdir()?, archive().await?);
    install(&home.path().join("path"), "mamba", "#!/bin/sh\nexit 1\n")?;
    let mut sources = sources(home.path());
    sources.archive = Some(Archive { url: archive.url.clone(), sha512: "00".into() });
    assert!(format!("{:#}", sources.resolve(&|_| ()).unwrap_err()).contains("not the pinned one"));

    sources.archive = Some(archive);
    let steps = std::cell::RefCell::new(String::new());
    let assets = sources.resolve(&|step| steps.borrow_mut().push_str(step))?;
    assert!(steps.borrow().contains("from conda-forgethat failed"), "{steps:?}");
    assert!(assets.etcd.starts_with(home.path().join("cache")));
    assert_eq!(fs::read_to_string(&assets.apiserver)?, "kube-apiserver");

    sources.archive = None;
    assert_eq!(sources.resolve(&|step| panic!("{step}"))?, assets);
    Ok(())
}
