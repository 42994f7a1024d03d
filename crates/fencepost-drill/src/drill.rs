//! The entry points, and the ways in which a drill talks to its caller.

use std::fmt::{self, Display};
use std::io;
use std::time::Duration;

use fencepost::{ErrorKind, Store};
use fencepost_core::printable;
use tokio::sync::Notify;

use crate::error::{Error, Reason, Result};
use crate::events::Findings;
use crate::report;
use crate::soak::{self, Fencing, Progress};
use crate::storage::Target;
use crate::story::{self, Act};

/// Receives what a drill says while it runs. The text is safe to print on a terminal.
pub trait Observer {
    /// One line of the account, which may be empty. An error ends the drill.
    fn line(&self, text: &str) -> io::Result<()>;

    /// Trouble that does not end the drill. It may have indented lines after the first.
    fn warning(&self, text: &str);

    /// A soak's counts so far, four times a second. `None` when its workers have stopped.
    fn progress(&self, _progress: Option<Progress>) {}
}

/// A store and a fence to test.
///
/// Run its futures to their end: if one is dropped, the scratch storage stays behind. To end one
/// early, call [`interrupt`](Self::interrupt).
pub struct Drill<'a> {
    pub(crate) store: &'a Store,
    pub(crate) target: Target,
    pub(crate) observer: &'a dyn Observer,
    interruption: Notify,
}

/// How a drill ended, and what it recorded.
pub struct Outcome {
    store: String,
    recording: Option<Recording>,
    result: Result<()>,
}

enum Recording {
    Story(Vec<Act>),
    Soak(Box<Findings>, Fencing, Duration),
}

impl<'a> Drill<'a> {
    /// Does nothing yet.
    pub fn new(store: &'a Store, target: Target, observer: &'a dyn Observer) -> Self {
        Self {
            store,
            target,
            observer,
            interruption: Notify::new(),
        }
    }

    /// Pauses a holder past its lease and lets it write, first with no fence and then with one.
    pub async fn story(&self) -> Outcome {
        let mut acts = Vec::new();
        let result = async {
            self.begin(Fencing::On).await?;
            story::run(self, &mut acts).await
        };
        let result = result.await;
        self.outcome((!acts.is_empty()).then_some(Recording::Story(acts)), result)
    }

    /// Runs workers under faults for `duration`, at most 6 hours, and checks their history.
    pub async fn soak(&self, duration: Duration, fencing: Fencing) -> Outcome {
        let soaked = async {
            self.begin(fencing).await?;
            soak::run(self, duration, fencing).await
        };
        match soaked.await {
            Ok((found, result)) if !found.events.is_empty() => self.outcome(
                Some(Recording::Soak(found.into(), fencing, duration)),
                result,
            ),
            Ok((_, result)) => self.outcome(None, result),
            Err(error) => self.outcome(None, Err(error)),
        }
    }

    /// Ends the current step early. The drill still cleans up, and a soak still checks its history.
    pub fn interrupt(&self) {
        self.interruption.notify_one();
    }

    /// Refuses a store without tokens before anything is created.
    async fn begin(&self, fencing: Fencing) -> Result<()> {
        let check = async {
            match self.store.issuer().await.map_err(Error::from) {
                Err(unfit) if unfit.is(ErrorKind::Unfit) => {
                    Err(unfit.hint("to see what its lock alone loses, give --soak 1m --lock-only"))
                }
                issuer => issuer.map(drop),
            }
        };
        if fencing == Fencing::On {
            self.unless_interrupted(check).await?;
        }
        self.say(format_args!("Store: {}", self.store))
    }

    fn outcome(&self, recording: Option<Recording>, result: Result<()>) -> Outcome {
        Outcome {
            store: self.store.to_string(),
            recording,
            result,
        }
    }

    pub(crate) async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.interruption.notified() => Err(Error::of(Reason::Interrupted)),
            outcome = work => outcome,
        }
    }

    pub(crate) fn say(&self, text: impl Display) -> Result<()> {
        let sent = self.observer.line(&printable(text));
        sent.map_err(|error| Error::io("cannot write the drill's output", error))
    }

    /// Says `text` after an empty line.
    pub(crate) fn say_apart(&self, text: impl Display) -> Result<()> {
        self.say("").and_then(|()| self.say(text))
    }
}

impl Outcome {
    /// One HTML page of what was recorded, or `None` if the drill ended before its first event.
    pub fn report(&self) -> Option<String> {
        Some(match self.recording.as_ref()? {
            Recording::Story(acts) => {
                report::story_page(&self.store, acts, self.result.as_ref().err())
            }
            Recording::Soak(found, fencing, duration) => {
                report::soak_page(&self.store, found, *fencing == Fencing::On, *duration)
            }
        })
    }

    /// `Ok` only if the fence was put to the test, and held.
    pub fn into_result(self) -> Result<()> {
        self.result
    }
}

impl fmt::Debug for Drill<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Drill");
        fields.field("store", self.store).finish_non_exhaustive()
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Outcome");
        fields.field("result", &self.result).finish_non_exhaustive()
    }
}
