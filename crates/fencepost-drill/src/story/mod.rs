//! The story: A is paused past its lease, B takes over, and A wakes and writes.

pub(crate) mod renewer;

use std::time::{Duration, Instant};

use fencepost::ErrorKind;

use self::renewer::{Grant, Timing, WriteResult};
use crate::Drill;
use crate::child::Role;
use crate::duration::show;
use crate::error::{Error, Reason, Result};
use crate::events::{Event, EventKind, History, Participant, WriteId};
use crate::process::{Process, STEP_LIMIT};
use crate::scratch::Scratch;

pub(crate) const A: Participant = Participant(0);
pub(crate) const B: Participant = Participant(1);

const OLD: &str = "old certificate, from A";
const NEW: &str = "new certificate, from B";

/// Short, since the drill waits for it to end. A store may lengthen it.
const LEASE_OF_A: Duration = Duration::from_secs(1);
/// Long, so that a slow machine does not cost B the lock.
const LEASE_OF_B: Duration = Duration::from_secs(20);
/// What B allows beyond A's lease, for a store that ends leases late.
const MARGIN: Duration = Duration::from_secs(10);
const TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// A was told that it is stale, and B's certificate is stored.
    Protected,
    /// A was told that its write landed, and it did.
    Overwritten,
    /// What A was told does not match what is stored.
    Inconsistent,
}

/// The record of one act, as far as it got.
pub(crate) struct Act {
    pub(crate) fenced: bool,
    /// As it is shown to people.
    pub(crate) storage: String,
    pub(crate) events: Vec<Event>,
    /// What the storage held at the end, and what that means.
    pub(crate) end: Option<(String, Ending)>,
}

impl Act {
    pub(crate) fn ending(&self) -> Option<Ending> {
        self.end.as_ref().map(|end| end.1)
    }
}

/// Plays both acts, and adds to `acts` what was recorded of each.
pub(crate) async fn run(drill: &Drill<'_>, acts: &mut Vec<Act>) -> Result<()> {
    drill.say_apart("Without a fence")?;
    if play_act(drill, false, acts).await? != Ending::Overwritten {
        let cause = "the story could not be played: with no fence, A's write should have landed";
        return Err(Error::of(Reason::Inconclusive).hint(cause));
    }
    drill.say("  The lock alone did not help: the old certificate won.")?;

    drill.say_apart("With the fence")?;
    let cause = match play_act(drill, true, acts).await? {
        Ending::Protected => {
            return drill.say_apart("The fence held: A's stale write was refused.");
        }
        Ending::Overwritten => "the fence did not hold: A's stale write landed",
        Ending::Inconsistent => {
            "the fence did not hold: its answer to A does not match what is stored"
        }
    };
    let failed = Error::of(Reason::Failed).hint(cause);
    Err(failed.hint("do not rely on this fence until a drill passes"))
}

async fn play_act(drill: &Drill<'_>, fenced: bool, acts: &mut Vec<Act>) -> Result<Ending> {
    let scratch = Scratch::plan(drill, fenced).await?;
    let mut history = History::begin();
    let play = async {
        scratch.create("  ").await?;
        let story = Story(&scratch);
        drill.unless_interrupted(story.play(&mut history)).await
    };
    let end = play.await;
    let events = history.into_events();
    if !events.is_empty() {
        acts.push(Act {
            fenced,
            storage: scratch.storage.to_string(),
            events,
            end: end.as_ref().ok().cloned(),
        });
    }
    scratch.clean_up().await;
    end.map(|(_, ending)| ending)
}

struct Story<'a>(&'a Scratch<'a>);

impl Story<'_> {
    /// Returns what the storage holds at the end, and what that means.
    async fn play(&self, history: &mut History) -> Result<(String, Ending)> {
        let (mut a, mut b) = self.pass_lock_on_with_retries(history).await?;
        if let WriteResult::Stale(refusal) = write(B, &mut b, NEW, history).await? {
            let hint = "that was B, the rightful holder, so the story could not be played";
            return Err(refusal.hint(hint));
        }
        self.say(format_args!("B stores {NEW:?}"))?;
        b.finish().await?;
        history.record(B, EventKind::Released);

        a.resume();
        history.record(A, EventKind::Resumed);
        self.say("A wakes (SIGCONT), and carries on as if it held the lock")?;
        let result = write(A, &mut a, OLD, history).await?;
        match &result {
            WriteResult::Stored => self.say(format_args!("A stores {OLD:?}"))?,
            WriteResult::Stale(refusal) => {
                self.say("A's write is refused:")?;
                for line in refusal.first_lines() {
                    self.say(format_args!("    {line}"))?;
                }
            }
        }
        a.finish().await?;

        let stored = self.0.storage.read().await?;
        self.say(format_args!("The storage holds {stored:?}"))?;
        let ending = match (result, stored.as_str()) {
            (WriteResult::Stale(_), NEW) => Ending::Protected,
            (WriteResult::Stored, OLD) => Ending::Overwritten,
            _ => Ending::Inconsistent,
        };
        Ok((stored, ending))
    }

    /// A slow machine may cost A its short lease too early, which says nothing about the fence.
    async fn pass_lock_on_with_retries(&self, history: &mut History) -> Result<(Process, Process)> {
        let transient = [
            ErrorKind::Busy,
            ErrorKind::Lost,
            ErrorKind::Unreachable,
            ErrorKind::OutcomeUnknown,
        ];
        for _ in 1..TRIES {
            match self.pass_lock_on(history).await {
                Err(error) if transient.iter().any(|&kind| error.is(kind)) => {
                    self.say(format_args!("Starting again: {}", error.lines().join("; ")))?;
                    self.0.clear_lock().await?;
                    *history = History::begin();
                }
                outcome => return outcome,
            }
        }
        self.pass_lock_on(history).await
    }

    /// Ends with A stopped and B holding. Nothing is written yet.
    async fn pass_lock_on(&self, history: &mut History) -> Result<(Process, Process)> {
        let (a, grant) = self.start(LEASE_OF_A, MARGIN).await?;
        self.record_grant(A, &grant, history);
        // Before anything slow, so that A is stopped ahead of its first renewal.
        a.pause().await?;
        let paused = Instant::now();
        history.record(A, EventKind::Paused);
        self.say_grant(A, &a, &grant)?;
        self.say(format_args!(
            "A requests a certificate, and is paused (SIGSTOP) with a lease of {}",
            show(grant.lease)
        ))?;

        let (b, grant) = self.start(LEASE_OF_B, grant.lease + MARGIN).await?;
        self.record_grant(B, &grant, history);
        self.say(format_args!(
            "A's lease ends; it has been paused for {}",
            show(paused.elapsed())
        ))?;
        self.say_grant(B, &b, &grant)?;
        Ok((a, b))
    }

    fn record_grant(&self, who: Participant, grant: &Grant, history: &mut History) {
        let (token, lease) = (Some(grant.token), grant.lease);
        history.record(who, EventKind::Granted { token, lease });
        if self.0.storage.is_fenced() {
            history.record(who, EventKind::Entered);
        }
    }

    fn say_grant(&self, who: Participant, process: &Process, grant: &Grant) -> Result<()> {
        let entry = if self.0.storage.is_fenced() {
            " and enters the fence"
        } else {
            ""
        };
        self.say(format_args!(
            "{who} (pid {}) is granted token {}{entry}",
            process.pid(),
            grant.token
        ))
    }

    /// Returns once the renewer holds the lock, and has entered the fence if there is one.
    async fn start(&self, lease: Duration, wait: Duration) -> Result<(Process, Grant)> {
        let mut renewer = Process::start(self.0, Role::Renewer(Timing { lease, wait }))?;
        let grant: Result<Grant> = renewer.receive(wait + STEP_LIMIT).await?;
        Ok((renewer, grant?))
    }

    fn say(&self, event: impl std::fmt::Display) -> Result<()> {
        self.0.drill.say(format_args!("  {event}"))
    }
}

async fn write(
    who: Participant,
    process: &mut Process,
    certificate: &str,
    history: &mut History,
) -> Result<WriteResult> {
    // Each renewer writes once.
    let (id, value) = (WriteId(who.0.into()), certificate.to_owned());
    history.record(who, EventKind::WriteBegun { id, value });
    let answer = async {
        process.send(&certificate)?;
        process.receive::<Result<WriteResult>>(STEP_LIMIT).await?
    };
    let result = answer.await;
    let answer = match &result {
        Ok(WriteResult::Stored) => EventKind::WriteAcknowledged { id },
        Ok(WriteResult::Stale(refusal)) => EventKind::WriteRefused {
            id,
            message: refusal.lines().join("\n"),
        },
        Err(_) => EventKind::WriteUnknown { id },
    };
    history.record(who, answer);
    result
}
