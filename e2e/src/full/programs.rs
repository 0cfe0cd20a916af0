//! The programs that the image tier needs beyond the cluster tier's.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::cgroups::Cgroups;
use crate::assets::{Assets, program};

/// Each with the Debian or conda-forge package that has it.
const NEEDED: [(&str, &str); 14] = [
    ("kubelet", "kubernetes-server"),
    ("kube-proxy", "kubernetes-server"),
    ("kube-scheduler", "kubernetes-server"),
    ("kube-controller-manager", "kubernetes-server"),
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("ptp", "containernetworking-plugins"),
    ("busybox", "busybox-static"),
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("nsenter", "util-linux"),
    ("unshare", "util-linux"),
    ("skopeo", "skopeo"),
];
const CNI_FOLDERS: [&str; 2] = ["/usr/lib/cni", "/opt/cni/bin"];

/// The folders that programs are looked for in.
pub(super) struct Programs(Vec<PathBuf>);

/// Says what this machine lacks, before the images take minutes to build.
pub fn check_machine(assets: &Assets) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "the image tier needs root");
    Cgroups::own()?;
    let programs = Programs::beside(assets);
    let missing = NEEDED.iter().filter(|(name, _)| programs.find(name).is_err());
    let missing: Vec<_> = missing.map(|(name, package)| format!("{name} ({package})")).collect();
    ensure!(missing.is_empty(), "the image tier needs these on PATH: {}", missing.join(", "));
    Ok(())
}

impl Programs {
    pub(super) fn beside(assets: &Assets) -> Self {
        let mut folders = Vec::from_iter(assets.apiserver.parent().map(PathBuf::from));
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        folders.extend(CNI_FOLDERS.map(PathBuf::from));
        Self(folders)
    }

    pub(super) fn find(&self, name: &str) -> Result<PathBuf> {
        program(&self.0, name).with_context(|| format!("{name} is not on PATH"))
    }

    /// It inherits no variable, so no proxy and no kubeconfig.
    pub(super) fn command(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(self.find(name)?);
        command.env_clear().env("PATH", env::join_paths(&self.0)?);
        Ok(command)
    }
}

/// What the command prints. If it fails, the error has its complaint.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    let words = Vec::from_iter(command.get_args().map(|it| it.to_string_lossy())).join(" ");
    ensure!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
