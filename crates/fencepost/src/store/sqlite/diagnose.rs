//! What `doctor` checks.

use crate::{Finding, Severity};

pub(super) fn file_system_finding(network: Option<&str>) -> Finding {
    match network {
        None => Finding::ok(
            "file-system",
            "not a known network file system; it serves this host only",
        ),
        Some(kind) => Finding::problem(
            "file-system",
            Severity::Unfit,
            format_args!(
                "the file is on {kind}, where hosts that share it can damage it and both hold a lock"
            ),
            "move it to a local disk, or use MySQL, Kubernetes, S3, Postgres, etcd or ZooKeeper for many hosts",
        ),
    }
}
