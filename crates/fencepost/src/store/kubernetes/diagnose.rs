//! The account's rights, and how the server is reached.

use http::Method;
use serde_json::{Value, json};

use super::connection::Api;
use crate::{Finding, Result, Severity};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// Each verb, and what its lack means.
const VERBS: [(&str, Severity, &str); 6] = [
    ("get", Severity::Unfit, "no lock can be read"),
    ("create", Severity::Unfit, "no lock can be taken"),
    ("update", Severity::Unfit, "no lock can be renewed"),
    (
        "list",
        Severity::Warning,
        "`list` fails, and idle Leases stay",
    ),
    ("delete", Severity::Warning, "idle Leases stay"),
    (
        "watch",
        Severity::Warning,
        "waiters are slow to notice a release",
    ),
];

pub(super) async fn findings(api: &Api) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (verb, severity, effect) in VERBS {
        let review = json!({ "spec": { "resourceAttributes": {
            "namespace": api.context.namespace,
            "group": "coordination.k8s.io",
            "resource": "leases",
            "verb": verb,
        } } });
        let reply = api.send(Method::POST, REVIEWS, Some(review)).await?;
        if api.parse::<Value>(&reply).await?["status"]["allowed"] != true {
            let detail = format!("the account may not {verb} leases, so {effect}");
            let fix = format!("add {verb} to its Role");
            findings.push(Finding::problem("rights", severity, detail, fix));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            "rights",
            "the account has all that it needs on leases",
        ));
    }
    if api.context.cluster.insecure_skip_tls_verify {
        findings.push(Finding::problem(
            "tls",
            Severity::Warning,
            "the server's certificate is not checked",
            "give the context a certificate-authority in place of insecure-skip-tls-verify",
        ));
    }
    Ok(findings)
}
