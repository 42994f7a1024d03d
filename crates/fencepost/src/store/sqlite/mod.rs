//! The SQLite store: one file, shared by the processes of one host.

mod bell;
mod file;
mod location;
mod tables;
mod worker;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

use self::bell::Bell;
use self::file::Location;
pub(crate) use self::location::embedded_url;
use self::tables::Tables;
use self::worker::{Access, Worker};
use super::{Backend, EntryKey, Listed, Reply, Request, Scope, Watch, patiently, tokens_exhausted};
use crate::id::Id;
use crate::name::Name;
use crate::{Finding, Issuer, Result, Severity, Token};

pub(super) struct Sqlite {
    location: Location,
    worker: Worker,
    bell: Bell,
}

impl Sqlite {
    pub(super) async fn open(after_scheme: &str) -> Result<Self> {
        let location = Location(location::path(after_scheme)?);
        let store = Self {
            worker: Worker::start(location.clone())?,
            location,
            bell: Bell::new(),
        };
        patiently(&store, || store.issuer()).await?;
        Ok(store)
    }

    pub(super) fn url(&self) -> String {
        // After `sqlite:`, two leading slashes would be read as the URL's own.
        format!("sqlite:/{}", self.location.0.trim_start_matches('/'))
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn batch_limit(&self) -> usize {
        256
    }

    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        let doorbell = self.bell.id;
        let open = move |tables: &mut Tables<'_>| tables.open_lease(lease, ttl, doorbell);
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

    fn watch_at_once(&self, entry: &EntryKey, _: Id) -> Option<Box<dyn Watch>> {
        self.bell.is_listening().then(|| self.bell.watch(entry.id))
    }

    async fn watch(&self, entry: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        Ok(self.bell.watch(entry.id))
    }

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

    async fn examine(&self) -> Result<Vec<Finding>> {
        Ok(vec![file_system_finding(
            self.location.network_file_system(),
        )])
    }

    async fn rest(&self) {
        drop(self.worker.close_file().await);
    }
}

fn access(request: &Request) -> Access {
    match request {
        Request::Look { .. } | Request::Read(_) => Access::Read,
        Request::Remove(_) => Access::Write,
        Request::Add(_) | Request::Arm { .. } | Request::Write { .. } => Access::Durable,
    }
}

/// `None` if there are no tokens left.
fn answer(tables: &mut Tables<'_>, request: &Request) -> rusqlite::Result<Option<Reply>> {
    match request {
        Request::Add(new) => tables.add(new),
        Request::Look { key, .. } => tables.look(key).map(Some),
        Request::Arm { key, delay } => tables.arm(key, *delay).map(Reply::done_if).map(Some),
        Request::Read(name) => tables.read(name).map(Reply::Record).map(Some),
        Request::Write { key, record, .. } => tables
            .write(key, record.as_deref())
            .map(Reply::done_if)
            .map(Some),
        Request::Remove(key) => tables.remove(key).map(Reply::done_if).map(Some),
    }
}

fn file_system_finding(network: Option<&str>) -> Finding {
    match network {
        None => Finding::ok(
            "file-system",
            "not a known network file system; it serves this host only",
        ),
        Some(kind) => Finding::problem(
            "file-system",
            Severity::Unfit,
            format_args!(
                "the file is on {kind}, where hosts that share it can damage it and both hold a lock"
            ),
            "move it to a local disk, or use Postgres, etcd or ZooKeeper for many hosts",
        ),
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}
