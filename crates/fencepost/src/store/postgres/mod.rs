//! The Postgres store, on at most two connections: one for requests, and one for renewals and
//! wake-ups.

mod batch;
mod bell;
mod calls;
mod examine;
mod line;
mod setup;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::bell::Bell;
use self::calls::{Argument, ListedRow, Returned, call, call_on, entry_key};
use self::line::Line;
use super::doorbell::Waiters;
use super::{Backend, EntryKey, Listed, Reply, Request, Scope, Watch, damaged};
use crate::id::Id;
use crate::libpq::Target;
use crate::name::Name;
use crate::{Error, Finding, Issuer, Result, Token};

pub(super) struct Postgres {
    requests: Arc<Line>,
    renewals: Arc<Line>,
    bell: Arc<Bell>,
}

impl Postgres {
    pub(super) fn new(url: &str) -> Result<Self> {
        let (target, waiters) = (Target::parse(url)?, Waiters::default());
        // It wakes no one: behind a pooler it could hear its own probe, on a borrowed backend.
        let requests = Arc::new(Line::new(target.clone(), Waiters::default()));
        let renewals = Arc::new(Line::new(target, waiters.clone()));
        let bell = Bell::new(waiters, requests.clone(), renewals.clone());
        Ok(Self {
            requests,
            renewals,
            bell,
        })
    }

    async fn perform(&self, function: &str, arguments: &[Argument<'_>]) -> Result<()> {
        self.requests
            .ask::<bool>(&call(function, arguments))
            .await
            .map(drop)
    }

    fn bad_row(&self) -> Error {
        damaged(self, "a row in schema fencepost_store cannot be read")
    }
}

#[async_trait]
impl Backend for Postgres {
    fn batch_limit(&self) -> usize {
        // Each request takes a slot in the server's lock table, which has 64 per connection.
        64
    }

    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        let arguments = [Argument::Id(lease), Argument::Millis(ttl)];
        self.perform("open_lease", &arguments).await.map(|()| ttl)
    }

    async fn renew(&self, lease: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        // A server with no connection to spare must not cost a holder its lock.
        let (line, listen) = if self.renewals.is_available().await {
            (&self.renewals, self.bell.listen_again())
        } else {
            (&self.requests, String::new())
        };
        let lease = [Argument::Id(lease)];
        if !line.ask::<bool>(&(listen + &call("renew", &lease))).await? {
            return Ok(None);
        }
        // Apart from the renewal, since a long answer left unread would keep the lease's row locked.
        let rows: Vec<(String, String)> = line.ask(&call("entries_on", &lease)).await?;
        let keys: Option<_> = rows.iter().map(|(name, id)| entry_key(name, id)).collect();
        keys.map(Some).ok_or_else(|| self.bad_row())
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        self.bell.forget(lease);
        self.perform("close_lease", &[Argument::Id(lease)]).await
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        self.answer_all(batch).await
    }

    fn watch_at_once(&self, entry: &EntryKey, lease: Id) -> Option<Box<dyn Watch>> {
        self.bell.watch_if_rung(entry.id, lease)
    }

    async fn watch(&self, entry: &EntryKey, lease: Id) -> Result<Box<dyn Watch>> {
        Ok(self.bell.watch(entry.id, lease))
    }

    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        let (first, last) = scope.bounds();
        let list = call("list", &[Argument::Bytes(&first), Argument::Bytes(&last)]);
        let rows: Vec<ListedRow> = self.requests.ask(&list).await?;
        let listing: Option<_> = rows.into_iter().map(ListedRow::into_listed).collect();
        listing.ok_or_else(|| self.bad_row())
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        let Some(id) = Id::parse(handle) else {
            return Ok(false);
        };
        let key = EntryKey {
            name: name.clone(),
            id,
        };
        let returned = self
            .requests
            .ask(&call_on("revoke_entry", &key, vec![]))
            .await?;
        Ok(matches!(returned, Returned::Done))
    }

    async fn issuer(&self) -> Result<Issuer> {
        setup::issuer(&self.requests).await
    }

    async fn advance(&self, above: Token) -> Result<()> {
        self.perform("advance", &[Argument::Number(above.get())])
            .await
    }

    async fn examine(&self) -> Result<Vec<Finding>> {
        examine::examine(&self.requests).await
    }

    fn forget_connections(&self) {
        self.requests.hang_up();
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.requests.target.fmt(f)
    }
}
