//! The state of the cluster that locks depend on.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::connection::Connection;
use super::error::MAKE_SPACE;
use super::proto::{
    ALARM_NO_SPACE, Alarms, GetAlarms, GetMembers, GetStatus, MemberStatus, Members,
};
use super::{Etcd, lease};
use crate::id::Id;
use crate::store::address::Endpoint;
use crate::store::no_answer;
use crate::{Error, ErrorKind, Finding, Result, Severity};

/// Short enough that a silent endpoint leaves time to report it.
const ENDPOINT_LIMIT: Duration = Duration::from_millis(2500);
const MIB: f64 = 1024.0 * 1024.0;

impl Etcd {
    pub(super) async fn diagnose(&self) -> Result<Vec<Finding>> {
        let member = self.cluster.connection().await?;
        let (statuses, alarms_raised, member_list, shortest) = tokio::join!(
            join_all(
                self.cluster
                    .endpoints
                    .iter()
                    .map(|endpoint| self.status_of(endpoint))
            ),
            member.call(GetAlarms {}),
            member.call(GetMembers {}),
            self.shortest_lease(),
        );
        let answered: Vec<_> = statuses.iter().flatten().collect();
        Ok(vec![
            checked("alarms", alarms_raised.map_err(Error::from).map(alarms))?,
            endpoints(&statuses, &answered),
            checked(
                "members",
                member_list
                    .map_err(Error::from)
                    .map(|list| members(&list, &answered)),
            )?,
            checked("lease", shortest.map(lease_bounds))?,
            size(&answered),
        ])
    }

    async fn status_of(&self, endpoint: &Endpoint) -> Result<MemberStatus> {
        let ask = async {
            let connection = Connection::open(endpoint, &self.cluster.access).await?;
            Ok(connection.call(GetStatus {}).await?)
        };
        let silent = |_| {
            Err(no_answer(
                format_args!("etcd at {endpoint}"),
                ENDPOINT_LIMIT,
            ))
        };
        timeout(ENDPOINT_LIMIT, ask).await.unwrap_or_else(silent)
    }

    async fn shortest_lease(&self) -> Result<Duration> {
        let id = lease::number(Id::random());
        let granted = self.grant(id, Duration::from_secs(1)).await?;
        self.end_lease(id).await.map(|()| granted)
    }
}

fn checked(check: &'static str, finding: Result<Finding>) -> Result<Finding> {
    finding.or_else(|error| {
        let fix = match error.kind() {
            ErrorKind::Denied => "run this check as a user with the role root",
            ErrorKind::Unreachable => return Err(error),
            _ => "fix the other findings, and check again",
        };
        Ok(Finding::problem(
            check,
            Severity::Unknown,
            cause(&error),
            fix,
        ))
    })
}

fn cause(error: &Error) -> String {
    error.to_string().lines().take(1).collect()
}

fn alarms(alarms: Alarms) -> Finding {
    let Some(alarm) = alarms.raised.iter().max_by_key(|alarm| alarm.kind) else {
        return Finding::ok("alarms", "none is raised");
    };
    let (name, fix) = match alarm.kind {
        ALARM_NO_SPACE => ("NOSPACE", MAKE_SPACE),
        _ => (
            "CORRUPT",
            "replace that member, then run `etcdctl alarm disarm`",
        ),
    };
    let detail = format!(
        "member {:x} has raised {name}, so etcd grants no leases",
        alarm.member
    );
    Finding::problem("alarms", Severity::Unfit, detail, fix)
}

fn endpoints(statuses: &[Result<MemberStatus>], answered: &[&MemberStatus]) -> Finding {
    let problem =
        |severity, detail: &str, fix| Finding::problem("endpoints", severity, detail, fix);
    if answered
        .windows(2)
        .any(|pair| pair[0].header.cluster != pair[1].header.cluster)
    {
        let detail = "they belong to different clusters, each of which would grant the same lock";
        return problem(
            Severity::Unfit,
            detail,
            "list the members of one cluster only",
        );
    }
    let errors: Vec<_> = statuses
        .iter()
        .filter_map(|status| status.as_ref().err())
        .collect();
    let causes = errors
        .iter()
        .map(|error| cause(error))
        .collect::<Vec<_>>()
        .join("; ");
    match answered.first() {
        Some(status) if errors.is_empty() => Finding::ok(
            "endpoints",
            format_args!("all answer, with etcd {}", status.version),
        ),
        _ if errors.iter().all(|error| error.kind() == ErrorKind::Denied) => problem(
            Severity::Unknown,
            &causes,
            "run this check with access to each member's status",
        ),
        _ => problem(
            Severity::Warning,
            &causes,
            "bring the member back, or take it out of the URL",
        ),
    }
}

fn members(list: &Members, statuses: &[&MemberStatus]) -> Finding {
    let voters: Vec<_> = list
        .members
        .iter()
        .filter(|member| !member.is_learner)
        .collect();
    let leader = voters
        .iter()
        .find(|member| statuses.iter().any(|status| status.leader == member.id));
    let led = leader
        .map(|leader| format!(", led by {}", leader.name))
        .unwrap_or_default();
    let (count, spare) = (voters.len(), voters.len().saturating_sub(1) / 2);
    let detail = format!("{count} voting{led}; locks survive the loss of {spare}");
    match count {
        2 => Finding::problem("members", Severity::Warning, detail, "add a third member"),
        _ => Finding::ok("members", detail),
    }
}

fn lease_bounds(shortest: Duration) -> Finding {
    Finding::ok(
        "lease",
        format_args!("leases are rounded up to whole seconds, and to at least {shortest:?}"),
    )
}

fn size(statuses: &[&MemberStatus]) -> Finding {
    let Some(status) = statuses.iter().max_by_key(|status| status.size) else {
        return Finding::problem(
            "size",
            Severity::Unknown,
            "no member told its size",
            "see `etcdctl endpoint status`",
        );
    };
    let used = format!("the database takes {:.1} MiB", status.size as f64 / MIB);
    if status.quota <= 0 {
        let detail = format!("{used}; etcd {} does not tell its quota", status.version);
        let fix = "compare that with --quota-backend-bytes (2 GiB by default), and set --auto-compaction-retention";
        return Finding::problem("size", Severity::Unknown, detail, fix);
    }
    let detail = format!("{used} of {:.1} MiB", status.quota as f64 / MIB);
    if status.size > status.quota / 5 * 4 {
        return Finding::problem("size", Severity::Warning, detail, MAKE_SPACE);
    }
    Finding::ok("size", detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_is_judged_only_against_a_known_quota() {
        for (quota, expected) in [
            (0, Severity::Unknown),
            (1000, Severity::Warning),
            (2000, Severity::Ok),
        ] {
            let status = MemberStatus {
                size: 900,
                quota,
                ..MemberStatus::default()
            };
            assert_eq!(size(&[&status]).severity(), expected);
        }
    }
}
