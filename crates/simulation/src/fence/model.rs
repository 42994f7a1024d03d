//! An exhaustive search over holders that each add one to a counter.
//!
//! The lock is given no credit: any holder may be granted at any time, and be paused between any
//! two of its steps. The store may roll back, and so issue the same token again.

use stateright::{Checker, Model, Property};

use super::FencedCounter;
use fencepost_core::id::Id;
use fencepost_core::name::Name;
use fencepost_core::{Issuer, Mode, Sequencer, Token};

const HOLDERS: usize = 3;
const LOST_UPDATE: &str = "no update is lost";

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The library's own.
    Ours,
    /// No entering; a write passes if no higher token has written.
    CheckOnWriteOnly,
    /// Entering first, but with no regard for the grant id.
    TokensOnly,
}

struct Story {
    rule: Rule,
    rollbacks: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    holders: [Holder; HOLDERS],
    last_token: i64,
    rollbacks: u8,
    counter: FencedCounter,
    /// The mark of the weaker rules.
    highest_token: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Holder {
    #[default]
    Waiting,
    Granted(i64),
    Entered(i64),
    Read(i64, u32),
    Acknowledged,
    Refused,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Step(usize),
    RollBackTo(i64),
}

fn sequencer(holder: usize, token: i64) -> Sequencer {
    let id = |number: usize| Id::parse(&format!("{number:032x}")).unwrap();
    Sequencer {
        name: Name::new("counter").unwrap(),
        mode: Mode::Exclusive,
        token: Token::new(token).unwrap(),
        issuer: Issuer(id(0)),
        grant: id(holder),
    }
}

impl Story {
    fn step(&self, state: &mut State, holder: usize) -> Option<Holder> {
        let before = state.holders[holder];
        Some(match before {
            Holder::Waiting => {
                state.last_token += 1;
                Holder::Granted(state.last_token)
            }
            Holder::Granted(token) if self.enter(state, holder, token) => Holder::Entered(token),
            Holder::Entered(token) => Holder::Read(token, state.counter.value),
            Holder::Read(token, seen) if self.write(state, holder, token, seen + 1) => {
                Holder::Acknowledged
            }
            Holder::Granted(_) | Holder::Read(..) => Holder::Refused,
            Holder::Acknowledged | Holder::Refused => return None,
        })
    }

    fn enter(&self, state: &mut State, holder: usize, token: i64) -> bool {
        match self.rule {
            Rule::Ours => state.counter.enter(&sequencer(holder, token)),
            Rule::CheckOnWriteOnly => true,
            Rule::TokensOnly => state.raise_highest(token),
        }
    }

    fn write(&self, state: &mut State, holder: usize, token: i64, value: u32) -> bool {
        if self.rule == Rule::Ours {
            return state.counter.write(&sequencer(holder, token), value);
        }
        let admitted = state.raise_highest(token);
        if admitted {
            state.counter.value = value;
        }
        admitted
    }
}

impl State {
    fn raise_highest(&mut self, token: i64) -> bool {
        self.highest_token = self.highest_token.max(token);
        self.highest_token == token
    }

    fn acknowledged(&self) -> usize {
        self.holders
            .iter()
            .filter(|&&holder| holder == Holder::Acknowledged)
            .count()
    }
}

impl Model for Story {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend((0..HOLDERS).map(Action::Step));
        if state.rollbacks < self.rollbacks {
            actions.extend((0..state.last_token).map(Action::RollBackTo));
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match action {
            Action::Step(holder) => next.holders[holder] = self.step(&mut next, holder)?,
            Action::RollBackTo(token) => {
                (next.last_token, next.rollbacks) = (token, state.rollbacks + 1)
            }
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(LOST_UPDATE, |_, state: &State| {
                state.counter.value as usize == state.acknowledged()
            }),
            // A rule that refused everyone would lose nothing either.
            Property::sometimes("all holders write", |_, state: &State| {
                state.acknowledged() == HOLDERS
            }),
            Property::sometimes("a holder is refused", |_, state: &State| {
                state.holders.contains(&Holder::Refused)
            }),
        ]
    }
}

fn lost_update(rule: Rule, rollbacks: u8) -> Option<Vec<Action>> {
    let checker = Story { rule, rollbacks }.checker().spawn_bfs().join();
    checker
        .discovery(LOST_UPDATE)
        .map(stateright::Path::into_actions)
}

#[test]
fn checking_on_write_only_loses_an_update() {
    assert!(lost_update(Rule::CheckOnWriteOnly, 0).is_some());
}

#[test]
fn comparing_tokens_only_loses_an_update_once_the_store_rolls_back() {
    assert_eq!(lost_update(Rule::TokensOnly, 0), None);
    assert!(
        lost_update(Rule::TokensOnly, 1)
            .unwrap()
            .contains(&Action::RollBackTo(0))
    );
}

#[test]
fn our_rule_loses_nothing_even_when_the_store_rolls_back_twice() {
    let checker = Story {
        rule: Rule::Ours,
        rollbacks: 2,
    }
    .checker()
    .spawn_bfs()
    .join();
    checker.assert_properties();
    println!("{} states", checker.unique_state_count());
}
