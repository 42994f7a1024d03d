//! A proxy that counts a client's HTTP requests, and spoils one of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The request waits for [`Proxy::deliver`], and is delivered even if the client has left.
    Hold,
    DropReply,
    /// The server gets it twice, and the client the second reply.
    Repeat,
    /// A conditional write is answered with success, and goes no further.
    Ignore,
    /// The credentials have expired.
    Deny,
}

pub(super) struct Proxy {
    pub(super) port: u16,
    /// The first line of each request that was spoilt.
    pub(super) spoilt: mpsc::UnboundedReceiver<String>,
    shared: Arc<Shared>,
}

type Choose = dyn Fn(usize, &str) -> Option<Fault> + Send + Sync;

struct Shared {
    upstream: u16,
    choose: Box<Choose>,
    count: AtomicUsize,
    spoilt: mpsc::UnboundedSender<String>,
    released: Notify,
    delivered: Notify,
}

impl Proxy {
    /// `choose` gets each request's number, from 0, and its head.
    pub(super) async fn to(
        upstream: u16,
        choose: impl Fn(usize, &str) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, (sender, spoilt)) = (
            listener.local_addr().unwrap().port(),
            mpsc::unbounded_channel(),
        );
        let shared = Arc::new(Shared {
            upstream,
            choose: Box::new(choose),
            count: AtomicUsize::new(0),
            spoilt: sender,
            released: Notify::new(),
            delivered: Notify::new(),
        });
        let serving = shared.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(client));
            }
        });
        Self {
            port,
            spoilt,
            shared,
        }
    }

    /// Lets the held request go, and waits until the server has answered it.
    pub(super) async fn deliver(&self) {
        self.shared.released.notify_one();
        self.shared.delivered.notified().await;
    }
}

impl Shared {
    /// Serves one request, and closes the connection.
    async fn serve(self: Arc<Self>, client: TcpStream) -> std::io::Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") {
            if client.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        client.read_exact(&mut body).await?;
        let request = [
            head.replacen("\r\n", "\r\nconnection: close\r\n", 1)
                .as_bytes(),
            &body,
        ]
        .concat();

        let fault = (self.choose)(self.count.fetch_add(1, SeqCst), &head);
        if fault.is_some() {
            drop(self.spoilt.send(head.lines().next().unwrap().to_owned()));
        }
        match fault {
            Some(Fault::Hold) => self.released.notified().await,
            Some(Fault::Repeat) => drop(self.forward(&request).await?),
            Some(Fault::Ignore) => {
                return client.write_all(b"HTTP/1.1 200 OK\r\netag: \"1\"\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await;
            }
            Some(Fault::Deny) => {
                return client
                    .write_all(
                        b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
                    )
                    .await;
            }
            _ => {}
        }
        let reply = self.forward(&request).await?;
        match fault {
            Some(Fault::DropReply) => return Ok(()),
            Some(Fault::Hold) => self.delivered.notify_one(),
            _ => {}
        }
        client.write_all(&reply).await
    }

    async fn forward(&self, request: &[u8]) -> std::io::Result<Vec<u8>> {
        let (mut server, mut reply) = (
            TcpStream::connect(("127.0.0.1", self.upstream)).await?,
            Vec::new(),
        );
        server.write_all(request).await?;
        server.read_to_end(&mut reply).await?;
        Ok(reply)
    }
}
