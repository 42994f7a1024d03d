//! Turns a batch into one transaction, in which like requests share a call.

use std::collections::HashSet;

use serde::Deserialize;

use super::Postgres;
use super::calls::{Argument, Returned, call, call_on, uuid};
use crate::name::Name;
use crate::store::{EntryKey, NewEntry, Reply, Request, Ticket, in_order, tokens_exhausted};
use crate::{Issuer, Result, Token};

/// Requests that one call answers, and their places in the batch.
struct Group<'a> {
    places: Vec<usize>,
    requests: Vec<&'a Request>,
}

/// The issuer, the floor, and what became of each entry; or that the lease has ended.
type Added = Option<(String, i64, Vec<Outcome>)>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Outcome {
    First(i64),
    Other(Returned),
}

impl Postgres {
    pub(super) async fn answer_all(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        // All clients take their turns in the order of the names, so that none deadlock.
        let mut order: Vec<usize> = (0..batch.len()).collect();
        order.sort_by_key(|&at| batch[at].name());
        let groups = groups(batch, &order);
        let takes_turn = |request: &&Request| !matches!(request, Request::Look { .. });
        let mut statements = String::new();
        if groups
            .iter()
            .filter(|group| takes_turn(&group.requests[0]))
            .count()
            > 1
        {
            let requests = order.iter().map(|&at| &batch[at]).filter(takes_turn);
            let names: Vec<&Name> = requests.map(Request::name).collect();
            statements = call("take_turns", &[Argument::Names(&names)]);
        }
        statements.extend(groups.iter().map(Group::call));

        let rows = self.requests.transact(&statements).await?;
        let mut replies = Vec::with_capacity(order.len());
        for (group, row) in groups.iter().rev().zip(rows.iter().rev()) {
            replies.extend(
                group
                    .places
                    .iter()
                    .copied()
                    .zip(self.replies(&group.requests, row)?),
            );
        }
        if replies.len() != order.len() {
            return Err(self.bad_row());
        }
        Ok(in_order(replies))
    }

    fn replies(&self, requests: &[&Request], row: &str) -> Result<Vec<Result<Reply>>> {
        Ok(match requests[0] {
            Request::Add(new) => match self.requests.parse::<Added>(row)? {
                Some((issuer, floor, outcomes)) => {
                    let issuer = Issuer(uuid(&issuer).ok_or_else(|| self.bad_row())?);
                    let reply = |outcome| self.added(new, issuer, floor, outcome);
                    outcomes.into_iter().map(reply).collect()
                }
                None => vec![Ok(Reply::LeaseEnded); requests.len()],
            },
            Request::Remove(_) => {
                let removed: Vec<String> = self.requests.parse(row)?;
                let removed: HashSet<_> = removed.iter().filter_map(|id| uuid(id)).collect();
                let keys = requests.iter().filter_map(|request| grouped_key(request));
                keys.map(|key| Ok(Reply::done_if(removed.contains(&key.id))))
                    .collect()
            }
            _ => vec![self.reply(self.requests.parse(row)?)],
        })
    }

    fn added(&self, new: &NewEntry, issuer: Issuer, floor: i64, outcome: Outcome) -> Result<Reply> {
        let token = match outcome {
            Outcome::First(token) => Token::new(token).ok_or_else(|| self.bad_row())?,
            Outcome::Other(returned) => return self.reply(returned),
        };
        let ticket = Ticket {
            issuer,
            token,
            floor,
        };
        Ok(Reply::first(new.mode, Some(ticket)))
    }

    fn reply(&self, returned: Returned) -> Result<Reply> {
        match returned {
            Returned::Exhausted => Err(tokens_exhausted(self)),
            returned => returned.into_reply().ok_or_else(|| self.bad_row()),
        }
    }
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
                group.places.push(at);
                group.requests.push(request);
            }
            None => groups.push(Group {
                places: vec![at],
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
            let terms = |new: &NewEntry| (new.lease, new.mode, new.only_if_empty);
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

impl Group<'_> {
    fn call(&self) -> String {
        let keys = self
            .requests
            .iter()
            .filter_map(|request| grouped_key(request));
        let (names, ids): (Vec<_>, Vec<_>) = keys.map(|key| (&key.name, key.id)).unzip();
        let (names, ids) = (Argument::Names(&names), Argument::Ids(&ids));
        match self.requests[0] {
            Request::Add(new) => call(
                "add",
                &[
                    names,
                    ids,
                    Argument::Id(new.lease),
                    Argument::Mode(new.mode),
                    Argument::Bytes(new.owner.host.as_bytes()),
                    Argument::Number(new.owner.pid.into()),
                    Argument::Flag(new.only_if_empty),
                ],
            ),
            Request::Remove(_) => call("remove", &[names, ids]),
            Request::Look { key, .. } => call_on("look", key, vec![]),
            Request::Arm { key, delay } => call_on("arm", key, vec![Argument::Millis(*delay)]),
            Request::Read(name) => {
                call("read_record", &[Argument::Bytes(name.as_str().as_bytes())])
            }
            Request::Write { key, token, record } => {
                let record = record.as_ref().map(|text| Argument::Bytes(text.as_bytes()));
                let token = token.map(|token| Argument::Number(token.get()));
                let arguments = [token, record].map(|given| given.unwrap_or(Argument::Null));
                call_on("write_record", key, arguments.into())
            }
        }
    }
}
