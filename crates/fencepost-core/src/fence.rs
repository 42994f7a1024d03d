//! The fence rule, free of I/O.

use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Mode, Result, Sequencer, Token};

/// The newest grant that entered a fence.
///
/// ```
/// fn has_entered(mark: &fencepost::fence::Mark, guard: &fencepost::Guard) -> bool {
///     mark.issuer() == guard.sequencer().issuer() && mark.token() == Some(guard.token())
/// }
/// # Ok::<(), fencepost::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    #[doc(hidden)]
    pub name: Name,
    #[doc(hidden)]
    pub issuer: Issuer,
    /// `None` after a reset, so that the mark matches no grant.
    #[doc(hidden)]
    pub grant: Option<(Token, Id)>,
}

impl Mark {
    /// The lock that the resource belongs to.
    pub fn lock(&self) -> &str {
        self.name.as_str()
    }

    /// The store that the resource belongs to.
    pub fn issuer(&self) -> Issuer {
        self.issuer
    }

    /// The grant's token, or `None` if no grant has entered since the fence was reset.
    pub fn token(&self) -> Option<Token> {
        self.grant.map(|(token, _)| token)
    }

    #[doc(hidden)]
    pub fn of(sequencer: &Sequencer) -> Self {
        Self {
            name: sequencer.name.clone(),
            issuer: sequencer.issuer,
            grant: Some((sequencer.token, sequencer.grant)),
        }
    }
}

/// May `sequencer` move `mark` to itself? The caller wraps a refusal with what was refused.
#[doc(hidden)]
pub fn may_enter(mark: Option<&Mark>, sequencer: &Sequencer) -> Result<()> {
    check(mark, sequencer, Action::Enter)
}

/// [`may_enter`], for a write that enters as it arrives. Only the advice in a refusal differs.
#[doc(hidden)]
pub fn may_enter_by_writing(mark: Option<&Mark>, sequencer: &Sequencer) -> Result<()> {
    check(mark, sequencer, Action::Write)
}

#[derive(Clone, Copy)]
enum Action {
    Enter,
    Write,
}

fn check(mark: Option<&Mark>, sequencer: &Sequencer, action: Action) -> Result<()> {
    if sequencer.mode != Mode::Exclusive {
        let cause = format!("the grant is not exclusive ({})", sequencer.mode);
        return Err(refused(cause).hint("only exclusive grants enter a fence"));
    }
    let Some(mark) = mark else { return Ok(()) };
    if mark.name != sequencer.name {
        let (owner, given) = (&mark.name, &sequencer.name);
        return Err(refused(format!("it belongs to lock {owner}, not {given}"))
            .hint("check the name; to hand it to another lock, use `fencepost fence reset`"));
    }
    if mark.issuer != sequencer.issuer {
        let (owner, given) = (describe(mark.issuer), describe(sequencer.issuer));
        return Err(
            refused(format!("it belongs to issuer {owner}, not {given}"))
                .hint(
                    "this token is from another store: is --store or FENCEPOST_STORE missing here?",
                )
                .hint("to move it on purpose, use `fencepost fence reset TARGET --store URL`"),
        );
    }
    match mark.grant {
        Some((token, grant))
            if sequencer.token < token
                || (sequencer.token == token && sequencer.grant != grant) =>
        {
            Err(stale(sequencer, token, action))
        }
        _ => Ok(()),
    }
}

/// Is `mark` still this grant?
#[doc(hidden)]
pub fn may_write(mark: Option<&Mark>, sequencer: &Sequencer) -> Result<()> {
    may_enter_by_writing(mark, sequencer)?;
    if mark == Some(&Mark::of(sequencer)) {
        return Ok(());
    }
    let cause = format!("token {} has not entered this fence", sequencer.token);
    Err(refused(cause)
        .hint("enter before reading: `fencepost run --fence TARGET` or `fencepost fence enter`"))
}

fn refused(cause: String) -> Error {
    Error::new(ErrorKind::Refused, cause)
}

/// The issuer's id, and its store if this process knows it.
fn describe(issuer: Issuer) -> String {
    match issuer.store_name() {
        Some(store) => format!("{issuer} ({store})"),
        None => issuer.to_string(),
    }
}

/// People run the command that a message names, so `advance` appears only with a sign that the
/// store went backwards: a token that was issued twice, or a grant that is stale from the start.
fn stale(sequencer: &Sequencer, marked: Token, action: Action) -> Error {
    let Sequencer { name, token, .. } = sequencer;
    let error = Error::new(ErrorKind::Stale, format_args!("token {token} is stale"));
    let entered = format!("token {marked} entered this fence for lock {name}; nothing was written");
    let advance =
        format!("the store was restored or failed over: run `fencepost advance --above {marked}`");
    match action {
        _ if marked == *token => error
            .hint(format_args!("another grant with {entered}"))
            .hint(format_args!("a token was issued twice, so {advance}")),
        Action::Write => error
            .hint("a newer holder took over, and nothing needs fixing")
            .hint(entered),
        Action::Enter => error
            .hint(
                "if this holder lost its lock, a newer holder took over, and nothing needs fixing",
            )
            .hint(entered)
            .hint(format_args!("if new grants are refused too, {advance}")),
    }
}
