//! The Services and Ingresses in the files that `-f` names.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
pub(crate) use manifest_reader::object::{Object, text};
use manifest_reader::{documents, object, text};
use provider_sdk::{Problem, error_chain};
use serde::Serialize;
use serde_json::Value;

use crate::output::{Complaint, Page};

#[derive(Default)]
pub(crate) struct Manifests {
    pub(crate) objects: Vec<Manifest>,
    /// What could not be read. One bad file or object hides no other.
    pub(crate) faults: Vec<Fault>,
    /// How many objects are of other kinds.
    pub(crate) others: usize,
}

pub(crate) struct Manifest {
    pub(crate) place: Place,
    pub(crate) document: Value,
    pub(crate) object: Object,
}

#[derive(Clone, Serialize)]
pub(crate) struct Place {
    file: String,
    /// Where the document starts.
    line: Option<usize>,
    object: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Fault {
    #[serde(flatten)]
    place: Place,
    #[serde(flatten)]
    pub(crate) complaint: Complaint,
}

impl Manifests {
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for path in paths {
            match path.is_dir() && path != Path::new("-") {
                true => text::files_below(path)?.iter().for_each(|it| all.add_file(it, false)),
                false => all.add_file(path, true),
            }
        }
        // A renderer that failed before the pipe must not pass for a clean result.
        let is_empty = all.objects.is_empty() && all.faults.is_empty() && all.others == 0;
        ensure!(!is_empty, "the input holds no Kubernetes object");
        Ok(all)
    }

    fn add_file(&mut self, path: &Path, is_named: bool) {
        let file = if path == Path::new("-") { "stdin".into() } else { path.display().to_string() };
        let place = Place { file, line: None, object: None };
        match text::read(path).and_then(|text| documents::parse(&text)) {
            Ok(documents) => documents.into_iter().for_each(|(line, document)| {
                self.add(Place { line: Some(line), ..place.clone() }, document, is_named);
            }),
            Err(error) => self.faults.push(place.fault(Problem::error("", error_chain(&*error)))),
        }
    }

    /// A folder may hold YAML that is no manifest, such as a chart's values.
    fn add(&mut self, mut place: Place, mut document: Value, is_named: bool) {
        let (kind, version) =
            (text(&document, "/kind").to_owned(), text(&document, "/apiVersion").to_owned());
        // A slip in a list's kind must not get its items past the check.
        let is_list = kind.ends_with("List") || (version == "v1" && document.get("spec").is_none());
        let items = match is_list {
            true => document.get_mut("items").and_then(Value::as_array_mut),
            false => document.as_array_mut(),
        };
        if let Some(items) = items {
            for mut item in std::mem::take(items) {
                // The API server leaves these out of the items of a ServiceList.
                if let (Some(fields), Some(kind)) =
                    (item.as_object_mut(), kind.strip_suffix("List"))
                {
                    fields.entry("kind").or_insert(kind.into());
                    fields.entry("apiVersion").or_insert(version.as_str().into());
                }
                self.add(place.clone(), item, is_named);
            }
            return;
        }
        if kind.is_empty() {
            let is_empty =
                document.is_null() || document.as_object().is_some_and(|it| it.is_empty());
            if !is_empty && (is_named || document.get("metadata").is_some()) {
                let message = "it is missing, so this is no Kubernetes object";
                self.faults.push(place.fault(Problem::error("kind", message)));
            }
            return;
        }

        let name = ["/metadata/namespace", "/metadata/name"].map(|it| text(&document, it));
        place.object = Some(format!("{kind} {}", name.join("/").trim_matches('/')).trim().into());
        match object::read(&document) {
            Some(Ok(object)) => self.objects.push(Manifest { place, document, object }),
            Some(Err(problems)) => {
                self.faults.extend(problems.into_iter().map(|it| place.fault(it)))
            }
            None => self.others += 1,
        }
    }
}

impl Place {
    pub(crate) fn fault(&self, problem: Problem) -> Fault {
        Fault { place: self.clone(), complaint: problem.into() }
    }
}

impl Fault {
    pub(crate) fn position(&self) -> (String, Option<usize>) {
        (self.place.file.clone(), self.place.line)
    }

    pub(crate) fn render(&self, page: &mut Page) {
        let Place { file, line, object } = &self.place;
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let object = object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default();
        self.complaint.render(page, &format!("{file}{line}: {object}"));
    }
}
