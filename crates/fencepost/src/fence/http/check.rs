//! Asking the store before the mark moves.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::error::Problem;
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Mode, Result, Sequencer};

const CHECK_LIMIT: Duration = Duration::from_secs(3);

pub(super) type Check = dyn Fn(Sequencer) -> BoxFuture<'static, Result<bool>> + Send + Sync;

pub(super) async fn confirm_grant(check: &Check, sequencer: &Sequencer) -> Result<(), Problem> {
    match ask(check, sequencer.clone()).await {
        Ok(true) => Ok(()),
        Ok(false) => {
            let cause = format!("token {} is stale", sequencer.token);
            let hint = "the store does not know this grant as a holder; nothing was written";
            Err(Problem::refusal(
                Error::new(ErrorKind::Stale, cause).hint(hint),
            ))
        }
        Err(error) if error.kind() == ErrorKind::Refused => Err(Problem::refusal(error)),
        Err(error) => Err(unchecked("cannot check the sequencer", error)),
    }
}

/// Checks that `issuer` is the store's. A store refuses any sequencer of another issuer, held or
/// not, so a made-up one is enough.
pub(super) async fn confirm_issuer(
    check: &Check,
    name: &Name,
    issuer: Issuer,
) -> Result<(), Problem> {
    let probe = Sequencer {
        name: name.clone(),
        mode: Mode::Exclusive,
        token: "1".parse().expect("1 is a token"),
        issuer,
        grant: Id::random(),
    };
    match ask(check, probe).await {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::Refused => {
            let cause = format!("issuer {issuer} is not the store that this fence checks with");
            let hint =
                "reset it with that store, or restart it with this one; the mark has not moved";
            Err(Problem::refusal(
                Error::new(ErrorKind::Refused, cause).hint(hint),
            ))
        }
        Err(error) => Err(unchecked("cannot check the issuer", error)),
    }
}

async fn ask(check: &Check, sequencer: Sequencer) -> Result<bool> {
    let answer = timeout(CHECK_LIMIT, check(sequencer)).await;
    answer.unwrap_or_else(|_| {
        let cause = format!("the store did not answer within {CHECK_LIMIT:?}");
        Err(Error::new(ErrorKind::Unreachable, cause))
    })
}

fn unchecked(context: &str, cause: Error) -> Problem {
    Problem::unavailable_for(context, cause.hint("the mark has not moved"))
}
