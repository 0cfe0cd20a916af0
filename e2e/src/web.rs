//! Just enough HTTP on loopback: a server that stands for a Node's pods, and a client.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use axum::Router;
use cloud_sim::clock::at_once;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

/// Serves `routes` for as long as the runtime lives, and returns the port.
pub async fn serve(routes: Router) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(port)
}

/// Answers every request with `page`.
pub async fn serve_page(page: String) -> Result<u16> {
    serve(Router::new().fallback(async move || page.clone())).await
}

/// The status and the body.
pub async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    ensure!(address.ip().is_loopback(), "{address} is not on loopback");
    at_once(async { get_over(TcpStream::connect(address).await?, path).await }).await
}

pub async fn get_over(stream: TcpStream, path: &str) -> Result<(u16, String)> {
    let reply = exchange_over(stream, &format!("GET {path} HTTP/1.0\r\n\r\n")).await?;
    let (head, body) =
        reply.split_once("\r\n\r\n").context("the connection closed without a reply")?;
    Ok((head.split(' ').nth(1).unwrap_or_default().parse()?, body.to_owned()))
}

/// Sends a request as it is written, and returns the whole reply.
pub async fn exchange(address: SocketAddr, request: &str) -> Result<String> {
    ensure!(address.ip().is_loopback(), "{address} is not on loopback");
    at_once(async { exchange_over(TcpStream::connect(address).await?, request).await }).await
}

async fn exchange_over(mut stream: TcpStream, request: &str) -> Result<String> {
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}
