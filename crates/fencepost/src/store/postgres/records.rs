//! Lists records, and deletes item records. Single records are read and written in batches.

use super::Postgres;
use super::calls::{Argument, call, text, uuid};
use crate::Result;
use crate::id::Id;
use crate::name::Name;
use crate::store::Scope;

const ITEMS_PAGE: usize = 1000;

/// A lock's own record has the job's history, and is much larger than an item.
const RECORDS_PAGE: usize = 200;

impl Postgres {
    pub(super) async fn list_records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        self.require_current("lists of jobs").await?;
        let (mut first, last) = Scope::Prefix(prefix).bounds();
        let mut records = Vec::new();
        loop {
            let limit = Argument::Number(RECORDS_PAGE as i64);
            let arguments = [Argument::Bytes(&first), Argument::Bytes(&last), limit];
            let statement = call("list_records", &arguments);
            let page: Vec<(String, String)> = self.connections.ask(&statement).await?;
            for (name, record) in &page {
                let name = text(name).and_then(|name| Name::new(&name).ok());
                records.push(name.zip(text(record)).ok_or_else(|| self.bad_row())?);
            }
            match records.last().filter(|_| page.len() == RECORDS_PAGE) {
                Some((name, _)) => first = [name.as_str().as_bytes(), &[0]].concat(),
                None => return Ok(records),
            }
        }
    }

    pub(super) async fn list_items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        let mut items: Vec<(Id, String)> = Vec::new();
        let mut has_more = self.is_current().await?;
        while has_more {
            let after = Argument::maybe(items.last().map(|(id, _)| Argument::Id(*id)));
            let arguments = [
                Argument::name(name),
                after,
                Argument::Number(ITEMS_PAGE as i64),
            ];
            let statement = call("list_items", &arguments);
            let page: Vec<(String, String)> = self.connections.ask(&statement).await?;
            has_more = page.len() == ITEMS_PAGE;
            for (id, record) in page {
                items.push(uuid(&id).zip(text(&record)).ok_or_else(|| self.bad_row())?);
            }
        }
        Ok(items)
    }

    pub(super) async fn delete_unchanged(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        if !self.is_current().await? {
            return Ok(());
        }
        let pairs = items.iter().map(|(id, record)| (*id, record.as_str()));
        let (ids, records): (Vec<_>, Vec<_>) = pairs.unzip();
        let arguments = [
            Argument::name(name),
            Argument::Ids(&ids),
            Argument::Texts(&records),
        ];
        self.perform("delete_items", &arguments).await
    }
}
