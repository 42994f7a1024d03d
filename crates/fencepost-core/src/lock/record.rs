//! Each lock's record: a small text that anyone reads, and that only the holder writes.

use std::time::Duration;

use super::acquire::busy;
use super::lease::revoked;
use crate::backend::{EntryKey, Reply, Request, Scope, with_retries};
use crate::id::Id;
use crate::name::Name;
use crate::store::unconfirmed;
use crate::{
    Contender, ContenderState, Error, ErrorKind, Guard, Lock, Mode, Purpose, Result, Store,
};

impl Store {
    pub(crate) async fn read_record(
        &self,
        name: &Name,
        item: Option<Id>,
    ) -> Result<Option<String>> {
        let dispatcher = &self.shared().dispatcher;
        match dispatcher
            .send(Request::ReadRecord {
                name: name.clone(),
                item,
            })
            .await?
        {
            Reply::Record(record) => Ok(record),
            other => Err(dispatcher.unexpected(&other)),
        }
    }

    /// The own record of each lock whose name starts with `prefix`, in any order.
    pub(crate) async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        self.long_listing(|| self.backend().records(prefix)).await
    }

    /// All item records of a lock.
    pub(crate) async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        let backend = &self.shared().dispatcher.backend;
        self.long_listing(|| backend.items(name)).await
    }

    /// Deletes those of `items` that still have the given text.
    pub(crate) async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        let backend = &self.shared().dispatcher.backend;
        for some in items.chunks(64) {
            let deleted = with_retries(backend, || backend.delete_items(name, some)).await;
            deleted.map_err(|error| unconfirmed(error, "the deletion"))?;
        }
        Ok(())
    }

    /// Whether the entry of a grant is still there. It needs no tokens.
    pub(crate) async fn has_entry(&self, name: &Name, id: Id) -> Result<bool> {
        let (dispatcher, name) = (&self.shared().dispatcher, name.clone());
        let key = EntryKey { name, id };
        match (dispatcher.send(Request::ReadPosition { key, quorum: true })).await? {
            Reply::Queued(_) => Ok(true),
            Reply::Absent => Ok(false),
            other => Err(dispatcher.unexpected(&other)),
        }
    }

    /// Whether the lock has a holder with this host and process id.
    pub(crate) async fn is_held_by(&self, name: &Name, owner: (&str, u32)) -> Result<bool> {
        let is_meant = |one: &Contender| {
            one.state() == ContenderState::Holding && one.host().zip(one.pid()) == Some(owner)
        };
        Ok((self.contenders(Scope::Lock(name)).await?.iter()).any(is_meant))
    }

    /// The host and process that this store's entries name.
    pub(crate) fn owner(&self) -> (&str, u32) {
        let owner = &self.shared().owner;
        (&owner.host, owner.pid)
    }
}

impl<P: Purpose> Lock<P> {
    /// Where this lock's record is, if its holder would be the only writer.
    pub(crate) fn store_and_name(&self) -> Result<(&Store, Name)> {
        if self.mode != Mode::Exclusive {
            let cause = format!("a job needs an exclusive lock, not {}", self.mode);
            return Err(Error::invalid(cause).hint("holders that overlap would each run it"));
        }
        Ok((&self.store, self.checked_name()?))
    }

    /// The error for a wait of `limit` in all, of which this lock may have had only a part.
    pub(crate) fn busy_after(&self, limit: Option<Duration>) -> Error {
        (self.name.as_ref()).map_or_else(Error::clone, |name| busy(name, limit))
    }
}

impl<P: Purpose> Guard<P> {
    pub(crate) fn grant_id(&self) -> Id {
        self.entry.key.id
    }

    /// The store writes it only if this grant is still there, and the record is still `previous`.
    pub(crate) async fn write_record(
        &self,
        item: Option<Id>,
        previous: Option<String>,
        record: Option<String>,
    ) -> Result<()> {
        self.check()?;
        let (key, dispatcher) = (&self.entry.key, &self.entry.dispatcher);
        let write = Request::WriteRecord {
            key: key.clone(),
            token: self.entry.membership().resent_add_token(),
            item,
            previous,
            record,
        };
        let answer = dispatcher
            .submit(write, self.entry.retry_limit())
            .answer()
            .await;
        let answer = answer.map_err(|error| unconfirmed(error, "the record"))?;
        match answer.reply {
            Reply::Done => Ok(()),
            Reply::Absent if answer.repeated => Err(self
                .lose(revoked())
                .wrap(ErrorKind::OutcomeUnknown, "the record was not confirmed")),
            Reply::Absent => Err(self.lose(revoked())),
            Reply::Record(_) => {
                let cause = format!("the record of job {} changed under its holder", key.name);
                Err(Error::new(ErrorKind::OutcomeUnknown, cause)
                    .hint("the store was restored or failed over, or the record was edited"))
            }
            other => Err(dispatcher.unexpected(&other)),
        }
    }
}
