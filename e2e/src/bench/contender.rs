//! Who is measured.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cloud_sim::{alibaba::Alibaba, digitalocean::DigitalOcean};

use super::Venue;
use crate::Cloud;

/// A vendor's CCM.
pub(super) struct Peer {
    binary: PathBuf,
    cloud: &'static str,
}

impl Peer {
    /// A Go binary holds its module's path. Any other is refused: we could not point it at the
    /// simulator.
    pub(super) fn identify(path: &Path) -> Result<Self> {
        let content =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let content = String::from_utf8_lossy(&content);
        let known = [(DigitalOcean::NAME, DigitalOcean::MODULE), (Alibaba::NAME, Alibaba::MODULE)];
        let found = known.into_iter().find(|(_, module)| content.contains(module));
        let (cloud, _) = found.with_context(|| {
            format!("{} is neither DigitalOcean's nor Alibaba Cloud's CCM", path.display())
        })?;
        Ok(Self { binary: std::path::absolute(path)?, cloud })
    }
}

#[derive(Clone, PartialEq)]
pub enum Contender {
    Hawser,
    Vendor { binary: PathBuf, is_tuned: bool },
}

impl Contender {
    pub(super) fn all<C: Venue>(peers: &[Peer]) -> Vec<Self> {
        let vendors =
            peers.iter().find(|peer| peer.cloud == C::NAME).into_iter().flat_map(|peer| {
                [false, true].map(|is_tuned| Self::Vendor { binary: peer.binary.clone(), is_tuned })
            });
        [Self::Hawser].into_iter().chain(vendors).collect()
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hawser => "Hawser",
            Self::Vendor { is_tuned: false, .. } => "Vendor, default",
            Self::Vendor { is_tuned: true, .. } => "Vendor, tuned",
        })
    }
}
