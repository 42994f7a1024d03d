//! What newer versions of etcd answer, imitated by a gRPC proxy in front of the real server.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use fencepost::ContenderState::{Holding, Waiting};
use fencepost::ErrorKind;
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use prost::encoding::{decode_varint, encode_varint};
use tokio::net::{TcpListener, TcpStream};
use tonic::Code;

use super::etcdctl::EtcdctlLock;
use super::*;

const LEARNER: Refusal = (
    Code::FailedPrecondition,
    "etcdserver: rpc not supported for learner",
);

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcdctl_is_excluded_when_keys_only_ranges_have_nothing_but_keys() {
    let site = EtcdSite::beside_etcdctl();
    let proxy = GrpcProxy::to(site.etcd).await;
    let store = Store::open(&site.url_via(proxy.port)).await.unwrap();
    let holder = EtcdctlLock::holding(site.etcd, &site.key("job")).await;
    failure(
        store.lock("job").try_acquire().await,
        ErrorKind::Busy,
        "busy",
    );

    let hand_over = async {
        until_listed(&store, "", 2).await;
        assert_eq!(states(&store, "job").await, [Holding, Waiting]);
        holder.release().await;
    };
    let (guard, ()) = tokio::join!(hold(&store, "job", LONG), hand_over);
    guard.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_first_endpoint_that_cannot_serve_is_passed_over() {
    let site = EtcdSite::new();
    for refusal in [LEARNER, (Code::DataLoss, "etcdserver: corrupt cluster")] {
        let proxy = GrpcProxy::to(site.etcd).await;
        proxy.refuse(refusal, 1000);
        let url = site
            .url()
            .replace("//", &format!("//127.0.0.1:{},", proxy.port));
        let store = Store::open(&url).await.unwrap();
        hold(&store, "a", LONG).await.release().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn passing_states_are_retried_and_a_denial_is_not() {
    let site = EtcdSite::new();
    let proxy = GrpcProxy::to(site.etcd).await;
    let store = Store::open(&site.url_via(proxy.port)).await.unwrap();
    for refusal in [
        LEARNER,
        (Code::FailedPrecondition, "etcdserver: not leader"),
        (Code::FailedPrecondition, "etcdserver: not capable"),
        (Code::Unavailable, "etcdserver: no leader"),
        (Code::Unavailable, "etcdserver: leader changed"),
        (Code::Unavailable, "etcdserver: server stopped"),
        (Code::Unavailable, "etcdserver: request timed out"),
        (Code::ResourceExhausted, "etcdserver: too many requests"),
        (Code::ResourceExhausted, "rate limit reached"),
        (Code::Unknown, "raft proposal dropped"),
    ] {
        proxy.refuse(refusal, 2);
        let guard = hold(&store, "a", LONG).await;
        assert!(proxy.refusals.lock().unwrap().is_empty());
        guard.release().await.unwrap();
    }
    proxy.refuse((Code::PermissionDenied, "etcdserver: permission denied"), 1);
    failure(store.list("").await, ErrorKind::Denied, "permission denied");
}

/// Takes a request and its response, and returns the changed response.
type Strip = fn(&[u8], &[u8]) -> Vec<u8>;

type Refusal = (Code, &'static str);

/// Refuses calls on demand, and cuts the results of keys-only ranges down to their keys.
struct GrpcProxy {
    port: u16,
    refusals: Arc<Mutex<Vec<Refusal>>>,
}

impl GrpcProxy {
    async fn to(etcd: &Etcd) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, upstream) = (listener.local_addr().unwrap().port(), etcd.port());
        let refusals = Arc::<Mutex<_>>::default();
        let shared = refusals.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, upstream, shared.clone()));
            }
        });
        Self { port, refusals }
    }

    fn refuse(&self, refusal: Refusal, calls: usize) {
        *self.refusals.lock().unwrap() = vec![refusal; calls];
    }
}

async fn serve(
    socket: TcpStream,
    upstream: u16,
    refusals: Arc<Mutex<Vec<Refusal>>>,
) -> Result<(), h2::Error> {
    let upstream = TcpStream::connect(("127.0.0.1", upstream)).await.unwrap();
    let (etcd, connection) = h2::client::handshake(upstream).await?;
    tokio::spawn(connection);
    let mut client = h2::server::handshake(socket).await?;
    while let Some((request, mut respond)) = client.accept().await.transpose()? {
        let Some((code, message)) = refusals.lock().unwrap().pop() else {
            tokio::spawn(forward(request, respond, etcd.clone()));
            continue;
        };
        let status = Response::builder()
            .header("content-type", "application/grpc")
            .header("grpc-status", code as i32)
            .header("grpc-message", message);
        respond.send_response(status.body(()).unwrap(), true)?;
        // To drop a request unread would reset its stream.
        tokio::spawn(async move {
            let mut body = request.into_body();
            while let Some(Ok(_)) = body.data().await {}
        });
    }
    Ok(())
}

async fn forward(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    etcd: SendRequest<Bytes>,
) -> Result<(), h2::Error> {
    let strip: Option<Strip> = match request.uri().path() {
        "/etcdserverpb.KV/Range" => Some(strip_range),
        "/etcdserverpb.KV/Txn" => Some(strip_txn),
        _ => None,
    };
    let (head, mut body) = request.into_parts();
    let request = Request::from_parts(head, ());
    let (response, mut onward) = etcd.ready().await?.send_request(request, false)?;
    let asked = tokio::spawn(async move {
        let asked = read(&mut body, Some(&mut onward)).await?;
        onward.send_data(Bytes::new(), true).map(|()| asked)
    });

    let (head, mut body) = response.await?.into_parts();
    let is_error = head.headers.contains_key("grpc-status");
    let mut back = respond.send_response(Response::from_parts(head, ()), is_error)?;
    let answer = read(&mut body, strip.is_none().then_some(&mut back)).await?;
    // A message follows a flag and its length, five bytes in all.
    if let (Some(strip), Some(answer)) = (strip, answer.get(5..)) {
        let answer = strip(&asked.await.unwrap()?[5..], answer);
        let length = (answer.len() as u32).to_be_bytes();
        back.send_data([&[0], &length[..], &answer].concat().into(), false)?;
    }
    match body.trailers().await? {
        Some(trailers) => back.send_trailers(trailers),
        None => Ok(()),
    }
}

async fn read(
    body: &mut RecvStream,
    mut copy_to: Option<&mut SendStream<Bytes>>,
) -> Result<Vec<u8>, h2::Error> {
    let mut whole = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        whole.extend_from_slice(&chunk);
        if let Some(stream) = &mut copy_to {
            stream.send_data(chunk, false)?;
        }
    }
    Ok(whole)
}

// The numbers below are those of the fields in etcd's rpc.proto.

fn strip_range(request: &[u8], response: &[u8]) -> Vec<u8> {
    let keys_only = values(request, 8).next().is_some();
    map_field(response, 2, |pair| match keys_only {
        true => field(1, values(pair, 1).next().unwrap()),
        false => pair.to_vec(),
    })
}

fn strip_txn(request: &[u8], response: &[u8]) -> Vec<u8> {
    let succeeded = values(response, 2).next().is_some();
    let mut operations = values(request, if succeeded { 2 } else { 3 });
    map_field(response, 3, |result| {
        let operation = operations.next().unwrap();
        let asked = |number| values(operation, number).next().unwrap();
        let result = map_field(result, 1, |range| strip_range(asked(1), range));
        map_field(&result, 4, |txn| strip_txn(asked(4), txn))
    })
}

/// Each field's number, its value if that has a length, and all its bytes.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u64, &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let start = rest;
        let tag = decode_varint(&mut rest).ok()?;
        let number = decode_varint(&mut rest).unwrap();
        let value;
        (value, rest) = rest.split_at(if tag & 7 == 2 { number as usize } else { 0 });
        Some((tag >> 3, value, &start[..start.len() - rest.len()]))
    })
}

fn values(message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    fields(message).filter_map(move |(found, value, _)| (found == number).then_some(value))
}

fn map_field(message: &[u8], number: u64, mut map: impl FnMut(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mapped = fields(message).flat_map(|(found, value, bytes)| match found == number {
        true => field(number, &map(value)),
        false => bytes.to_vec(),
    });
    mapped.collect()
}

fn field(number: u64, value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number << 3 | 2, &mut bytes);
    encode_varint(value.len() as u64, &mut bytes);
    [&bytes, value].concat()
}
