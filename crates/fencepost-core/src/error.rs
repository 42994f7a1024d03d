//! The one error type.

use std::fmt;
use std::sync::Arc;

/// The result of a Fencepost call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that a caller acts on.
///
/// ```
/// # async fn example(lock: fencepost::Lock) -> fencepost::Result<()> {
/// match lock.try_acquire().await {
///     Ok(guard) => guard.release().await?,
///     Err(error) if error.kind() == fencepost::ErrorKind::Busy => println!("someone else has it"),
///     Err(error) => return Err(error),
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, URL, duration or sequencer is malformed or past a limit.
    InvalidInput,
    /// Someone else holds the lock. The caller holds nothing.
    Busy,
    /// The grant was revoked, or its lease could not be renewed in time.
    Lost,
    /// A newer grant has entered the fence. Nothing was written.
    Stale,
    /// The fence turned the sequencer down for another reason: it has not entered, is not
    /// exclusive, or is for another lock or issuer. Nothing was written.
    Refused,
    /// The store or fence did not answer, or is blocked by another process for now.
    Unreachable,
    /// The store or fence answered, and rejected the credentials or their rights.
    Denied,
    /// The request may or may not have taken effect.
    OutcomeUnknown,
    /// The store or fence cannot serve this purpose, or holds data that is damaged or of a
    /// newer format.
    Unfit,
    /// A disk is full or read-only, or a file cannot be read or written.
    Io,
    /// No store has been created there yet. Only `Store::open_existing`
    /// fails with this.
    NotFound,
}

/// An error from a lock, a store or a fence.
///
/// Match on [`kind`](Error::kind). The text is for people: its first line gives the cause, and
/// indented lines after it give the way out. It holds no passwords or control characters.
///
/// ```
/// let error = "0".parse::<fencepost::Token>().unwrap_err();
/// assert_eq!(error.kind(), fencepost::ErrorKind::InvalidInput);
/// assert_eq!(error.to_string().lines().next(), Some(r#""0" is not a token"#));
/// # Ok::<(), fencepost::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    hints: Vec<String>,
    outage: Outage,
}

/// What is known of why a store is unreachable.
#[derive(Clone, Copy, PartialEq)]
enum Outage {
    Unknown,
    ServerFull,
    Permanent,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// An error of this kind, for a store of your own. Control characters in the message are escaped.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Details {
            kind,
            message: printable(message),
            hints: Vec::new(),
            outage: Outage::Unknown,
        }))
    }

    #[doc(hidden)]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Adds a line that says what happened as a result, or what to do next.
    pub fn hint(mut self, hint: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.0).hints.push(printable(hint));
        self
    }

    /// Notes that the server is up, and has no room for another connection. A waiter waits for it.
    #[doc(hidden)]
    pub fn server_full(mut self) -> Self {
        Arc::make_mut(&mut self.0).outage = Outage::ServerFull;
        self
    }

    #[doc(hidden)]
    pub fn is_server_full(&self) -> bool {
        self.0.outage == Outage::ServerFull
    }

    /// Notes that waiting will not help.
    #[doc(hidden)]
    pub fn permanent(mut self) -> Self {
        Arc::make_mut(&mut self.0).outage = Outage::Permanent;
        self
    }

    /// Whether the same call may succeed once an outage is over.
    #[doc(hidden)]
    pub fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::Unreachable && self.0.outage != Outage::Permanent
    }

    /// The cause and the hints, for a log.
    #[doc(hidden)]
    pub fn one_line(&self) -> String {
        self.to_string().replace("\n  ", "; ")
    }

    /// Puts this error behind `context`, as the cause of an error of another kind.
    #[doc(hidden)]
    pub fn wrap(mut self, kind: ErrorKind, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.kind = kind;
        details.message = format!("{}: {}", printable(context), details.message);
        self
    }
}

/// Servers and users supply parts of a message, and it ends up on terminals.
#[doc(hidden)]
pub fn printable(text: impl fmt::Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        // The ranges reverse the direction of the text after them.
        if character.is_control()
            || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        self.0
            .hints
            .iter()
            .try_for_each(|hint| write!(f, "\n  {hint}"))
    }
}

// `main` prints a returned error with `Debug`, so this has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_never_reach_the_terminal() {
        let error = Error::invalid("a\u{1b}[2Jb\n").hint("c\rd");
        assert_eq!(error.to_string(), "a\\u{1b}[2Jb\\n\n  c\\rd");
    }

    #[test]
    fn direction_overrides_are_shown_not_obeyed() {
        assert_eq!(printable("é\u{202e}\u{2066}"), "é\\u{202e}\\u{2066}");
    }
}
