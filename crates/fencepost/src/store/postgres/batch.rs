//! Turns a batch into one transaction, in which like requests share a call.

use std::collections::HashSet;

use serde::Deserialize;
use tokio_postgres::error::SqlState;

use super::Postgres;
use super::calls::{Argument, Returned, call, call_on, uuid};
use super::connection::Failure;
use crate::id::Id;
use crate::name::Name;
use crate::store::{
    EntryKey, IssuedToken, NewEntry, Numbered, Reply, Request, in_order, tokens_exhausted,
};
use crate::{Issuer, Result, Token};

/// Requests that one call answers, and their positions in the batch.
struct Group<'a> {
    positions: Vec<usize>,
    requests: Vec<&'a Request>,
}

/// The issuer, the floor, and what became of each entry; or that the lease has ended.
type Added = Option<(String, i64, Vec<Outcome>)>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Outcome {
    /// The lock was free.
    Token(i64),
    Other(Returned),
}

impl Postgres {
    pub(super) async fn answer_all(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let names: Vec<&Name> = batch.iter().map(Request::name).collect();
        let blocked = self.blocked.check(&self.connections, &names).await?;
        let (mut replies, mut order) = (Vec::with_capacity(batch.len()), Vec::new());
        for (at, request) in batch.iter().enumerate() {
            let early = match blocked.get(request.name()) {
                Some(error) if takes_turn(request) => Some(Err(error.clone())),
                _ => self.answer_on_old_schema(request).await.transpose(),
            };
            match early {
                Some(reply) => replies.push((at, reply)),
                None => order.push(at),
            }
        }
        // All clients take the advisory locks in the order of the names, so that none deadlock.
        order.sort_by_key(|&at| names[at]);
        replies.extend(match self.transact(batch, &order).await {
            // The store may have been restored from a backup of an older version.
            Err(failure) if failure.is(&SqlState::UNDEFINED_FUNCTION) => {
                self.find_schema().await?;
                self.transact(batch, &order).await?
            }
            Err(timeout) if timeout.is(&SqlState::LOCK_NOT_AVAILABLE) => {
                self.answer_each_lock(batch, &order, timeout).await?
            }
            outcome => outcome?,
        });
        Ok(in_order(replies))
    }

    /// After a batch has timed out, gives each lock that is not blocked a transaction of its own.
    async fn answer_each_lock(
        &self,
        batch: &[Request],
        order: &[usize],
        timeout: Failure,
    ) -> Result<Vec<Numbered>> {
        let locks = order.chunk_by(|&one, &other| batch[one].name() == batch[other].name());
        let names: Vec<&Name> = locks.clone().map(|lock| batch[lock[0]].name()).collect();
        let blocked = self.blocked.find(&self.connections, &names).await?;
        let mut replies = Vec::with_capacity(order.len());
        for (lock, name) in locks.zip(&names) {
            let outcome = match blocked.get(*name) {
                Some(error) => Err(error.clone()),
                None if names.len() == 1 => Err(timeout.error.clone()),
                None => self.transact(batch, lock).await.map_err(Into::into),
            };
            match outcome {
                Ok(answered) => replies.extend(answered),
                Err(error) => replies.extend(lock.iter().map(|&at| (at, Err(error.clone())))),
            }
        }
        Ok(replies)
    }

    /// Sends the requests at the positions in `order`, as one transaction.
    async fn transact(&self, batch: &[Request], order: &[usize]) -> Result<Vec<Numbered>, Failure> {
        if order.is_empty() {
            return Ok(Vec::new());
        }
        let groups = groups(batch, order);
        let mut statements = String::new();
        if groups
            .iter()
            .filter(|group| takes_turn(group.requests[0]))
            .count()
            > 1
        {
            let requests = order
                .iter()
                .map(|&at| &batch[at])
                .filter(|request| takes_turn(request));
            let names: Vec<&str> = requests.map(|request| request.name().as_str()).collect();
            statements = call("take_turns", &[Argument::Texts(&names)]);
        }
        match groups.as_slice() {
            [only] if self.was_current() => statements += &only.call_alone(),
            _ => statements.extend(groups.iter().map(Group::call)),
        }

        let rows = self.connections.transact(&statements).await?;
        let mut replies = Vec::with_capacity(order.len());
        for (group, row) in groups.iter().rev().zip(rows.iter().rev()) {
            replies.extend(
                group
                    .positions
                    .iter()
                    .copied()
                    .zip(self.replies(&group.requests, row)?),
            );
        }
        if replies.len() != order.len() {
            return Err(self.bad_row().into());
        }
        Ok(replies)
    }

    fn replies(&self, requests: &[&Request], row: &str) -> Result<Vec<Result<Reply>>> {
        Ok(match requests[0] {
            Request::Add(new) => match self.connections.parse::<Added>(row)? {
                Some((issuer, floor, outcomes)) => {
                    let issuer = Issuer(uuid(&issuer).ok_or_else(|| self.bad_row())?);
                    let reply = |outcome| self.added(new, issuer, floor, outcome);
                    outcomes.into_iter().map(reply).collect()
                }
                None => vec![Ok(Reply::LeaseEnded); requests.len()],
            },
            Request::Remove(_) => {
                let removed: Vec<String> = self.connections.parse(row)?;
                let removed: HashSet<_> = removed.iter().filter_map(|id| uuid(id)).collect();
                let keys = requests.iter().filter_map(|request| grouped_key(request));
                keys.map(|key| Ok(Reply::done_if(removed.contains(&key.id))))
                    .collect()
            }
            _ => vec![self.reply(self.connections.parse(row)?)],
        })
    }

    fn added(&self, new: &NewEntry, issuer: Issuer, floor: i64, outcome: Outcome) -> Result<Reply> {
        let token = match outcome {
            Outcome::Token(token) => Token::new(token).ok_or_else(|| self.bad_row())?,
            Outcome::Other(returned) => return self.reply(returned),
        };
        let issued = IssuedToken {
            issuer,
            token,
            floor,
        };
        Ok(Reply::first(new.mode, Some(issued)))
    }

    fn reply(&self, returned: Returned) -> Result<Reply> {
        match returned {
            Returned::Exhausted => Err(tokens_exhausted(self)),
            returned => returned.into_reply().ok_or_else(|| self.bad_row()),
        }
    }
}

/// Whether the request waits for its lock's advisory lock.
fn takes_turn(request: &Request) -> bool {
    !matches!(request, Request::ReadPosition { .. })
}

/// Reads come first, as they do among the requests for one lock.
fn groups<'a>(batch: &'a [Request], order: &[usize]) -> Vec<Group<'a>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for &at in order {
        let request = &batch[at];
        match groups
            .iter_mut()
            .find(|group| share_a_call(group.requests[0], request))
        {
            Some(group) => {
                group.positions.push(at);
                group.requests.push(request);
            }
            None => groups.push(Group {
                positions: vec![at],
                requests: vec![request],
            }),
        }
    }
    groups.sort_by_key(|group| group.requests[0].writes());
    groups
}

fn share_a_call(one: &Request, other: &Request) -> bool {
    match (one, other) {
        (Request::Add(one), Request::Add(other)) => {
            let terms =
                |new: &NewEntry| (new.lease, new.mode, new.only_if_empty, new.value.is_some());
            terms(one) == terms(other)
        }
        (Request::Remove(_), Request::Remove(_)) => true,
        _ => false,
    }
}

/// The entry of a request that can share its call.
fn grouped_key(request: &Request) -> Option<&EntryKey> {
    match request {
        Request::Add(NewEntry { key, .. }) | Request::Remove(key) => Some(key),
        _ => None,
    }
}

/// What the functions that add entries take after the names and the ids.
fn terms(new: &NewEntry) -> Vec<Argument<'_>> {
    vec![
        Argument::Id(new.lease),
        Argument::Mode(new.mode),
        Argument::Bytes(new.owner.host.as_bytes()),
        Argument::Number(new.owner.pid.into()),
        Argument::Flag(new.only_if_empty),
    ]
}

impl Group<'_> {
    fn names_and_ids(&self) -> (Vec<&str>, Vec<Id>) {
        let keys = self.requests.iter().copied().filter_map(grouped_key);
        keys.map(|key| (key.name.as_str(), key.id)).unzip()
    }

    /// A cheaper call where there is one, for a group that has its transaction to itself.
    fn call_alone(&self) -> String {
        match self.requests[..] {
            [Request::Add(new)] if new.value.is_none() => call_on("add_one", &new.key, terms(new)),
            [Request::Remove(key)] => call_on("remove_one", key, vec![]),
            [Request::Remove(_), ..] => {
                let (names, ids) = self.names_and_ids();
                call(
                    "remove_alone",
                    &[Argument::Texts(&names), Argument::Ids(&ids)],
                )
            }
            _ => self.call(),
        }
    }

    fn call(&self) -> String {
        let (names, ids) = self.names_and_ids();
        let (names, ids) = (Argument::Texts(&names), Argument::Ids(&ids));
        match self.requests[0] {
            Request::Add(new) => {
                let values = self.requests.iter().filter_map(|request| match request {
                    Request::Add(new) => new.value.as_deref(),
                    _ => None,
                });
                let values = Vec::from_iter(values);
                let mut arguments = vec![names, ids];
                arguments.extend(terms(new));
                if new.value.is_none() {
                    return call("add", &arguments);
                }
                arguments.push(Argument::Texts(&values));
                call("add_with_values", &arguments)
            }
            Request::Remove(_) => call("remove", &[names, ids]),
            Request::ReadPosition { key, .. } => call_on("look", key, vec![]),
            Request::SetWaited { key, waited } => {
                call_on("set_waited", key, vec![Argument::Millis(*waited)])
            }
            Request::Move { key, lease } => call_on("move_entry", key, vec![Argument::Id(*lease)]),
            Request::SetDelay { key, delay } => call_on("arm", key, vec![Argument::Millis(*delay)]),
            Request::ReadRecord { name, item: None } => {
                call("read_record", &[Argument::name(name)])
            }
            Request::ReadRecord {
                name,
                item: Some(item),
            } => call("read_item", &[Argument::name(name), Argument::Id(*item)]),
            Request::WriteRecord {
                key,
                token,
                item,
                previous,
                record,
            } => {
                let [previous, record] = [previous, record]
                    .map(|text| text.as_ref().map(|text| Argument::Bytes(text.as_bytes())));
                let token = token.map(|token| Argument::Number(token.get()));
                let arguments = [token, item.map(Argument::Id), previous, record];
                call_on("replace_record", key, arguments.map(Argument::maybe).into())
            }
        }
    }
}
