//! A history: what users, the console and the cloud do, one step after another.

use std::collections::BTreeSet;

use e2e::Kind;
use fastrand::Rng;

use super::{
    Product, Swept,
    product::{Desired, PORTS, RANGES, node_port_service},
    run::{Edit, MACHINES},
};

/// The objects that ask for load balancers. They take the cloud's products in turn.
const SITES: [&str; 3] = ["web", "shop", "blog"];
const WATCHES: [&str; 4] = ["services", "nodes", "endpointslices", "ingresses"];
const EVENTS: usize = 20;

/// Its `Debug` form is Rust, so a history that fails can be pasted into a test. A step that does
/// not apply, such as an edit of what is not there, does nothing. So any may be left out.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    // In the cluster. The first number is that of a site.
    Create(usize),
    Delete(usize),
    Ports(usize, usize),
    Ranges(usize, usize),
    Pods(usize, u8),
    Toggle(usize, Switch),
    Join(u8),
    Leave(u8),
    // In the console. The number picks among what is there.
    Destroy(u8),
    RemoveListener(usize),
    DeleteBalancer(usize),
    ClosePort(usize),
    StrayRoute(u8),
    // For this many of the next calls, or writes.
    Throttle(usize),
    FailCalls(usize),
    LoseReplies(usize),
    /// The cloud's reads lag by this many milliseconds.
    Lag(u64),
    /// The controllers' caches of this resource go stale, until another is named.
    Freeze(&'static str),
    Restart(&'static str),
    /// Until this many more calls have reached the cloud, or it falls silent.
    Wait(usize),
    /// Until the account has a load balancer of ours.
    Ordered,
    /// Until the site's object, if it was deleted, is gone.
    Gone(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Switch {
    Settings,
    Fixed,
    ToPods,
    Local,
    Invalid,
    Type,
}

/// Histories that once failed. Each is played on every cloud.
pub(super) const KEPT: &[&[Step]] = {
    use Step::*;
    &[
        // The owner goes while a create that got no answer is hidden.
        &[Wait(99), Lag(8000), LoseReplies(3), Create(0), Ordered, Delete(0), Gone(0)],
        // The settings are edited on a load balancer that exists.
        &[Create(0), Ordered, Toggle(0, Switch::Settings)],
    ]
};

pub(super) fn from_seed<C: Swept>(seed: u64) -> Vec<Step> {
    use {Step::*, Switch::*};
    let mut rng = Rng::with_seed(seed);
    let mut steps = vec![Create(0), Create(1), Wait(rng.usize(0..60))];
    for _ in 0..EVENTS {
        let (site, machine, any) = (rng.usize(..SITES.len()), rng.u8(2..=MACHINES), rng.usize(..6));
        steps.push(match rng.u8(..40) {
            0..3 => Create(site),
            3..5 => Delete(site),
            5..8 => Ports(site, rng.usize(..PORTS.len())),
            8..10 => Ranges(site, rng.usize(..RANGES.len())),
            // One pod at least is on the Node that never leaves.
            10..12 => Pods(site, rng.u8(1..4) | (rng.u8(..4) << 2)),
            12..20 => Toggle(site, [Settings, Fixed, ToPods, Local, Invalid, Type][any]),
            20..22 => Join(machine),
            22 => Leave(machine),
            23 => Destroy(machine),
            24 => RemoveListener(any),
            25 => DeleteBalancer(any),
            26 => ClosePort(any),
            27 => StrayRoute(rng.u8(2..8)),
            28 => Throttle(rng.usize(1..5)),
            29 => FailCalls(rng.usize(1..8)),
            30..32 => LoseReplies(rng.usize(1..4)),
            32..34 => Lag([0, 500, 1500][any % 3]),
            34 => Freeze(WATCHES[any % WATCHES.len()]),
            35 => Freeze(""),
            36..38 => Restart("lb-controller"),
            _ => Restart(C::CONTROLLERS[rng.usize(..C::CONTROLLERS.len())]),
        });
        steps.extend(rng.bool().then(|| Wait(rng.usize(1..30))));
    }
    steps
}

/// What the users have asked for so far.
pub(super) struct Wanted {
    products: &'static [Product],
    sites: [Option<Desired>; SITES.len()],
    pods: [u8; SITES.len()],
    nodes: BTreeSet<u8>,
    pub(super) destroyed: BTreeSet<u8>,
}

impl Wanted {
    pub(super) fn at_first<C: Swept>() -> Self {
        let (sites, destroyed) = Default::default();
        Self { products: C::PRODUCTS, sites, pods: [0b0101; _], nodes: [1, 2].into(), destroyed }
    }

    fn product(&self, site: usize) -> &'static Product {
        &self.products[site % self.products.len()]
    }

    /// The kind and the name of the site's object, if it is not wanted and may still be going.
    pub(super) fn unwanted(&self, site: usize) -> Option<(Kind, &'static str)> {
        self.sites[site].is_none().then_some((self.product(site).kind, SITES[site]))
    }

    /// The edits that make all of it in an empty cluster.
    pub(super) fn whole(&self) -> Vec<Edit> {
        let mut edits: Vec<_> = self.nodes.iter().copied().map(Edit::Join).collect();
        for (site, name) in SITES.into_iter().enumerate() {
            let others = self.product(site).fronted(name).into_iter().filter(|it| *it != name);
            edits.extend(others.map(|it| Edit::Put(Kind::Service, node_port_service(it, &[80]))));
            edits.extend(self.endpoints(site));
            edits.extend(self.change(site));
        }
        edits
    }

    fn endpoints(&self, site: usize) -> Vec<Edit> {
        let fronted = self.product(site).fronted(SITES[site]);
        fronted.into_iter().map(|it| Edit::Pods(it, self.pods[site])).collect()
    }

    fn change(&self, site: usize) -> Option<Edit> {
        let product = self.product(site);
        Some(Edit::Put(product.kind, product.manifest(SITES[site], self.sites[site]?)))
    }

    fn amend(&mut self, site: usize, change: impl FnOnce(&mut Desired)) -> Vec<Edit> {
        if let Some(desired) = &mut self.sites[site] {
            change(desired);
        }
        Vec::from_iter(self.change(site))
    }

    /// The edits that correct every invalid object, without which no one state would be right.
    pub(super) fn corrections(&mut self) -> Vec<Edit> {
        let invalid: Vec<_> =
            (0..SITES.len()).filter(|it| self.sites[*it].is_some_and(|it| it.is_invalid)).collect();
        invalid.into_iter().flat_map(|site| self.amend(site, |it| it.is_invalid = false)).collect()
    }

    /// Takes the step in, and returns the edits that carry it out.
    pub(super) fn follow(&mut self, step: Step) -> Vec<Edit> {
        match step {
            Step::Create(site) if self.sites[site].is_none() => {
                self.sites[site] = Some(Desired::default());
                Vec::from_iter(self.change(site))
            }
            Step::Delete(site) if self.sites[site].take().is_some() => {
                vec![Edit::Delete(self.product(site).kind, SITES[site])]
            }
            Step::Ports(site, ports) => self.amend(site, |it| it.ports = ports),
            Step::Ranges(site, ranges) => self.amend(site, |it| it.ranges = ranges),
            Step::Pods(site, pods) => {
                self.pods[site] = pods;
                self.endpoints(site)
            }
            Step::Toggle(site, Switch::Fixed) if self.product(site).is_protected => Vec::new(),
            Step::Toggle(site, switch) => self.amend(site, |it| {
                *match switch {
                    Switch::Settings => &mut it.settings,
                    Switch::Fixed => &mut it.fixed,
                    Switch::ToPods => &mut it.to_pods,
                    Switch::Local => &mut it.is_local,
                    Switch::Invalid => &mut it.is_invalid,
                    Switch::Type => &mut it.is_withdrawn,
                } ^= true;
            }),
            Step::Join(it) if !self.destroyed.contains(&it) && self.nodes.insert(it) => {
                vec![Edit::Join(it)]
            }
            Step::Leave(it) if self.nodes.remove(&it) => vec![Edit::Leave(it)],
            Step::Destroy(it) if self.nodes.remove(&it) => {
                self.destroyed.insert(it);
                vec![Edit::Destroy(it)]
            }
            _ => Vec::new(),
        }
    }
}
