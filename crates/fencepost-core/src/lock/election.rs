//! Leader election: an exclusive lock whose holder advertises a value.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::backend::Scope;
use crate::name::Name;
use crate::{
    Contender, ContenderState, Correctness, Efficiency, Guard, Issuer, Lock, Mode, Purpose, Result,
    Store, Token,
};

/// How many past leaders an observer knows again on a store without tokens.
const REMEMBERED_LEADERS: usize = 1024;

/// An election, from [`Store::election`]. The leader is the exclusive holder of the lock with the
/// same name, so `fencepost run LOCK --value TEXT` is a candidate too.
///
/// A leader can be paused and replaced without knowing it. Fence its writes with
/// [`Guard::sequencer`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let store = fencepost::Store::open(&format!("sqlite:{}/l.db", folder.path().display())).await?;
/// let election = store.election("scheduler");
/// let term = election.campaign("10.0.0.7:8080").await?;
/// let leader = election.leader().await?.ok_or("no one leads")?;
/// assert_eq!(leader.value(), Some("10.0.0.7:8080"));
/// term.release().await?; // a standby takes over at once
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "no one is elected without a campaign"]
pub struct Election<P: Purpose = Correctness>(Lock<P>);

impl Store {
    /// Describes an election, for correctness, with a lease of 30 s.
    pub fn election(&self, name: &str) -> Election {
        Election(self.lock(name))
    }
}

impl Election {
    /// Says that two leaders would only repeat work. The leader has no token, and any store will do.
    pub fn for_efficiency(self) -> Election<Efficiency> {
        Election(self.0.for_efficiency())
    }
}

impl<P: Purpose> Election<P> {
    /// Sets how long a leader that has died or fallen silent stays in office. See [`Lock::ttl`].
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(self.0.ttl(ttl))
    }

    /// Leaves the office vacant for this long after a leader that did not resign. See
    /// [`Lock::lock_delay`].
    pub fn lock_delay(self, delay: Duration) -> Self {
        Self(self.0.lock_delay(delay))
    }

    /// Waits to become the leader, and then advertises `value`. Release the guard to resign.
    ///
    /// # Cancel safety
    ///
    /// As for [`Lock::acquire`].
    pub async fn campaign(&self, value: &str) -> Result<Guard<P>> {
        self.0.clone().value(value).acquire().await
    }

    /// Who leads now, if anyone. It does not join the queue, and the answer can be out of date by
    /// the time it arrives.
    ///
    /// # Cancel safety
    ///
    /// It changes no lock.
    pub async fn leader(&self) -> Result<Option<Contender>> {
        leader(&self.0.store, &self.0.name.clone()?).await
    }

    /// Follows who leads, without joining the queue.
    pub fn observe(&self) -> Observer {
        Observer {
            store: self.0.store.clone(),
            name: self.0.name.clone(),
            next_read: Instant::now(),
            reported: None,
            past: Past::default(),
        }
    }
}

async fn leader(store: &Store, name: &Name) -> Result<Option<Contender>> {
    let contenders = store.contenders(Scope::Lock(name)).await?;
    let leads =
        |one: &Contender| one.state() == ContenderState::Holding && one.mode() == Mode::Exclusive;
    Ok(contenders.into_iter().find(leads))
}

/// The changes of leader, from [`Election::observe`].
///
/// It never reports an older leader after a newer one: if the store goes backwards, the office
/// counts as vacant. Without tokens, that holds for the last 1,024 leaders. It reads the store
/// several times a second, so it can miss a shorter term.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let mut observer = store.election("scheduler").observe();
/// loop {
///     match observer.next().await? {
///         Some(leader) => println!("send requests to {:?}", leader.value()),
///         None => println!("no one leads"),
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Observer {
    store: Store,
    name: Result<Name>,
    next_read: Instant,
    /// `None` before the first report.
    reported: Option<Option<Term>>,
    past: Past,
}

/// Tells one leader from another. A store may reuse its name for an entry, but not with one token.
type Term = (String, Option<Token>);

#[derive(Debug, Default)]
struct Past {
    /// Tokens of different issuers cannot be compared.
    issuer: Option<Issuer>,
    /// Oldest first.
    terms: VecDeque<Term>,
}

impl Observer {
    /// Returns who leads: at once the first time, and after that when it has changed. `None` means
    /// that no one does. After an error it can be called again.
    ///
    /// # Cancel safety
    ///
    /// No change is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<Contender>> {
        let name = self.name.clone()?;
        loop {
            sleep_until(self.next_read).await;
            self.next_read = Instant::now() + self.store.backend().observe_interval();
            let mut leader = leader(&self.store, &name).await?;
            let mut term = leader.as_ref().map(term_of);
            if self.reported.as_ref() == Some(&term) {
                continue;
            }
            if let Some(new) = &term
                && !self.accept(new).await?
            {
                (leader, term) = (None, None);
            }
            if self.reported.replace(term.clone()) != Some(term) {
                return Ok(leader);
            }
        }
    }

    /// Notes the term, unless it is older than one that was reported.
    async fn accept(&mut self, term: &Term) -> Result<bool> {
        let is_older = self.past.is_older(term);
        if term.1.is_some() && (is_older || self.past.issuer.is_none()) {
            let issuer = Some(self.store.issuer().await?);
            if std::mem::replace(&mut self.past.issuer, issuer) != issuer {
                self.past.terms.clear();
            }
        }
        Ok(self.past.accept(term))
    }
}

fn term_of(leader: &Contender) -> Term {
    (leader.listed.handle.clone(), leader.token())
}

impl Past {
    fn is_older(&self, term: &Term) -> bool {
        match self.terms.back() {
            None => false,
            Some(newest) if newest == term => false,
            Some((_, Some(newest))) => term.1 <= Some(*newest),
            Some(_) => self.terms.contains(term),
        }
    }

    fn accept(&mut self, term: &Term) -> bool {
        if self.is_older(term) {
            return false;
        }
        if self.terms.back() != Some(term) {
            self.terms.push_back(term.clone());
        }
        if self.terms.len() > REMEMBERED_LEADERS {
            self.terms.pop_front();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepted(terms: &[(&str, i64)]) -> Vec<bool> {
        let mut past = Past::default();
        let accept =
            |&(handle, token): &(&str, i64)| past.accept(&(handle.into(), Token::new(token)));
        terms.iter().map(accept).collect()
    }

    #[test]
    fn a_lower_or_repeated_token_is_an_older_leader() {
        let terms = [("a", 5), ("a", 5), ("b", 4), ("c", 5), ("a", 6)];
        assert_eq!(accepted(&terms), [true, true, false, false, true]);
    }

    #[test]
    fn without_tokens_a_replaced_leader_does_not_return() {
        let terms = [("a", 0), ("b", 0), ("a", 0), ("b", 0), ("c", 0)];
        assert_eq!(accepted(&terms), [true, true, false, true, true]);
    }
}
