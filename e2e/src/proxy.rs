//! Stands on loopback between controllers and the API server, and makes that seem to misbehave.
//! Tokens pass through, so RBAC and the audit log see the controllers as ever.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{ConnectInfo, State},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::{
    Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
    request::Parts,
};
use kube::{Client, Config, config::Kubeconfig};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use crate::Cluster;

/// What the API server seems to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Symptom {
    #[default]
    None,
    /// No connection carries another byte, ever, and none is closed.
    Silent,
    /// Calls that name a Lease get no answer, and all others work.
    SilentOnLeases,
    /// Every connection breaks.
    Down,
    /// Every call gets this status.
    Refusing(u16),
    /// Watches hold their events back, and reads are fresh.
    Lagging,
}

/// A request that a controller has sent, whatever became of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub is_watch: bool,
}

#[derive(Clone)]
pub struct Proxy {
    address: SocketAddr,
    upstream: Client,
    shared: watch::Sender<Shared>,
}

#[derive(Default)]
struct Shared {
    symptom: Symptom,
    requests: Vec<Request>,
    connections: BTreeSet<SocketAddr>,
    dead: BTreeSet<SocketAddr>,
    /// Who has watched what, and which of those must be told that their version is too old.
    watchers: BTreeSet<String>,
    expired: BTreeSet<String>,
}

impl Request {
    pub fn names_a_lease(&self) -> bool {
        self.path.contains("/leases/")
    }
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        (config.auth_info, config.proxy_url, config.default_retry) = Default::default();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, upstream) = (listener.local_addr()?, config.try_into()?);
        let proxy = Self { address, upstream, shared: watch::Sender::default() };
        let routes = Router::new().fallback(serve).with_state(proxy.clone());
        let service = routes.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future());
        Ok(proxy)
    }

    /// Sends a controller through the proxy.
    pub fn flag(&self) -> String {
        format!("--master=http://{}", self.address)
    }

    pub fn show(&self, symptom: Symptom) {
        self.shared.send_modify(|shared| {
            shared.symptom = symptom;
            if symptom == Symptom::Silent {
                shared.dead = shared.connections.clone();
            }
        });
    }

    /// Ends each watch with 410 Gone, now or when it resumes. What it had not delivered is lost.
    pub fn expire_watches(&self) {
        self.shared.send_modify(|shared| shared.expired = shared.watchers.clone());
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.borrow().requests.clone()
    }

    async fn forward(&self, head: &Parts, body: Bytes) -> Result<Response> {
        let mut request = http::Request::builder().method(&head.method).uri(&head.uri);
        for name in [ACCEPT, AUTHORIZATION, CONTENT_TYPE] {
            request =
                head.headers.get(&name).into_iter().fold(request, |it, v| it.header(&name, v));
        }
        Ok(self.upstream.send(request.body(body.into())?).await?.map(Body::new))
    }

    /// Passes on whole events, as the symptom of the moment allows.
    fn relay(&self, events: Body, peer: SocketAddr, watcher: String) -> Body {
        let start = (events.into_data_stream(), Vec::new(), self.shared.clone(), watcher);
        Body::from_stream(stream::unfold(Some(start), move |state| async move {
            let (mut events, mut unsent, shared, watcher) = state?;
            let mut changes = shared.subscribe();
            loop {
                let (symptom, is_dead, is_expired) = {
                    let now = changes.borrow_and_update();
                    (now.symptom, now.dead.contains(&peer), now.expired.contains(&watcher))
                };
                match (symptom, unsent.iter().rposition(|it| *it == b'\n')) {
                    _ if is_dead => std::future::pending().await,
                    (Symptom::Down, _) => return Some((Err(io::Error::other("down")), None)),
                    _ if is_expired => {
                        shared.send_modify(|it| it.expired.retain(|it| *it != watcher));
                        let event = json!({"type": "ERROR", "object": status(410, "Expired")});
                        return Some((Ok(format!("{event}\n").into_bytes()), None));
                    }
                    (Symptom::Lagging, _) => changes.changed().await.ok()?,
                    (_, Some(end)) => {
                        let whole = unsent.drain(..=end).collect();
                        return Some((Ok(whole), Some((events, unsent, shared, watcher))));
                    }
                    (_, None) => tokio::select! {
                        chunk = events.next() => unsent.extend(chunk?.ok()?),
                        _ = changes.changed() => {}
                    },
                }
            }
        }))
    }
}

async fn serve(
    State(proxy): State<Proxy>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    head: Parts,
    body: Bytes,
) -> Response {
    let query: Vec<_> = head.uri.query().unwrap_or_default().split('&').collect();
    let (method, path) = (head.method.clone(), head.uri.path().to_owned());
    let request = Request { method, path, is_watch: query.contains(&"watch=true") };
    let selector = query.iter().find(|it| it.starts_with("fieldSelector="));
    let token = head.headers.get(AUTHORIZATION);
    let watcher = format!("{token:?} {} {selector:?}", request.path);
    proxy.shared.send_modify(|shared| {
        shared.requests.push(request.clone());
        shared.connections.insert(peer);
        shared.dead.extend((shared.symptom == Symptom::Silent).then_some(peer));
        shared.watchers.extend(request.is_watch.then(|| watcher.clone()));
    });
    let broken = || Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("down"))]));
    let is_dead = || proxy.shared.borrow().dead.contains(&peer);
    let symptom = proxy.shared.borrow().symptom;
    let reply = match symptom {
        _ if is_dead() => std::future::pending().await,
        Symptom::SilentOnLeases if request.names_a_lease() => std::future::pending().await,
        Symptom::Down => broken().into_response(),
        Symptom::Refusing(code) => {
            let body = status(code, "").to_string();
            (StatusCode::from_u16(code).unwrap_or_default(), body).into_response()
        }
        _ => match proxy.forward(&head, body).await {
            Ok(reply) if request.is_watch && reply.status().is_success() => {
                reply.map(|events| proxy.relay(events, peer, watcher))
            }
            reply => reply.unwrap_or_else(|_| broken().into_response()),
        },
    };
    if is_dead() { std::future::pending().await } else { reply }
}

fn status(code: u16, reason: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": format!("the proxy says {code}"),
    })
}
