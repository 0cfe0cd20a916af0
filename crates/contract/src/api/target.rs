use std::collections::BTreeMap;

use http::{Method, Uri};

use super::{Answer, Refusal};

/// What a request asks for, in the terms of RBAC. A part that it lacks is empty.
#[derive(Clone, Debug)]
pub struct Target {
    pub verb: &'static str,
    pub group: String,
    pub version: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub query: BTreeMap<String, String>,
}

impl Target {
    pub(super) fn of(method: &Method, uri: &Uri) -> Answer<Self> {
        let unknown = || Refusal::new(404, "NotFound", format!("{method} {uri} is not served"));
        let segments: Vec<_> = uri.path().split('/').filter(|it| !it.is_empty()).collect();
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return Err(unknown()),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => {
                (*namespace, rest)
            }
            _ => ("", rest),
        };
        let (resource, name, subresource) = match rest {
            [resource] => (*resource, "", ""),
            [resource, name] => (*resource, *name, ""),
            [resource, name, "status"] => (*resource, *name, "status"),
            _ => return Err(unknown()),
        };
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query: BTreeMap<_, _> = query.into_owned().collect();
        let verb = match (method.as_str(), name.is_empty()) {
            ("GET", true) if query.get("watch").is_some_and(|it| it == "true") => "watch",
            ("GET", true) => "list",
            ("GET", false) => "get",
            ("POST", true) => "create",
            ("PUT", false) => "update",
            ("PATCH", false) => "patch",
            ("DELETE", false) => "delete",
            _ => return Err(unknown()),
        };
        let [group, version, resource, subresource, namespace, name] =
            [group, version, resource, subresource, namespace, name].map(str::to_owned);
        Ok(Self { verb, group, version, resource, subresource, namespace, name, query })
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(super) fn collection(&self) -> String {
        format!("{}.{}", self.resource, self.group)
    }

    pub(super) fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned()
    }

    /// For an object that does not name its kind, as a built-in one need not.
    pub(super) fn kind(&self) -> &'static str {
        const KINDS: [&str; 11] = [
            "ConfigMap",
            "EndpointSlice",
            "Event",
            "Ingress",
            "IngressClass",
            "Lease",
            "Namespace",
            "Node",
            "Pod",
            "Secret",
            "Service",
        ];
        let is_it = |kind: &&str| {
            matches!(self.resource.strip_prefix(&kind.to_lowercase()), Some("s" | "es"))
        };
        KINDS.into_iter().find(is_it).unwrap_or_default()
    }
}
