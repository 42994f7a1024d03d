//! What a store is fit for.
//!
//! ```
//! # async fn example() -> fencepost::Result<()> {
//! let report = fencepost::doctor::examine("postgres://db.internal/app").await?;
//! for finding in report.findings() {
//!     println!("{}: {}", finding.check(), finding.detail());
//! }
//! assert!(report.is_fit_for_correctness());
//! # Ok(()) }
//! ```

use std::time::Instant;

use crate::store::{self, with_retries};
use crate::{Error, ErrorKind, Finding, Issuer, Result, Severity, Store};

/// Always the same, since kazoo's scheme keeps a node for every name that was ever used.
const SCRATCH_LOCK: &str = "fencepost_doctor";

/// The result of [`examine`].
#[derive(Clone, Debug, Default)]
pub struct Report {
    store: Option<String>,
    exists: bool,
    issues_tokens: bool,
    capabilities: Vec<Capability>,
    issuer: Option<Issuer>,
    findings: Vec<Finding>,
    error: Option<Error>,
}

/// Something that some kinds of store can do, from [`Report::capabilities`].
#[derive(Clone, Copy, Debug)]
pub struct Capability {
    name: &'static str,
    support: Result<(), &'static str>,
}

impl Capability {
    /// `"tokens"`; `"queue"`, for waiters that are served in turn; `"modes"`, for shared locks,
    /// permits and lock-delay; or `"detached"`, for grants that outlive their process.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Why this store lacks it, if it does.
    pub fn why_not(&self) -> Option<&'static str> {
        self.support.err()
    }
}

/// Checks the server's settings, and takes and releases a scratch lock. Where there is no store
/// yet, it creates none and checks only the settings.
///
/// Only a bad URL is an error. A store that cannot be reached gives a report with an
/// [`error`](Report::error).
///
/// # Cancel safety
///
/// It changes no lock but its own.
pub async fn examine(url: &str) -> Result<Report> {
    let mut report = Report::default();
    match report.fill(url).await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
        Err(error) => {
            report
                .findings
                .push(failed("connect", Severity::Unfit, &error));
            report.error = Some(error);
        }
        Ok(()) => {}
    }
    Ok(report)
}

impl Report {
    /// The store's kind and endpoint, without secrets.
    pub fn store(&self) -> Option<&str> {
        self.store.as_deref()
    }

    /// Whether a store was found. If not, the verdict is for the one that first use would create.
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// Whether this kind of store issues tokens.
    pub fn issues_tokens(&self) -> bool {
        self.issues_tokens
    }

    /// What this kind of store can and cannot do.
    pub fn capabilities(&self) -> &[Capability] {
        &self.capabilities
    }

    /// The id that the store's tokens carry.
    pub fn issuer(&self) -> Option<Issuer> {
        self.issuer
    }

    /// The result of each check.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What cut the checks short. It is among the findings too.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Whether no finding speaks against locks that protect data.
    pub fn is_fit_for_correctness(&self) -> bool {
        self.findings
            .iter()
            .all(|finding| finding.severity().allows_correctness())
    }

    /// Whether no finding speaks against locks that save work.
    pub fn is_fit_for_efficiency(&self) -> bool {
        self.findings
            .iter()
            .all(|finding| finding.severity().allows_efficiency())
    }

    async fn fill(&mut self, url: &str) -> Result<()> {
        let (backend, url) = store::from_url(url, store::Intent::Find)?;
        self.store = Some(backend.to_string());
        let can = backend.capabilities();
        self.issues_tokens = can.tokens.is_ok();
        let named = [
            ("tokens", can.tokens),
            ("queue", can.queue),
            ("modes", can.modes),
            ("detached", can.detached),
        ];
        self.capabilities = named
            .map(|(name, support)| Capability { name, support })
            .into();
        self.exists = store::exists(&*backend).await?;
        if !self.exists {
            self.findings.push(Finding::problem(
                "store",
                Severity::Warning,
                "no store is there yet",
                "check the URL; if it is right, the first lock creates the store",
            ));
            self.findings
                .extend(with_retries(&backend, || backend.diagnose()).await?);
            return Ok(());
        }
        let store = Store::new(backend, url);
        let checked = self.check(&store).await;
        store.flush().await;
        checked
    }

    async fn check(&mut self, store: &Store) -> Result<()> {
        self.findings = store.examine().await?;
        // A standby, say, would keep the scratch lock waiting for its promotion.
        if !self.is_fit_for_efficiency() {
            return Ok(());
        }
        self.findings.push(match try_scratch_lock(store).await {
            Ok(detail) => Finding::ok("lock", detail),
            Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
            // The account may have rights on some lock names only.
            Err(error) if error.kind() == ErrorKind::Denied => {
                failed("lock", Severity::Unknown, &error)
            }
            Err(error) => failed("lock", Severity::Unfit, &error),
        });
        if self.issues_tokens {
            let issuer = store.issuer().await?;
            self.findings
                .push(Finding::ok("tokens", format_args!("issuer {issuer}")));
            self.issuer = Some(issuer);
        }
        Ok(())
    }
}

async fn try_scratch_lock(store: &Store) -> Result<String> {
    let (lock, start) = (store.lock(SCRATCH_LOCK).for_efficiency(), Instant::now());
    let guard = match lock.try_acquire().await {
        Err(busy) if busy.kind() == ErrorKind::Busy => {
            return Ok("another doctor has the scratch lock".to_owned());
        }
        acquired => acquired?,
    };
    let lease = guard.ttl();
    guard.release().await?;
    let took = start.elapsed();
    Ok(format!(
        "took and released a scratch lock in {took:.1?}, with a lease of {lease:?}"
    ))
}

fn failed(check: &'static str, severity: Severity, error: &Error) -> Finding {
    let text = error.to_string();
    let (detail, hints) = text
        .split_once("\n  ")
        .unwrap_or((&text, "see the server's log, or name another store"));
    Finding::problem(check, severity, detail, hints.replace("\n  ", "; "))
}
