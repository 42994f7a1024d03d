//! Sequencers that pass from a holder to its child processes, in environment variables.

use std::env;
use std::ffi::OsString;

use super::Fence;
use crate::{Error, Result, Sequencer};

const TOKEN: &str = "FENCEPOST_TOKEN";
const SEQUENCER: &str = "FENCEPOST_SEQUENCER";
const SEQUENCERS: &str = "FENCEPOST_SEQUENCERS";

/// The sequencers of the `fencepost run` commands that enclose this process.
///
/// ```
/// # async fn example() -> fencepost::Result<()> {
/// use fencepost::fence::{self, Inherited};
///
/// let (inherited, fence) = (Inherited::from_env()?, fence::open("cert.pem")?);
/// let entered = fence.resume(inherited.for_fence(&*fence).await?).await?;
/// entered.write(b"the new certificate").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Inherited {
    /// Outermost first, and never empty.
    all: Vec<Sequencer>,
}

impl Inherited {
    /// Reads `FENCEPOST_SEQUENCERS` and `FENCEPOST_SEQUENCER`. It fails with
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if they hold none, or a malformed one.
    pub fn from_env() -> Result<Self> {
        let all = read_all().into_iter().collect::<Result<Vec<_>>>()?;
        if all.is_empty() {
            return Err(no_sequencer());
        }
        Ok(Self { all })
    }

    /// The sequencer of the innermost run, from `FENCEPOST_SEQUENCER`. It fails if that run holds
    /// its lock for efficiency, whatever the runs around it hold.
    pub fn innermost() -> Result<Sequencer> {
        match variable(SEQUENCER).trim() {
            "" => Err(no_sequencer()),
            text => text.parse(),
        }
    }

    /// The innermost sequencer of the lock and issuer that own `fence`, else the innermost of all.
    ///
    /// # Cancel safety
    ///
    /// It only reads.
    pub async fn for_fence(&self, fence: &dyn Fence) -> Result<&Sequencer> {
        let owner = fence.find_owner(&self.all).await?;
        owner.or(self.all.last()).ok_or_else(no_sequencer)
    }

    /// The changes to a child's environment that pass on `own`, and what this process inherited.
    /// A value of `None` unsets its variable.
    ///
    /// `own` is empty under a lock for efficiency. Of several grants, the first is the child's
    /// `FENCEPOST_SEQUENCER`. `fences` are those that have been entered, and may add variables of
    /// their own, such as `PGOPTIONS`.
    pub fn child_variables<'a>(
        own: impl IntoIterator<Item = &'a Sequencer>,
        fences: &[Box<dyn Fence>],
    ) -> Vec<(&'static str, Option<OsString>)> {
        let grants = Vec::from_iter(own);
        // An inherited grant of the same lock is over, or the new one would not have been granted.
        let is_over = |old: &Sequencer| {
            let mut grants = grants.iter();
            grants.any(|own| (old.lock(), old.issuer()) == (own.lock(), own.issuer()))
        };
        let outer = read_all().into_iter().flatten().filter(|old| !is_over(old));
        let all = Vec::from_iter(outer.chain(grants.iter().copied().cloned()));
        let own = grants.first();
        let mut variables = vec![
            (TOKEN, own.map(|own| own.token().to_string().into())),
            (SEQUENCER, own.map(|own| own.to_string().into())),
            (SEQUENCERS, (!all.is_empty()).then(|| join(&all).into())),
        ];
        let of_fences = fences.iter().flat_map(|fence| fence.variables(&all));
        variables.extend(of_fences.map(|(name, value)| (name, Some(value))));
        variables
    }
}

/// The form of `FENCEPOST_SEQUENCERS`.
pub(super) fn join(sequencers: &[Sequencer]) -> String {
    Vec::from_iter(sequencers.iter().map(Sequencer::to_string)).join(",")
}

/// Outermost first. One that a script put in `FENCEPOST_SEQUENCER` itself counts as the innermost.
fn read_all() -> Vec<Result<Sequencer>> {
    let (all, innermost) = (variable(SEQUENCERS), variable(SEQUENCER));
    let innermost = innermost.trim();
    let outer = all
        .split(',')
        .map(str::trim)
        .filter(|text| *text != innermost);
    let texts = outer.chain([innermost]).filter(|text| !text.is_empty());
    texts.map(str::parse).collect()
}

fn variable(name: &str) -> String {
    let value = env::var_os(name).unwrap_or_default();
    value.to_string_lossy().into_owned()
}

fn no_sequencer() -> Error {
    Error::invalid(format_args!(
        "there is no sequencer: {SEQUENCER} is not set"
    ))
    .hint("run this under `fencepost run`, or `fencepost once --fence TARGET`")
    .hint("after `fencepost acquire`, export the variables that it printed")
    .hint("a lock for efficiency has no sequencer")
}
