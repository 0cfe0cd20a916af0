//! `hawser check`: the webhook's verdict on manifests, with no cluster and no credentials.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde::Serialize;

use crate::{
    arguments::Invocation,
    manifests::{Fault, Manifests, Object},
    output::{Page, Report, Tone, counted},
};

#[derive(Default, Serialize)]
struct Checked {
    services: usize,
    ingresses: usize,
    /// Objects of other kinds, types or classes.
    skipped: usize,
    problems: Vec<Fault>,
}

pub(crate) fn run(invocation: &Invocation, files: &[PathBuf]) -> Result<ExitCode> {
    let rules = invocation.rules()?;
    let ingress_class = invocation.ingress_class(&rules);
    let Manifests { objects, faults, others } = Manifests::read(files)?;
    let mut checked = Checked { skipped: others, problems: faults, ..Checked::default() };
    for manifest in objects {
        let problems = match manifest.object {
            Object::Service(mut service)
                if rules.is_served(&service, invocation.balancer_class()) =>
            {
                checked.services += 1;
                // An exported manifest may have kept its UID and lost its NodePorts.
                service.uid.clear();
                engine::check(&*rules.services, &service)
            }
            Object::Ingress(it) if it.class.is_some() && it.class.as_deref() == ingress_class => {
                checked.ingresses += 1;
                rules.ingresses.iter().flat_map(|parser| engine::check(&**parser, &it)).collect()
            }
            _ => {
                checked.skipped += 1;
                continue;
            }
        };
        checked.problems.extend(problems.into_iter().map(|it| manifest.place.fault(it)));
    }
    checked.problems.sort_by_cached_key(Fault::position);
    checked.print(invocation.format)?;
    Ok(ExitCode::from(u8::from(checked.errors() > 0)))
}

impl Checked {
    fn errors(&self) -> usize {
        self.problems.iter().filter(|it| it.complaint.is_error()).count()
    }
}

impl Report for Checked {
    fn render(&self, page: &mut Page) {
        self.problems.iter().for_each(|problem| problem.render(page));
        let summary = format!(
            "{} and {} checked, {} skipped: {}, {}.",
            counted(self.services, "Service"),
            counted(self.ingresses, "Ingress"),
            counted(self.skipped, "other object"),
            counted(self.errors(), "error"),
            counted(self.problems.len() - self.errors(), "warning"),
        );
        page.line(if self.errors() > 0 { Tone::Heading } else { Tone::Good }, summary);
    }
}
