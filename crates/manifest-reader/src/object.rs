//! From a document to a Service or an Ingress, refusing what the API server would.

use k8s_openapi::api::{core::v1::Service, networking::v1::Ingress};
use provider_sdk::{IngressView, Problem, ServiceView};
use serde::de::DeserializeOwned;
use serde_json::Value;

const INGRESS_VERSION: &str = "networking.k8s.io/v1";
const SERVICE_TYPES: [&str; 4] = ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"];
const PROTOCOLS: [&str; 3] = ["TCP", "UDP", "SCTP"];

pub enum Object {
    Service(Box<ServiceView>),
    Ingress(Box<IngressView>),
}

pub fn text<'a>(document: &'a Value, pointer: &str) -> &'a str {
    document.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// `None` for another kind, such as Knative's Service.
pub fn read(document: &Value) -> Option<Result<Object, Vec<Problem>>> {
    let (version, kind) = (text(document, "/apiVersion"), text(document, "/kind"));
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let expected = match (kind.to_ascii_lowercase().as_str(), group) {
        ("service", "") => ("v1", "Service"),
        ("ingress", "" | "extensions" | "networking.k8s.io") => (INGRESS_VERSION, "Ingress"),
        // A slip in the kind must not get a Service past the check.
        (_, "") if text(document, "/spec/type") == "LoadBalancer" => ("v1", "Service"),
        _ if !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') => {
            return Some(Err(vec![Problem::error("kind", format!("{kind:?} is not a kind"))]));
        }
        _ => return None,
    };
    let mut problems = unquoted(document);
    if ["/metadata/name", "/metadata/generateName"].iter().all(|it| text(document, it).is_empty()) {
        problems.push(Problem::error("metadata.name", "it is missing, or is not text"));
    }
    for (key, typed, right) in [("apiVersion", version, expected.0), ("kind", kind, expected.1)] {
        problems.extend(not_one_of(key, typed, &[right]));
    }
    if !problems.is_empty() {
        return Some(Err(problems));
    }
    Some(match kind {
        "Service" => service(document).map(|it| Object::Service(Box::new((&it).into()))),
        _ => typed::<Ingress>(document).map(|it| Object::Ingress(Box::new((&it).into()))),
    })
}

fn service(document: &Value) -> Result<Service, Vec<Problem>> {
    let service: Service = typed(document)?;
    let spec = service.spec.clone().unwrap_or_default();
    let kind = spec.type_.filter(|it| !it.is_empty());
    let mut problems =
        Vec::from_iter(kind.as_ref().and_then(|it| not_one_of("spec.type", it, &SERVICE_TYPES)));
    let ports = spec.ports.unwrap_or_default();
    if ports.is_empty() && kind.as_deref() == Some("LoadBalancer") {
        problems.push(Problem::error("spec.ports", "a load balancer needs at least one port"));
    }
    for (at, port) in ports.into_iter().enumerate() {
        let key = |field| format!("spec.ports[{at}].{field}");
        if !(1..=65535).contains(&port.port) {
            problems.push(Problem::error(key("port"), "use a number from 1 to 65535"));
        }
        let protocol = port.protocol.filter(|it| !it.is_empty());
        problems.extend(protocol.and_then(|it| not_one_of(&key("protocol"), &it, &PROTOCOLS)));
    }
    if problems.is_empty() { Ok(service) } else { Err(problems) }
}

fn not_one_of(key: &str, typed: &str, right: &[&str]) -> Option<Problem> {
    let message = format!("{typed:?} is not valid; use {}", right.join(" or "));
    (!right.contains(&typed)).then(|| Problem::error(key, message))
}

fn unquoted(document: &Value) -> Vec<Problem> {
    let maps = ["/metadata/annotations", "/metadata/labels", "/spec/selector"];
    let entries = maps.into_iter().filter_map(|it| document.pointer(it)?.as_object()).flatten();
    let problems = entries.filter_map(|(key, value)| {
        let message = match value {
            Value::String(_) | Value::Null => return None,
            Value::Bool(_) => format!(
                "without quotes the value is the boolean {value}, and must be text; quote it, as in \
                 \"{value}\" or \"{}\"",
                if *value == true { "on" } else { "off" }
            ),
            Value::Number(_) => format!(
                "without quotes the value is a number, and must be text; quote it, as in \"{value}\""
            ),
            _ => "the value is a list or a map, and must be text; quote it".into(),
        };
        Some(Problem::error(key, message))
    });
    problems.collect()
}

fn typed<T: DeserializeOwned>(document: &Value) -> Result<T, Vec<Problem>> {
    let mut document = document.clone();
    drop_nulls(&mut document);
    serde_path_to_error::deserialize(document)
        .map_err(|error| vec![Problem::error(error.path().to_string(), error.inner().to_string())])
}

/// To `kubectl apply`, a key without a value is one to leave out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
