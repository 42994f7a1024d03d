//! The ways to hold a lock.

use std::fmt;

pub(crate) const MAX_PERMITS: u32 = 1000;

/// How a lock is held.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let guard = store.lock("uploads").permits(4).acquire().await?;
/// assert_eq!(guard.sequencer().mode(), fencepost::Mode::Permits(4));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Alone. Only exclusive grants enter a fence.
    Exclusive,
    /// Beside any number of other shared holders.
    Shared,
    /// As one of at most this many holders.
    Permits(u32),
}

impl Mode {
    /// Can an entry of mode `ahead` keep one of this mode waiting?
    #[doc(hidden)]
    pub fn waits_for(self, ahead: Self) -> bool {
        (self, ahead) != (Self::Shared, Self::Shared)
    }

    /// An entry waits for certain when this many that it waits for are ahead.
    #[doc(hidden)]
    pub fn capacity(self) -> usize {
        match self {
            Self::Exclusive | Self::Shared => 1,
            Self::Permits(count) => count as usize,
        }
    }

    /// The stored form: `x`, `s`, or `p` and the number of permits.
    #[doc(hidden)]
    pub fn code(self) -> String {
        match self {
            Self::Exclusive => "x".to_owned(),
            Self::Shared => "s".to_owned(),
            Self::Permits(count) => format!("p{count}"),
        }
    }

    /// Reads exactly what [`code`](Mode::code) writes.
    #[doc(hidden)]
    pub fn from_code(code: &str) -> Option<Self> {
        match code {
            "x" => Some(Self::Exclusive),
            "s" => Some(Self::Shared),
            _ => {
                let count = code.strip_prefix('p')?.parse().ok()?;
                let mode = Self::Permits(count);
                ((1..=MAX_PERMITS).contains(&count) && mode.code() == code).then_some(mode)
            }
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.pad("exclusive"),
            Self::Shared => f.pad("shared"),
            Self::Permits(1) => f.pad("1 permit"),
            Self::Permits(count) => f.pad(&format!("{count} permits")),
        }
    }
}
