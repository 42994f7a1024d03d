//! Redis Sentinel: finds a service's primary, and ends the connection when another takes its place.

mod url;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::cmd;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(super) use self::url::{OPTIONS, PORT, Service, from_other_clients};
use super::error::most_telling;
use super::node::Node;
use super::quorum::GRACE;
use super::server::{OpenConnection, Role, Server};
use crate::store::address::Endpoint;
use crate::{Error, ErrorKind, Finding, Result, Severity};

/// A replaced primary may go on answering its clients, so the Sentinels are asked this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

const LONGEST_SILENCE: Duration = Duration::from_secs(3);

pub(super) struct Sentinels {
    service: String,
    pub(super) nodes: Vec<Arc<Node>>,
}

struct Primary {
    endpoint: Endpoint,
    /// Rises with each failover. `None` if this user may not read it.
    epoch: Option<u64>,
}

impl Sentinels {
    /// Those in the URL of `server`.
    pub(super) fn new(server: &Server, service: &Service) -> Arc<Self> {
        let node = |endpoint: &Endpoint| {
            Node::new(Server {
                role: Role::Sentinel,
                waiters: Arc::default(),
                ..server.at(endpoint.clone())
            })
        };
        Arc::new(Self {
            service: service.name.clone(),
            nodes: server.settings.address.endpoints.iter().map(node).collect(),
        })
    }

    pub(super) async fn connect(self: &Arc<Self>, service: &Server) -> Result<OpenConnection> {
        let primary = self.primary().await?;
        let server = service.at(primary.endpoint.clone());
        let mut replaced = Box::pin(self.clone().until_replaced(primary));
        tokio::select! {
            opened = server.log_in() => Ok(opened?.close_when(replaced)),
            () = &mut replaced => {
                let cause = format!("{server} is no longer its primary");
                Err(Error::new(ErrorKind::Unreachable, cause))
            }
        }
    }

    async fn until_replaced(self: Arc<Self>, old: Primary) {
        loop {
            sleep(CHECK_INTERVAL).await;
            if let Ok(Ok(new)) = timeout(LONGEST_SILENCE, self.primary()).await
                && new.endpoint != old.endpoint
                && (new.epoch > old.epoch || old.epoch.is_none())
            {
                return;
            }
        }
    }

    /// The newest that a majority knows of, or that those know of which answer in time. One
    /// Sentinel alone may have missed a failover.
    async fn primary(&self) -> Result<Primary> {
        let mut pending: FuturesUnordered<_> = self.nodes.iter().map(|it| self.ask(it)).collect();
        let (mut named, mut errors, mut deadline) = (Vec::new(), Vec::new(), None);
        while named.len() <= self.nodes.len() / 2 {
            let answer = match deadline {
                Some(deadline) => timeout_at(deadline, pending.next()).await.ok().flatten(),
                None => pending.next().await,
            };
            match answer {
                None => break,
                Some(Ok(primary)) => named.push(primary),
                Some(Err(error)) if error.kind() == ErrorKind::Unreachable => {
                    errors.push(error);
                    continue;
                }
                Some(Err(error)) => errors.push(error),
            }
            deadline.get_or_insert(Instant::now() + GRACE);
        }
        let newest = named.into_iter().max_by_key(|primary| primary.epoch);
        newest.ok_or_else(|| most_telling(errors))
    }

    async fn ask(&self, node: &Node) -> Result<Primary> {
        node.connection.close_if_silent_for(LONGEST_SILENCE);
        let request = |what| cmd("SENTINEL").arg(what).arg(&self.service).clone();
        // In this order, so that an old address never comes with a new epoch. Only the second
        // request gives the new address while a failover is under way.
        let state = node.ask::<HashMap<String, String>, _>(request("MASTER"));
        let address = node.ask::<Option<(String, u16)>, _>(request("GET-MASTER-ADDR-BY-NAME"));
        let Some((host, port)) = address.await.map_err(with_login_hint)? else {
            return Err(self.unknown_service(node).await);
        };
        let state = state.await.unwrap_or_default();
        Ok(Primary {
            endpoint: Endpoint { host, port },
            epoch: state.get("config-epoch").and_then(|it| it.parse().ok()),
        })
    }

    async fn unknown_service(&self, node: &Node) -> Error {
        let (sentinel, service) = (&node.server, &self.service);
        let error = Error::invalid(format_args!("{sentinel} knows no service {service:?}"));
        let request = cmd("SENTINEL").arg("MASTERS").clone();
        let Ok(known) = node.ask::<Vec<HashMap<String, String>>, _>(request).await else {
            return error.hint("give the name that follows `sentinel monitor` in its settings");
        };
        let names: Vec<_> = known.iter().filter_map(|it| it.get("name")).collect();
        error.hint(format_args!("the services that it monitors are {names:?}"))
    }

    pub(super) async fn finding(&self) -> Finding {
        let answers = join_all(self.nodes.iter().map(|it| timeout(GRACE, self.ask(it)))).await;
        let faults = (self.nodes.iter().zip(answers)).filter_map(|(node, answer)| match answer {
            Ok(Ok(_)) => None,
            Ok(Err(error)) => error.to_string().lines().next().map(str::to_owned),
            Err(_) => Some(format!("{} does not answer", node.server)),
        });
        let (detail, fix) = match (faults.collect::<Vec<_>>().join("; "), self.nodes.len()) {
            (faults, _) if !faults.is_empty() => {
                (faults, "bring each back, or take it out of the URL")
            }
            (_, 1) => (
                "the URL has one Sentinel, and no process can connect while it is down".into(),
                "list them all, unless this address leads to several",
            ),
            (_, all) => {
                return Finding::ok("sentinels", format_args!("all {all} know the primary"));
            }
        };
        Finding::problem("sentinels", Severity::Warning, detail, fix)
    }
}

/// The usual hints are about the login of the data nodes.
fn with_login_hint(error: Error) -> Error {
    let text = error.to_string();
    match text.lines().next() {
        Some(cause) if error.kind() == ErrorKind::Denied && cause.contains("password") => {
            Error::new(ErrorKind::Denied, cause).hint(
                "the Sentinels' own login goes in the options sentinel_password and sentinel_username",
            )
        }
        _ => error,
    }
}
