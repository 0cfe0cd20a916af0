//! Lets many testbeds share one API server. Each has a namespace, a label for its Nodes, a simulator,
//! and a loopback proxy through which its controllers see nothing of the others.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::Ipv4Addr,
    ops::Deref,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{Request, StatusCode, Uri, header::HOST, request::Parts},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use kube::{Client, Config, config::Kubeconfig};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Mutex, watch},
    time::Instant,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Cloud, Cluster, Testbed, invariants, items};

const LABEL: &str = "tenant";
const AUDIT_LOG: &str = "audit.log";
/// With five digits after it, a tenant's namespace, and the start of its Nodes' names.
const STEM: &str = "run";
/// An API server that takes longer to answer has enough tenants.
const CROWDED: Duration = Duration::from_millis(150);
/// So many are admitted however slow it is.
const FEWEST: usize = 4;

/// An API server with the shipped RBAC of one cloud. Its tenants share 2,768 NodePorts, and give
/// back only those of the Services that they delete.
pub struct Landlord<C> {
    testbed: Testbed<C>,
    /// It has no credentials, so each controller's own reach the API server.
    upstream: Client,
    /// How many have been admitted. Those who wait hold it in turn.
    admitted: Mutex<u32>,
    /// Each tenant holds a clone.
    present: Arc<()>,
    audit: parking_lot::Mutex<Audit>,
}

/// Shares the audit log out, so that each tenant is judged as a cluster of its own.
struct Audit {
    log: BufReader<File>,
    unread: String,
    tenants: HashMap<&'static str, File>,
}

pub struct Tenant<C> {
    testbed: Testbed<C>,
    frozen: watch::Sender<&'static str>,
    _close: DropGuard,
    _presence: Arc<()>,
}

#[derive(Clone)]
struct Window {
    upstream: Client,
    namespace: &'static str,
    frozen: watch::Receiver<&'static str>,
}

impl<C: Cloud> Landlord<C> {
    pub async fn start(behaviour: C::Behaviour) -> Result<Self> {
        let testbed = Testbed::<C>::watched(behaviour).await?;
        let kubeconfig = Kubeconfig::read_from(testbed.cluster.kubeconfig())?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        (config.auth_info, config.proxy_url, config.default_retry) = Default::default();
        let log = BufReader::new(File::open(testbed.cluster.folder().join(AUDIT_LOG))?);
        let audit = Audit { log, unread: String::new(), tenants: HashMap::new() }.into();
        Ok(Self {
            testbed,
            audit,
            upstream: config.try_into()?,
            admitted: Mutex::new(0),
            present: Arc::new(()),
        })
    }

    fn cluster(&self) -> &Cluster {
        &self.testbed.cluster
    }

    /// Waits while the machine is busy, where one more tenant would only make calls time out.
    async fn wait_for_room(&self) -> Result<(u32, Arc<()>)> {
        let mut admitted = self.admitted.lock().await;
        while Arc::strong_count(&self.present) > FEWEST {
            let asked = Instant::now();
            self.cluster().send("GET", "/api/v1/namespaces/default", &Value::Null).await?;
            if asked.elapsed() < CROWDED {
                break;
            }
            tokio::time::sleep(asked.elapsed()).await;
        }
        *admitted += 1;
        Ok((*admitted, self.present.clone()))
    }

    pub async fn admit(&self, behaviour: C::Behaviour) -> Result<Tenant<C>> {
        let (number, presence) = self.wait_for_room().await?;
        let namespace = format!("{STEM}{number:05}").leak();
        let cluster = self.cluster().in_namespace(namespace).await?;
        let audit_log = File::create(cluster.folder().join(AUDIT_LOG))?;
        self.audit.lock().tenants.insert(cluster.namespace(), audit_log);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let server = json!({"server": format!("http://{}", listener.local_addr()?)});
        for file in fs::read_dir(self.cluster().folder())? {
            let file = file?;
            if file.path().extension().is_some_and(|it| it == "kubeconfig") {
                let mut config: Value = serde_json::from_slice(&fs::read(file.path())?)?;
                json_patch::merge(&mut config["clusters"][0]["cluster"], &server);
                fs::write(cluster.folder().join(file.file_name()), config.to_string())?;
            }
        }
        let (frozen, close) = (watch::Sender::new(""), CancellationToken::new());
        let window = Window {
            upstream: self.upstream.clone(),
            namespace: cluster.namespace(),
            frozen: frozen.subscribe(),
        };
        let proxy = axum::serve(listener, Router::new().fallback(forward).with_state(window));
        tokio::spawn(proxy.with_graceful_shutdown(close.clone().cancelled_owned()).into_future());
        let testbed = Testbed { cluster, cloud: C::simulate(behaviour).await? };
        testbed.cloud.keep_journal();
        Ok(Tenant { testbed, frozen, _close: close.drop_guard(), _presence: presence })
    }

    /// The checks that follow every test. It ends the tenant's history.
    pub fn judge(&self, tenant: &Tenant<C>) -> Result<()> {
        let shared_out = self.audit.lock().share_out();
        self.audit.lock().tenants.remove(tenant.cluster.namespace());
        shared_out?;
        tenant.check_logs()?;
        invariants::check(&tenant.cluster, &tenant.cloud)
    }
}

impl Audit {
    fn share_out(&mut self) -> Result<()> {
        while self.log.read_line(&mut self.unread)? > 0 && self.unread.ends_with('\n') {
            let line = std::mem::take(&mut self.unread);
            ensure!(!line.contains(r#"decision":"forbid""#), "the shipped RBAC forbids {line}");
            if ["get", "list", "watch"].iter().any(|it| line.contains(&format!(r#""verb":"{it}""#)))
            {
                continue;
            }
            let mut names =
                line.match_indices(STEM).filter_map(|(at, _)| line.get(at..at + STEM.len() + 5));
            if let Some(mut log) = names.find_map(|it| self.tenants.get(it)) {
                log.write_all(line.as_bytes())?;
            }
        }
        Ok(())
    }
}

impl<C> Tenant<C> {
    /// The name and the label that make a Node this tenant's.
    pub fn node_metadata(&self, name: &str) -> Value {
        json!({"name": self.node_name(name), "labels": {LABEL: self.cluster.namespace()}})
    }

    pub fn node_name(&self, name: &str) -> String {
        format!("{}-{name}", self.cluster.namespace())
    }

    pub async fn nodes(&self) -> Result<Vec<Value>> {
        let path = format!("/api/v1/nodes?labelSelector={LABEL}%3D{}", self.cluster.namespace());
        Ok(items(&self.cluster.send("GET", &path, &Value::Null).await?["items"]).to_vec())
    }

    /// Holds back what the watches of one resource, such as `services`, bring. Empty: of none.
    pub fn freeze(&self, resource: &'static str) {
        self.frozen.send_replace(resource);
    }
}

impl<C> Deref for Tenant<C> {
    type Target = Testbed<C>;

    fn deref(&self) -> &Testbed<C> {
        &self.testbed
    }
}

async fn forward(State(window): State<Window>, head: Parts, body: Bytes) -> Response {
    let reply = window.forward(head, body).await;
    reply.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
}

impl Window {
    async fn forward(self, mut head: Parts, body: Bytes) -> Result<Response> {
        let is_watch = head.uri.query().is_some_and(|it| it.contains("watch=true"));
        let resource = head.uri.path().rsplit('/').next().unwrap_or_default().to_owned();
        head.uri = self.narrow(&head.uri)?;
        head.headers.remove(HOST);
        let reply =
            self.upstream.send(Request::from_parts(head, body.into())).await?.map(Body::new);
        if !is_watch {
            return Ok(reply);
        }
        let when_thawed = move |chunk| {
            let (mut frozen, resource) = (self.frozen.clone(), resource.clone());
            async move {
                drop(frozen.wait_for(|it| *it != resource).await);
                chunk
            }
        };
        Ok(reply.map(|body| Body::from_stream(body.into_data_stream().then(when_thawed))))
    }

    /// Turns a list or a watch of the whole cluster into one of the tenant's part.
    fn narrow(&self, uri: &Uri) -> Result<Uri> {
        let (namespace, query) = (self.namespace, uri.query().unwrap_or_default());
        let (api, resource) = uri.path().rsplit_once('/').context("there is no path")?;
        Ok(match (api.split('/').collect::<Vec<_>>().as_slice(), resource) {
            (["", "api", _], "nodes") => {
                format!("{api}/nodes?labelSelector={LABEL}%3D{namespace}&{query}").parse()?
            }
            (["", "api", _] | ["", "apis", _, _], _) => {
                format!("{api}/namespaces/{namespace}/{resource}?{query}").parse()?
            }
            _ => uri.clone(),
        })
    }
}
