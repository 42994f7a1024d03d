//! The results of checking a store's settings.

use std::fmt;

use crate::error::printable;

/// How much a [`Finding`] matters.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let findings = store.examine().await?;
/// let is_fit = findings.iter().all(|finding| finding.severity().allows_correctness());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// As it should be.
    Ok,
    /// The check could not be made, most often for lack of rights.
    Unknown,
    /// Locks work, with a risk that the finding names.
    Warning,
    /// Tokens are missing or can repeat: fit for efficiency only.
    UnfitForCorrectness,
    /// Locks do not work here.
    Unfit,
}

impl Severity {
    /// Whether a store with such a finding can still serve locks for correctness.
    pub fn allows_correctness(self) -> bool {
        self.allows_efficiency() && self != Self::UnfitForCorrectness
    }

    /// Whether a store with such a finding can still serve locks for efficiency.
    pub fn allows_efficiency(self) -> bool {
        self != Self::Unfit
    }
}

/// The result of one check by [`Store::examine`](crate::Store::examine).
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// for finding in store.examine().await? {
///     if let Some(mend) = finding.mend() {
///         println!("{}: {}; {mend}", finding.check(), finding.detail());
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Finding {
    check: &'static str,
    severity: Severity,
    detail: String,
    mend: Option<String>,
}

impl Finding {
    /// A short, stable name of what was checked, such as `fsync`.
    pub fn check(&self) -> &str {
        self.check
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// What was seen.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// What to do about it. Only [`Severity::Ok`] has none.
    pub fn mend(&self) -> Option<&str> {
        self.mend.as_deref()
    }

    /// A check that passed.
    pub fn ok(check: &'static str, detail: impl fmt::Display) -> Self {
        Self {
            check,
            severity: Severity::Ok,
            detail: printable(detail),
            mend: None,
        }
    }

    /// A check that found something, with what to do about it.
    pub fn problem(
        check: &'static str,
        severity: Severity,
        detail: impl fmt::Display,
        mend: impl fmt::Display,
    ) -> Self {
        Self {
            severity,
            mend: Some(printable(mend)),
            ..Self::ok(check, detail)
        }
    }
}
