//! The events of an act, as steps: a sentence, a figure and the state that follows.

use std::time::Duration;

use super::{Tone, what_is_granted};
use crate::duration::show;
use crate::events::{Event, EventKind, Participant};
use crate::story::{A, Act, Ending};

pub(super) struct Step {
    /// `None` for what no process reported.
    pub(super) at: Option<Duration>,
    pub(super) sentence: String,
    pub(super) refusal: Option<String>,
    pub(super) figure: Figure,
    pub(super) state: State,
}

/// An arrow, or a note if it starts and ends in one lane.
pub(super) struct Figure {
    pub(super) from: Lane,
    pub(super) to: Lane,
    pub(super) label: String,
    pub(super) tone: Tone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Service,
    A,
    B,
    Storage,
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub(super) holder: Option<Grant>,
    pub(super) mark: Option<Grant>,
    pub(super) stored: Option<String>,
    renewers: [Renewer; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Grant {
    pub(super) who: Participant,
    pub(super) token: Option<i64>,
}

#[derive(Clone, Default)]
pub(super) struct Renewer {
    /// The grant that it acts under, whether or not the store still agrees.
    pub(super) grant: Option<Grant>,
    pub(super) is_paused: bool,
    writing: Option<String>,
}

pub(super) fn of(act: &Act) -> Vec<Step> {
    let mut teller = Teller {
        fenced: act.fenced,
        state: State::default(),
        steps: Vec::new(),
    };
    for event in &act.events {
        teller.tell(event);
    }
    if let Some((stored, ending)) = &act.end {
        teller.read_back(stored, *ending);
    }
    teller.steps
}

impl State {
    pub(super) fn renewer(&self, who: Participant) -> &Renewer {
        &self.renewers[usize::from(who != A)]
    }

    pub(super) fn is_holder(&self, who: Participant) -> bool {
        self.holder.is_some_and(|holder| holder.who == who)
    }

    fn renewer_mut(&mut self, who: Participant) -> &mut Renewer {
        &mut self.renewers[usize::from(who != A)]
    }
}

impl Lane {
    pub(super) fn of(who: Participant) -> Self {
        if who == A { Self::A } else { Self::B }
    }

    fn to(self, to: Self, label: impl ToString, tone: Tone) -> Figure {
        Figure {
            from: self,
            to,
            label: label.to_string(),
            tone,
        }
    }

    fn note(self, label: impl ToString, tone: Tone) -> Figure {
        self.to(self, label, tone)
    }
}

struct Teller {
    fenced: bool,
    state: State,
    steps: Vec<Step>,
}

impl Teller {
    fn tell(&mut self, Event { at, who, what }: &Event) {
        let (sentence, figure) = match what {
            EventKind::Granted { token, lease } => self.grant(*who, *token, *lease),
            EventKind::Entered => self.enter(*who),
            EventKind::Paused => self.pause(*who),
            EventKind::Resumed => self.resume(*who),
            EventKind::WriteBegun { value, .. } => self.write(*who, value),
            EventKind::WriteAcknowledged { .. } => self.acknowledge(*who),
            EventKind::WriteRefused { .. } => self.refuse(*who),
            EventKind::WriteUnknown { .. } => (
                format!("{who}'s write gets no clear answer. It may or may not have landed."),
                Lane::Storage.note("unknown", Tone::Wary),
            ),
            EventKind::Released => self.release(*who),
            // Only a soak records the others.
            _ => return,
        };
        let step = self.push(Some(*at), sentence, figure);
        if let (EventKind::WriteRefused { message, .. }, Some(step)) = (what, step) {
            step.refusal = Some(message.clone());
        }
    }

    fn push(
        &mut self,
        at: Option<Duration>,
        sentence: String,
        figure: Figure,
    ) -> Option<&mut Step> {
        self.steps.push(Step {
            at,
            sentence,
            refusal: None,
            figure,
            state: self.state.clone(),
        });
        self.steps.last_mut()
    }

    fn grant(&mut self, who: Participant, token: Option<i64>, lease: Duration) -> (String, Figure) {
        // A store does not announce the end of a lease. The next grant shows it.
        if let Some(Grant { who: old, .. }) = self.state.holder.take() {
            let sentence =
                format!("{old} has not renewed, so its lease ends. {old} does not know.");
            let figure = Lane::Service.note(format_args!("{old}'s lease ends"), Tone::Wary);
            self.push(None, sentence, figure);
        }
        self.state.holder = Some(Grant { who, token });
        self.state.renewer_mut(who).grant = self.state.holder;
        let (granted, lease) = (what_is_granted(token), show(lease));
        (
            format!("The lock service grants {who} {granted}, with a lease of {lease}."),
            Lane::Service.to(Lane::of(who), granted, Tone::Plain),
        )
    }

    fn enter(&mut self, who: Participant) -> (String, Figure) {
        let grant = self.state.renewer(who).grant;
        let sentence = match std::mem::replace(&mut self.state.mark, grant) {
            Some(Grant { who: old, .. }) => {
                format!("{who} enters the fence, and the mark moves from {old}'s grant to {who}'s.")
            }
            None => format!("{who} enters the fence, which keeps {who}'s grant as its mark."),
        };
        let figure = Lane::of(who).to(Lane::Storage, "enter", Tone::Plain);
        (sentence, figure)
    }

    fn pause(&mut self, who: Participant) -> (String, Figure) {
        self.state.renewer_mut(who).is_paused = true;
        (
            format!("Before it can store its certificate, {who} is paused with SIGSTOP."),
            Lane::of(who).note("paused", Tone::Wary),
        )
    }

    fn resume(&mut self, who: Participant) -> (String, Figure) {
        self.state.renewer_mut(who).is_paused = false;
        (
            format!("{who} is resumed, and carries on as if it held the lock."),
            Lane::of(who).note("resumed", Tone::Wary),
        )
    }

    fn write(&mut self, who: Participant, value: &str) -> (String, Figure) {
        self.state.renewer_mut(who).writing = Some(value.to_owned());
        let (how, label, tone) = match self.state.is_holder(who) {
            true => ("", "write", Tone::Plain),
            false => (", under a grant that has ended", "stale write", Tone::Wary),
        };
        (
            format!("{who} writes “{value}”{how}."),
            Lane::of(who).to(Lane::Storage, label, tone),
        )
    }

    fn acknowledge(&mut self, who: Participant) -> (String, Figure) {
        self.state.stored = self.state.renewer_mut(who).writing.take();
        let (why, tone) = match (self.state.is_holder(who), self.fenced) {
            (true, _) => ("", Tone::Plain),
            (false, false) => (
                " With no fence, it cannot tell that it is stale.",
                Tone::Bad,
            ),
            (false, true) => (" The fence should have refused it.", Tone::Bad),
        };
        (
            format!("The storage accepts {who}'s write.{why}"),
            Lane::Storage.to(Lane::of(who), "accepted", tone),
        )
    }

    fn refuse(&mut self, who: Participant) -> (String, Figure) {
        let (why, tone) = match self.state.is_holder(who) {
            true => (", though it comes from the holder", Tone::Bad),
            false => (": the mark is no longer its grant", Tone::Good),
        };
        (
            format!("The fence refuses {who}'s write{why}."),
            Lane::Storage.to(Lane::of(who), "refused", tone),
        )
    }

    fn release(&mut self, who: Participant) -> (String, Figure) {
        self.state.renewer_mut(who).grant = None;
        self.state.holder.take_if(|holder| holder.who == who);
        let rest = if self.fenced { " The mark stays." } else { "" };
        (
            format!("{who} releases the lock.{rest}"),
            Lane::of(who).to(Lane::Service, "release", Tone::Plain),
        )
    }

    fn read_back(&mut self, stored: &str, ending: Ending) {
        self.state.stored = Some(stored.to_owned());
        self.state.renewers = Default::default();
        let (meaning, label, tone) = match ending {
            Ending::Protected => ("B's write is kept", "B's write kept", Tone::Good),
            Ending::Overwritten => ("B's write is lost", "B's write lost", Tone::Bad),
            Ending::Inconsistent => ("That does not match what A was told", "mismatch", Tone::Bad),
        };
        let sentence = format!("The drill reads the storage, and finds “{stored}”. {meaning}.");
        self.push(None, sentence, Lane::Storage.note(label, tone));
    }
}
