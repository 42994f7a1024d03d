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
    pub(super) name: Name,
    pub(super) issuer: Issuer,
    /// `None` after a reset, so that the mark matches no grant.
    pub(super) grant: Option<(Token, Id)>,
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

    pub(super) fn of(sequencer: &Sequencer) -> Self {
        Self {
            name: sequencer.name.clone(),
            issuer: sequencer.issuer,
            grant: Some((sequencer.token, sequencer.grant)),
        }
    }
}

/// May `sequencer` move `mark` to itself? The caller wraps a refusal with what was refused.
pub(super) fn may_enter(mark: Option<&Mark>, sequencer: &Sequencer) -> Result<()> {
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
        let (owner, given) = (mark.issuer, sequencer.issuer);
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
            Err(stale(sequencer, token))
        }
        _ => Ok(()),
    }
}

/// Is `mark` still this grant?
pub(super) fn may_write(mark: Option<&Mark>, sequencer: &Sequencer) -> Result<()> {
    may_enter(mark, sequencer)?;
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

fn stale(sequencer: &Sequencer, marked: Token) -> Error {
    let Sequencer { name, token, .. } = sequencer;
    let newer = if marked == *token {
        format!("another grant with token {marked}")
    } else {
        format!("token {marked}")
    };
    Error::new(ErrorKind::Stale, format_args!("token {token} is stale"))
        .hint(format_args!(
            "{newer} entered this fence for lock {name}; nothing was written"
        ))
        .hint(format_args!(
            "if the store was restored or failed over, run `fencepost advance --above {marked}`"
        ))
}
