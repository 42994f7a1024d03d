//! Checks of the servers' settings.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all, try_join4};

use super::error::Outcome;
use super::servers::SHORTEST_SESSION;
use super::tree::{Tree, epoch};
use crate::store::address::Endpoint;
use crate::{Finding, Severity};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 60 * 60);

impl Tree<'_> {
    pub(super) async fn diagnose(&self) -> Outcome<Vec<Finding>> {
        let servers = &self.store.servers;
        let statuses = join_all(servers.endpoints.iter().map(|each| servers.status(each)));
        let timeouts = [SHORTEST_SESSION, LONGEST_LEASE].map(|asked| self.store.negotiate(asked));
        let (statuses, timeouts, members, access) = try_join4(
            statuses.map(Ok),
            try_join_all(timeouts),
            self.members(),
            self.access(),
        )
        .await?;
        let answers = || statuses.iter().flatten();
        let is_standalone = answers().any(|status| field(status, "Mode: ") == Some("standalone"));
        // As for a lease, except that this reads the zxid, and so needs no store.
        let zxid = |status| i64::from_str_radix(field(status, "Zxid: 0x")?, 16).ok();
        let last_zxid = answers().filter_map(|status| zxid(status)).max();
        let margin = match last_zxid.map(epoch) {
            Some(0) => Duration::ZERO,
            _ => timeouts[0] / 2,
        };
        let mut findings = vec![
            lease_bounds(timeouts[0], timeouts[1], margin),
            self.ensemble(members, is_standalone),
            access,
        ];
        let statuses = servers.endpoints.iter().zip(statuses);
        findings.extend(statuses.map(|(endpoint, status)| server(endpoint, status)));
        findings.push(Finding::problem(
            "fsync",
            Severity::Unknown,
            "ZooKeeper does not tell clients whether it syncs its log; it does by default",
            "make sure that no server sets forceSync=no, or tokens can repeat after a power cut",
        ));
        Ok(findings)
    }

    /// The lines of the ensemble's configuration that name a server, if it can be read.
    async fn members(&self) -> Outcome<Vec<String>> {
        let config = match self.client.get_config().await {
            Ok((config, _)) => config,
            Err(zookeeper_client::Error::NoAuth | zookeeper_client::Error::NoNode) => {
                return Ok(Vec::new());
            }
            Err(error) => return Err(error.into()),
        };
        let config = String::from_utf8_lossy(&config);
        let members = config.lines().filter(|line| line.starts_with("server."));
        Ok(members.map(str::to_owned).collect())
    }

    fn ensemble(&self, members: Vec<String>, is_standalone: bool) -> Finding {
        let problem =
            |severity, detail: &str, fix| Finding::problem("ensemble", severity, detail, fix);
        let voters = members
            .iter()
            .filter(|line| !line.contains(":observer"))
            .count();
        let grow = "run three or five servers, to keep locks through the loss of one";
        match voters {
            0 if is_standalone => problem(Severity::Warning, "the server is standalone", grow),
            0 => problem(
                Severity::Unknown,
                "its members are not in /zookeeper/config, or this client may not read that",
                "see in zoo.cfg that it has three or five servers",
            ),
            1 | 2 => problem(
                Severity::Warning,
                "the ensemble cannot spare a server",
                grow,
            ),
            _ if self.store.servers.endpoints.len() == 1 => problem(
                Severity::Warning,
                &format!("the ensemble has {voters} voters, and the URL names one address"),
                "list all servers in the URL, unless that address leads to several",
            ),
            _ => Finding::ok("ensemble", format_args!("{voters} voters")),
        }
    }

    async fn access(&self) -> Outcome<Finding> {
        let (home, servers) = (&self.store.layout.home, &self.store.servers);
        let warning =
            |detail: &str, fix| Finding::problem("access", Severity::Warning, detail, fix);
        let is_open = match self.find_meta().await? {
            Some(_) => self.is_open().await?,
            None => !self.store.is_private.load(Ordering::Relaxed),
        };
        Ok(if is_open {
            let fix = "use a password and a new chroot, if not all clients are trusted";
            warning(&format!("any client may change {home}"), fix)
        } else if servers.has_password() && !servers.has_tls() {
            warning("the password is sent in the clear", "turn on TLS")
        } else {
            Finding::ok("access", format_args!("{home} is closed to other clients"))
        })
    }
}

fn lease_bounds(shortest: Duration, longest: Duration, margin: Duration) -> Finding {
    let [shortest, longest] = [shortest, longest].map(|session| session.saturating_sub(margin));
    let detail = format!("leases last from {shortest:?} to {longest:?}");
    if longest + margin < DEFAULT_LEASE {
        let fix = "raise maxSessionTimeout, or expect the default lease of 30s to be shortened";
        Finding::problem("lease-bounds", Severity::Warning, detail, fix)
    } else {
        Finding::ok("lease-bounds", detail)
    }
}

/// A line of the answer to `srvr`.
fn field<'a>(status: &'a str, label: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(label))
}

fn server(endpoint: &Endpoint, status: io::Result<String>) -> Finding {
    let problem = |severity, detail: &str, fix| {
        Finding::problem("server", severity, format_args!("{endpoint} {detail}"), fix)
    };
    let status = match status {
        Ok(status) => status,
        Err(error) => {
            let fix = "start it, or take it out of the URL";
            return problem(
                Severity::Warning,
                &format!("cannot be reached: {error}"),
                fix,
            );
        }
    };
    let rejoin = "restore its link to the other servers; locks use those meanwhile";
    match field(&status, "Mode: ") {
        Some("read-only") => problem(
            Severity::Warning,
            "is read-only, as it has no quorum",
            rejoin,
        ),
        Some(mode) => {
            let version = field(&status, "Zookeeper version: ")
                .and_then(|text| text.split([',', '-']).next());
            let version = version.unwrap_or("unknown");
            Finding::ok(
                "server",
                format_args!("{endpoint}: {mode}, version {version}"),
            )
        }
        None if status.contains("not currently serving") => {
            problem(Severity::Warning, "has no quorum", rejoin)
        }
        None => {
            let fix = "add srvr to 4lw.commands.whitelist";
            problem(Severity::Unknown, "does not tell its state", fix)
        }
    }
}
