//! Checks the settings that locks depend on.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use futures_util::future::try_join_all;
use redis::{FromRedisValue, cmd};

use super::Redis;
use super::check::fields;
use super::layout::RESERVED;
use super::node::Node;
use super::quorum::{GRACE, Votes};
use super::server::{Command, Role};
use crate::{ErrorKind, Finding, Result, Severity};

/// What INFO and CONFIG told of one node, under INFO's names.
struct NodeInfo {
    node: String,
    known: HashMap<String, String>,
    may_publish: bool,
}

impl Redis {
    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        let mut findings = vec![Finding::problem(
            "tokens",
            Severity::UnfitForCorrectness,
            format_args!("it issues no tokens: {}", self.why_no_tokens()),
            "use it for efficiency only; for correctness, use SQLite, MySQL, Kubernetes, S3, Postgres, etcd or ZooKeeper",
        )];
        let servers = self.examine_servers(&mut findings).await?;
        for check in [
            NodeInfo::eviction,
            NodeInfo::persistence,
            NodeInfo::replicas,
            NodeInfo::wake_ups,
        ] {
            findings.extend(servers.iter().map(check));
        }
        Ok(findings)
    }

    /// Gives the servers that have keys, and adds the findings on how they fit together.
    async fn examine_servers(&self, findings: &mut Vec<Finding>) -> Result<Vec<NodeInfo>> {
        if let Some(cluster) = self.nodes[0].cluster() {
            let primaries = cluster.primaries().await?;
            let servers = try_join_all(primaries.iter().map(|it| NodeInfo::gather(it))).await?;
            let detail = format!("all slots have a primary, and all {} answer", servers.len());
            findings.push(Finding::ok("cluster", detail));
            return Ok(servers);
        }
        let calls = self.nodes.iter().map(|node| NodeInfo::gather(node));
        let votes = self.poll(GRACE, calls.collect(), |_| false).await;
        self.require_quorum(&votes)?;
        if self.settings.is_redlock() {
            findings.extend([self.availability(&votes), self.independence()]);
        }
        if let Role::Service(sentinels) = &self.nodes[0].server.role {
            findings.push(sentinels.finding().await);
        }
        Ok(votes.0.into_iter().flatten().flatten().collect())
    }

    fn availability(&self, votes: &Votes<NodeInfo>) -> Finding {
        let absent = self
            .nodes
            .iter()
            .zip(&votes.0)
            .filter_map(|(node, vote)| match vote {
                Some(Ok(_)) => None,
                Some(Err(error)) => error.to_string().lines().next().map(str::to_owned),
                None => Some(format!("{} does not answer", node.server)),
            });
        let (absent, all) = (absent.collect::<Vec<_>>(), self.nodes.len());
        if absent.is_empty() {
            return Finding::ok("nodes", format_args!("all {all} nodes answer"));
        }
        let (needed, absent) = (votes.majority(), absent.join("; "));
        let detail = format!("locks need {needed} of the {all} nodes, and {absent}");
        Finding::problem(
            "nodes",
            Severity::Warning,
            detail,
            "bring each back as a primary",
        )
    }

    fn independence(&self) -> Finding {
        let problem =
            |severity, detail: String, fix| Finding::problem("independence", severity, detail, fix);
        if let Err(error) = self.check_distinct() {
            let cause = error.to_string().lines().take(1).collect();
            return problem(Severity::Unfit, cause, "list each server once");
        }
        let (mut hosts, mut unknown) = (BTreeMap::<IpAddr, Vec<String>>::new(), Vec::new());
        for endpoint in &self.settings.address.endpoints {
            let identity = self.identities.get(endpoint);
            if let Some(ip) = identity
                .as_ref()
                .and_then(|identity| Some(identity.peer?.ip().to_canonical()))
            {
                let host = if ip.is_loopback() {
                    Ipv4Addr::LOCALHOST.into()
                } else {
                    ip
                };
                hosts.entry(host).or_default().push(endpoint.to_string());
            }
            if identity.and_then(|identity| identity.run_id).is_none() {
                unknown.push(endpoint.to_string());
            }
        }
        if let Some((host, nodes)) = hosts.iter().find(|(_, nodes)| nodes.len() > 1) {
            let detail = format!(
                "{} share the host {host}, and fail together",
                nodes.join(", ")
            );
            problem(
                Severity::Warning,
                detail,
                "run each node on a machine of its own",
            )
        } else if unknown.is_empty() {
            Finding::ok(
                "independence",
                "the nodes are different servers at different addresses",
            )
        } else {
            let detail = format!("cannot tell which server is at {}", unknown.join(", "));
            problem(
                Severity::Unknown,
                detail,
                "bring the node up, and let this user run INFO",
            )
        }
    }
}

/// `None` if the user may not run the command, or the server has it turned off.
async fn if_allowed<T: FromRedisValue>(node: &Node, words: &[&str]) -> Result<Option<T>> {
    let command = cmd(words[0]).arg(&words[1..]).clone();
    match node.ask(command).await {
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unfit) => Ok(None),
        answer => answer.map(Some),
    }
}

impl NodeInfo {
    async fn gather(node: &Node) -> Result<Self> {
        // Open to every user, so a failed login is not taken for a missing right.
        node.ask::<(), _>(Command::Hello).await?;
        let info: Option<String> = if_allowed(node, &["INFO"]).await?;
        let mut known = fields(&info.unwrap_or_default());
        for pattern in ["maxmemory*", "append*"] {
            let settings: Option<HashMap<String, String>> =
                if_allowed(node, &["CONFIG", "GET", pattern]).await?;
            for (name, value) in settings.unwrap_or_default() {
                known.insert(name.replace('-', "_"), value);
            }
        }
        let channel = format!("{RESERVED}released:");
        Ok(Self {
            node: node.server.location(),
            known,
            may_publish: if_allowed::<()>(node, &["PUBLISH", &channel, ""])
                .await?
                .is_some(),
        })
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.known.get(name).map(String::as_str)
    }

    fn ok(&self, check: &'static str, detail: &str) -> Finding {
        Finding::ok(check, format_args!("{} {detail}", self.node))
    }

    fn warning(&self, check: &'static str, detail: &str, fix: &str) -> Finding {
        Finding::problem(
            check,
            Severity::Warning,
            format_args!("{} {detail}", self.node),
            fix,
        )
    }

    fn unknown(&self, check: &'static str, setting: &str, command: &str) -> Finding {
        let detail = format!("{} does not show {setting} to this user", self.node);
        let fix = format!("check it by hand, or let this user run {command}");
        Finding::problem(check, Severity::Unknown, detail, fix)
    }

    fn eviction(&self) -> Finding {
        match (self.get("maxmemory_policy"), self.get("maxmemory")) {
            (None, _) => self.unknown("eviction", "maxmemory-policy", "INFO"),
            (Some("noeviction"), _) => self.ok("eviction", "evicts no keys"),
            (_, Some("0")) => self.ok("eviction", "has no memory limit, so it evicts no keys"),
            (Some(policy), _) => self.warning(
                "eviction",
                &format!("has maxmemory-policy {policy}, so it can evict a lock that is held"),
                "set maxmemory-policy to noeviction, or keep locks on a server that is no cache",
            ),
        }
    }

    fn persistence(&self) -> Finding {
        let forgets = |detail| {
            let fix = "set appendonly yes and appendfsync always, or after a crash keep it down for the longest lease";
            self.warning("persistence", detail, fix)
        };
        match (
            self.get("aof_enabled").or(self.get("appendonly")),
            self.get("appendfsync"),
        ) {
            (None, _) => self.unknown("persistence", "appendonly", "INFO"),
            (Some("0" | "no"), _) => {
                forgets("has appendonly off, so a restart can lose locks and records")
            }
            (_, None) => self.unknown("persistence", "appendfsync", "CONFIG GET"),
            (_, Some("always")) => self.ok("persistence", "syncs each write to disk"),
            _ => forgets(
                "does not sync each write, so a power cut can lose the latest locks and records",
            ),
        }
    }

    fn replicas(&self) -> Finding {
        match (self.get("role"), self.get("connected_slaves")) {
            (Some("slave"), _) => {
                self.warning("replicas", "has become a replica", "name a primary")
            }
            (_, None) => self.unknown("replicas", "its replicas", "INFO"),
            (_, Some("0")) => self.ok("replicas", "has no replicas"),
            _ => self.warning(
                "replicas",
                "has replicas, and one that is promoted may lack a lock that is held",
                "accept a second holder after a failover, or use a store with tokens",
            ),
        }
    }

    fn wake_ups(&self) -> Finding {
        if self.may_publish {
            return self.ok("wake-ups", "publishes releases");
        }
        let fix = format!("give the user +publish +subscribe +unsubscribe &{RESERVED}*");
        self.warning(
            "wake-ups",
            "does not let this user publish, so waiters must poll",
            &fix,
        )
    }
}
