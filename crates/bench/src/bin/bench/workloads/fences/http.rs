//! The HTTP fence as a gate and as a layer, before a service that does nothing.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bench::table::Table;
use fencepost::Sequencer;
use fencepost::fence::HttpFence;
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tower::{Layer, ServiceExt, service_fn};

use super::Grants;
use crate::child::{self, Child};
use crate::options::Options;
use crate::servers::Servers;
use crate::workloads::timings::{self, Case};

pub(crate) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let grants = Grants::open(servers).await?;
    let sequencer = grants.next("used").await?;
    let folder = tempfile::tempdir_in(servers.folder.path())?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let service = listener.local_addr()?;
    let serving = tokio::spawn(serve(listener));
    let (_gate, gate) = start_gate(service, &folder.path().join("gate")).await?;
    let layer = async |lock| HttpFence::open(lock, folder.path().join(lock)).await;

    let direct = Connection::open(service, &sequencer).await?;
    let gated = Connection::open(gate, &sequencer).await?;
    let call =
        async |state: Arc<(HttpFence, String)>| call_layer(state.0.clone(), state.1.clone()).await;
    let enter = async |state: Arc<(HttpFence, Grants)>| {
        state
            .1
            .time(|grant| call_layer(state.0.clone(), grant.to_string()))
            .await
    };
    let cases = vec![
        Case::new("straight to the service", direct, Connection::put).baseline(),
        Case::new("through `fencepost gate`", gated, Connection::put).compared(),
        Case::new(
            "the layer alone, with no socket",
            (layer("used").await?, sequencer.to_string()),
            call,
        ),
        Case::self_timed(
            "the same, entering",
            (layer("entered").await?, grants),
            enter,
        ),
    ];
    let table = timings::run("The HTTP fence: an empty PUT", options, cases).await;
    serving.abort();
    table
}

/// The process and its address.
async fn start_gate(service: SocketAddr, state: &Path) -> Result<(Child, SocketAddr)> {
    let mut command = tokio::process::Command::from(child::fencepost()?);
    command
        .args(["gate", "--listen", "127.0.0.1:0", "--lock", "used"])
        .args(["--upstream", &format!("http://{service}"), "--state"])
        .arg(state);
    let mut gate = Child::start(&mut command)?;
    let line = gate.line().await?;
    let (_, address) = line
        .split_once("http://")
        .context("the gate gave no address")?;
    Ok((gate, address.parse()?))
}

async fn call_layer(fence: HttpFence, sequencer: String) -> Result<()> {
    let idle =
        service_fn(|_| std::future::ready(Ok::<_, Infallible>(Response::new(String::new()))));
    let request = Request::put("/").header("Fencepost-Sequencer", sequencer);
    let response = fence
        .layer(idle)
        .oneshot(request.body(String::new())?)
        .await?;
    ensure!(
        response.status().is_success(),
        "the answer was {}",
        response.status()
    );
    let body = response.into_body().collect().await;
    ensure!(body.is_ok(), "the answer was cut off");
    Ok(())
}

async fn serve(listener: TcpListener) -> Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        tokio::spawn(answer(BufReader::new(socket)));
    }
}

async fn answer(mut socket: BufReader<TcpStream>) -> Result<()> {
    loop {
        read_head(&mut socket).await?;
        socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
    }
}

/// No message here has a body.
async fn read_head(socket: &mut BufReader<TcpStream>) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(
            socket.read_line(&mut head).await? > 0,
            "the connection closed"
        );
    }
    Ok(head)
}

/// It is kept alive from request to request.
struct Connection {
    socket: Mutex<BufReader<TcpStream>>,
    request: String,
}

impl Connection {
    async fn open(address: SocketAddr, sequencer: &Sequencer) -> Result<Self> {
        Ok(Self {
            socket: Mutex::new(BufReader::new(TcpStream::connect(address).await?)),
            request: format!(
                "PUT / HTTP/1.1\r\nHost: {address}\r\nContent-Length: 0\r\n\
                 Fencepost-Sequencer: {sequencer}\r\n\r\n"
            ),
        })
    }

    async fn put(self: Arc<Self>) -> Result<()> {
        let mut socket = self.socket.lock().await;
        socket.write_all(self.request.as_bytes()).await?;
        let head = read_head(&mut socket).await?;
        ensure!(head.starts_with("HTTP/1.1 204"), "the answer was {head}");
        Ok(())
    }
}
