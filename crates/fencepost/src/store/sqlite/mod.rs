//! The SQLite store: one file, shared by the processes of one host.

mod clock;
mod connection;
mod diagnose;
mod embedded;
mod lease;
mod list;
mod queue;
mod records;
mod tables;
mod url;
mod watch;
mod worker;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

use self::connection::Location;
use self::tables::Tables;
use self::watch::Listener;
use self::worker::{Access, Worker};
use super::{
    AdminStore, Backend, EntryKey, Intent, LeaseStore, Listed, QueueStore, RecordStore, Reply,
    Request, Scope, Watch, tokens_exhausted,
};
use crate::id::Id;
use crate::name::Name;
use crate::{Finding, Issuer, Result, Token};

/// How many records one transaction reads, so that renewals get in between.
const ITEMS_PAGE: u32 = 5000;

pub(crate) fn embedded_url(intent: Intent) -> Result<String> {
    let path = match intent {
        Intent::Use => embedded::prepare()?,
        Intent::Find => embedded::find()?,
    };
    Ok(format!("sqlite:{path}"))
}

pub(super) struct Sqlite {
    location: Location,
    worker: Worker,
    listener: Listener,
}

impl Sqlite {
    pub(super) fn new(after_scheme: &str) -> Result<Self> {
        let location = Location(url::path(after_scheme)?);
        Ok(Self {
            worker: Worker::start(location.clone())?,
            location,
            listener: Listener::new(),
        })
    }

    pub(super) fn url(&self) -> String {
        // After `sqlite:`, two leading slashes would be read as the URL's own.
        format!("sqlite:/{}", self.location.0.trim_start_matches('/'))
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn exists(&self) -> Result<bool> {
        self.worker.exists().await
    }

    async fn close_idle(&self) {
        drop(self.worker.close_file().await);
    }
}

#[async_trait]
impl LeaseStore for Sqlite {
    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        let listener = self.listener.id;
        let open = move |tables: &mut Tables<'_>| tables.open_lease(lease, ttl, listener);
        self.worker
            .transact(Access::Write, open)
            .await
            .map(|()| ttl)
    }

    async fn renew(&self, lease: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        let renew = move |tables: &mut Tables<'_>| {
            tables
                .renew(lease)?
                .then(|| tables.entries_on(lease))
                .transpose()
        };
        self.worker.transact(Access::Write, renew).await
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        self.worker
            .transact(Access::Write, move |tables| tables.close_lease(lease))
            .await
    }
}

#[async_trait]
impl QueueStore for Sqlite {
    fn batch_limit(&self) -> usize {
        256
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let access = batch.iter().map(access).max().unwrap_or(Access::Read);
        let batch = batch.to_vec();
        let answer_all = move |tables: &mut Tables<'_>| {
            batch
                .iter()
                .map(|request| answer(tables, request))
                .collect()
        };
        let replies: Vec<Option<Reply>> = self.worker.transact(access, answer_all).await?;
        Ok(replies
            .into_iter()
            .map(|reply| reply.ok_or_else(|| tokens_exhausted(self)))
            .collect())
    }

    fn watch_without_request(&self, entry: &EntryKey, _: Id) -> Option<Box<dyn Watch>> {
        self.listener
            .is_listening()
            .then(|| self.listener.watch(entry.id))
    }

    async fn watch(&self, entry: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        Ok(self.listener.watch(entry.id))
    }
}

#[async_trait]
impl RecordStore for Sqlite {
    async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        let mut records: Vec<(Name, String)> = Vec::new();
        loop {
            let (mut first, last) = Scope::Prefix(prefix).bounds();
            if let Some((name, _)) = records.last() {
                // No name has a control character, so none lies in between.
                first = [name.as_str().as_bytes(), b"\x01"].concat();
            }
            let read = move |tables: &mut Tables<'_>| tables.records(&first, &last, ITEMS_PAGE);
            let page = self.worker.transact(Access::Read, read).await?;
            if page.is_empty() {
                return Ok(records);
            }
            records.extend(page);
        }
    }

    async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        let mut items: Vec<(Id, String)> = Vec::new();
        loop {
            let after = items.last().map(|(item, _)| item.to_string());
            let name = name.clone();
            let read = move |tables: &mut Tables<'_>| {
                tables.items(&name, &after.unwrap_or_default(), ITEMS_PAGE)
            };
            let page = self.worker.transact(Access::Read, read).await?;
            if page.is_empty() {
                return Ok(items);
            }
            items.extend(page);
        }
    }

    async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        let (name, items) = (name.clone(), items.to_vec());
        self.worker
            .transact(Access::Durable, move |tables| {
                tables.delete_items(&name, &items)
            })
            .await
    }
}

#[async_trait]
impl AdminStore for Sqlite {
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        let (first, last) = scope.bounds();
        self.worker
            .transact(Access::Read, move |tables| tables.list(&first, &last))
            .await
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        let Some(id) = Id::parse(handle) else {
            return Ok(false);
        };
        let key = EntryKey {
            name: name.clone(),
            id,
        };
        self.worker
            .transact(Access::Durable, move |tables| tables.revoke(&key))
            .await
    }

    async fn issuer(&self) -> Result<Issuer> {
        self.worker
            .transact(Access::Read, |tables| tables.issuer())
            .await
    }

    async fn advance(&self, above: Token) -> Result<()> {
        self.worker
            .transact(Access::Durable, move |tables| tables.advance(above))
            .await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        // Only the embedded store's folder is created.
        if !embedded::find().is_ok_and(|embedded| embedded == self.location.0) {
            self.location.check_folder()?;
        }
        Ok(vec![diagnose::file_system_finding(
            self.location.network_file_system(),
        )])
    }
}

fn access(request: &Request) -> Access {
    match request {
        Request::ReadPosition { .. } | Request::ReadRecord { .. } => Access::Read,
        Request::Remove(_) | Request::SetWaited { .. } => Access::Write,
        Request::Add(_)
        | Request::SetDelay { .. }
        | Request::Move { .. }
        | Request::WriteRecord { .. } => Access::Durable,
    }
}

/// `None` if there are no tokens left.
fn answer(tables: &mut Tables<'_>, request: &Request) -> rusqlite::Result<Option<Reply>> {
    match request {
        Request::Add(new) => tables.add(new),
        Request::ReadPosition { key, .. } => tables.position(key).map(Some),
        Request::SetDelay { key, delay } => {
            tables.set_delay(key, *delay).map(Reply::done_if).map(Some)
        }
        Request::SetWaited { key, waited } => tables
            .set_waited(key, *waited)
            .map(Reply::done_if)
            .map(Some),
        Request::Move { key, lease } => tables.move_to(key, *lease).map(Some),
        Request::ReadRecord { name, item } => {
            tables.read_record(name, *item).map(Reply::Record).map(Some)
        }
        Request::WriteRecord {
            key,
            item,
            previous,
            record,
            ..
        } => tables
            .write_record(key, *item, previous.as_deref(), record.as_deref())
            .map(Some),
        Request::Remove(key) => tables.remove(key).map(Reply::done_if).map(Some),
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}
