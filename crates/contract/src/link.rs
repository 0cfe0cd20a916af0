//! What stands for the network between one process and the servers that it calls.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
};
use futures::StreamExt;
use http::{HeaderValue, Request, Response, header::HOST};
use provider_sdk::HttpHandler;
use tokio::sync::watch;
use tower::{ServiceExt, service_fn};

use crate::ApiServer;

/// Of each message. On a paused clock a read and a later change would otherwise have the same
/// instant, and code that compares the two would take the read for the fresher.
const LATENCY: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(crate) struct Link(watch::Sender<bool>);

impl Link {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(true))
    }

    /// While the link is down, every message waits, in both directions.
    pub(crate) fn set_up(&self, is_up: bool) {
        self.0.send_replace(is_up);
    }

    async fn carry(&self) {
        tokio::time::sleep(LATENCY).await;
        self.wait_until_up().await;
    }

    async fn wait_until_up(&self) {
        // It cannot fail while `self` holds the sender.
        let _ = self.0.subscribe().wait_for(|is_up| *is_up).await;
    }

    pub(crate) fn to_api(&self, api: &ApiServer, user: &str) -> kube::Client {
        let (link, api, user) = (self.clone(), api.clone(), user.to_owned());
        let call = move |request: Request<kube::client::Body>| {
            let (link, api, user) = (link.clone(), api.clone(), user.clone());
            async move {
                link.carry().await;
                let reply = api.serve(&user, request.map(Body::new)).await;
                link.carry().await;
                let deliver = move |chunk| {
                    let link = link.clone();
                    async move {
                        link.wait_until_up().await;
                        chunk
                    }
                };
                let delivered = |it: Body| Body::from_stream(it.into_data_stream().then(deliver));
                Ok::<_, Infallible>(reply.map(delivered))
            }
        };
        kube::Client::new(service_fn(call), "default")
    }

    /// `cloud` answers for the host and port of `url`. No other address can be reached.
    pub(crate) fn to_cloud(&self, url: &http::Uri, cloud: Router) -> HttpHandler {
        let (link, authority) = (self.clone(), url.authority().cloned());
        Arc::new(move |mut request: Request<Bytes>| {
            let (link, cloud, authority) = (link.clone(), cloud.clone(), authority.clone());
            Box::pin(async move {
                link.carry().await;
                let authority = authority.filter(|it| request.uri().authority() == Some(it));
                let host = authority.and_then(|it| HeaderValue::from_str(it.as_str()).ok());
                let host = host.ok_or(io::ErrorKind::ConnectionRefused)?;
                request.headers_mut().entry(HOST).or_insert(host);
                let Ok(reply) = cloud.oneshot(request.map(Body::from)).await;
                let (head, body) = reply.into_parts();
                let body = to_bytes(body, usize::MAX).await;
                link.carry().await;
                Ok(Response::from_parts(head, body.map_err(io::Error::other)?))
            })
        })
    }
}
