//! One cgroup in each hierarchy of version 1.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// Each hierarchy's mount options, with a folder in it.
pub(super) struct Cgroups(Vec<(String, PathBuf)>);

impl Cgroups {
    /// Those of this process.
    pub(super) fn own() -> Result<Self> {
        let membership = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let mount = Path::new("/sys/fs/cgroup").join(controllers.trim_start_matches("name="));
            let options = controllers.replace("name=", "none,name=");
            (!controllers.is_empty() && mount.is_dir()).then(|| (options, mount.join(path)))
        };
        let found: Vec<_> =
            fs::read_to_string("/proc/self/cgroup")?.lines().filter_map(membership).collect();
        let has_memory = found.iter().any(|(options, _)| options == "memory");
        ensure!(has_memory, "the image tier needs cgroups of version 1, and this machine has none");
        Ok(Self(found))
    }

    pub(super) fn child(&self, name: &str) -> Result<Self> {
        let mut children = Vec::new();
        for (options, parent) in &self.0 {
            let child = parent.join(name);
            fs::create_dir(&child).with_context(|| format!("cannot make {}", child.display()))?;
            // A cpuset starts empty, and takes no process until it has both.
            for file in
                ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|it| parent.join(it).exists())
            {
                fs::write(child.join(file), fs::read(parent.join(file))?)?;
            }
            children.push((options.clone(), child));
        }
        Ok(Self(children))
    }

    pub(super) fn join(&self) -> io::Result<()> {
        self.0.iter().try_for_each(|(_, folder)| fs::write(folder.join("cgroup.procs"), "0"))
    }

    pub(super) fn remove_child(&self, name: &str) -> Result<()> {
        self.0.iter().try_for_each(|(_, parent)| remove(&parent.join(name)))
    }

    /// As `node.sh` reads them.
    pub(super) fn lines(&self) -> String {
        let lines =
            self.0.iter().map(|(options, folder)| format!("{options} {}", folder.display()));
        Vec::from_iter(lines).join("\n")
    }
}

fn remove(cgroup: &Path) -> Result<()> {
    if !cgroup.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(cgroup)? {
        let path = entry?.path();
        if path.is_dir() {
            remove(&path)?;
        }
    }
    fs::remove_dir(cgroup).with_context(|| format!("cannot remove {}", cgroup.display()))
}
