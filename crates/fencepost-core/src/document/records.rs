//! The records of jobs.
//!
//! A lock's own record is in its document, so one write both checks the entry and changes it. An
//! item record has a document of its own. The holder first commits its write to the lock's document,
//! which checks the entry, and then carries it out, as does the next writer if the holder dies.

use super::engine::Shared;
use super::format::{Item, PendingItem, encode};
use super::key::{LOCKS, items_of};
use super::lock::{OpenLock, Step, Stop};
use super::sweep::KEPT_AFTER_END;
use super::{Key, Version};
use crate::Result;
use crate::backend::Reply;
use crate::id::Id;
use crate::name::Name;

impl OpenLock<'_> {
    pub(super) async fn read_record(&self, item: Option<Id>) -> Step<Reply> {
        self.require_fresh()?;
        let Some(item) = item else {
            return Ok(Reply::Record(self.state.record.clone()));
        };
        let key = Key::item(&self.state.name, item);
        let (record, version) = self.engine.read_item(&key).await?;
        Ok(Reply::Record(match (&self.state.pending, version) {
            (Some(pending), Some(found)) if pending.item == item && pending.replaces == found.0 => {
                pending.record.clone()
            }
            _ => record,
        }))
    }

    pub(super) async fn write_record(
        &mut self,
        item: Option<Id>,
        previous: Option<&str>,
        record: Option<&str>,
    ) -> Step<Reply> {
        self.finish_pending().await?;
        let key = item.map(|item| Key::item(&self.state.name, item));
        let (current, version) = match &key {
            Some(key) => self.engine.read_item(key).await?,
            None => (self.state.record.clone(), None),
        };
        if current.as_deref() == record {
            return self.require_fresh().map(|()| Reply::Done);
        } else if current.as_deref() != previous {
            return self.require_fresh().map(|()| Reply::Record(current));
        }
        let record = record.map(String::from);
        let Some((item, key)) = item.zip(key) else {
            self.change().record = record;
            return self.commit_growth().await.map(|()| Reply::Done);
        };
        // A late request can create a document again after its deletion, so that one must be empty.
        let version = match version {
            Some(version) => Some(version),
            None => self.engine.write_item(&key, None, None).await?,
        };
        self.change().pending = Some(PendingItem {
            item,
            replaces: version.ok_or(Stop::Conflict)?.0,
            record: record.clone(),
        });
        self.commit_growth().await?;
        if self.finish_pending().await? || self.engine.read_item(&key).await?.0 == record {
            self.remember();
            return Ok(Reply::Done);
        }
        // The document was deleted first, so this write never lands.
        Err(Stop::Conflict)
    }

    /// Carries out the pending write, if no one has. Says whether this call did.
    pub(super) async fn finish_pending(&mut self) -> Result<bool> {
        let Some(pending) = self.state.pending.clone() else {
            return Ok(false);
        };
        let (engine, key) = (self.engine, Key::item(&self.state.name, pending.item));
        let (replaces, is_deletion) = (Version(pending.replaces), pending.record.is_none());
        let written = loop {
            let write = engine.write_item(&key, pending.record.clone(), Some(&replaces));
            let written = write.await?;
            // A server may turn a write down for a race that the other write lost too.
            if written.is_some() || engine.read_item(&key).await?.1.as_ref() != Some(&replaces) {
                break written;
            }
        };
        if let Some(version) = &written
            && is_deletion
            && engine.properties.conditional_delete
        {
            engine.delete(&key, version).await?;
        }
        self.change().pending = None;
        Ok(written.is_some())
    }
}

impl Shared {
    async fn read_item(&self, key: &Key) -> Result<(Option<String>, Option<Version>)> {
        let Some(document) = self.get(key).await? else {
            return Ok((None, None));
        };
        let item: Item = self.decode(key, &document)?;
        Ok((item.record, Some(document.version)))
    }

    async fn write_item(
        &self,
        key: &Key,
        record: Option<String>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        self.put(key, &encode(&Item::new(record)), expected).await
    }

    pub(super) async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        let (mut records, mut pages) = (Vec::new(), self.pages(LOCKS));
        while let Some(page) = pages.next().await? {
            for (key, document) in page {
                let lock = self.decode_lock(&key, document)?.state;
                if lock.name.as_str().starts_with(prefix) {
                    records.extend(lock.record.clone().map(|text| (lock.name.clone(), text)));
                }
            }
        }
        Ok(records)
    }

    pub(super) async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        let group = items_of(name);
        let (mut items, mut pages) = (Vec::new(), self.pages(&group));
        while let Some(page) = pages.next().await? {
            for (key, document) in page {
                let is_old = self.age(&document).is_some_and(|age| age > KEPT_AFTER_END);
                match self.decode::<Item>(&key, &document)?.record {
                    Some(record) => items.extend(key.id().map(|id| (id, record))),
                    // A writer died and left it. A reader need not have the right to delete.
                    None if is_old && self.properties.conditional_delete => {
                        drop(self.delete(&key, &document.version).await);
                    }
                    None => {}
                }
            }
        }
        Ok(items)
    }

    pub(super) async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        let mut deletions = Vec::new();
        for (item, text) in items {
            deletions.push(self.delete_item(Key::item(name, *item), text));
        }
        self.each(deletions).await.map(drop)
    }

    async fn delete_item(&self, key: Key, text: &str) -> Result<()> {
        while let (Some(record), Some(version)) = self.read_item(&key).await?
            && record == text
        {
            if self.properties.conditional_delete {
                return self.delete(&key, &version).await;
            } else if self.write_item(&key, None, Some(&version)).await?.is_some() {
                break;
            }
        }
        Ok(())
    }
}
