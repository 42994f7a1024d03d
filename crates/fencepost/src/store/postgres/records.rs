//! Lists and deletes item records. Single records are read and written in batches.

use super::Postgres;
use super::calls::{Argument, call, text, uuid};
use crate::Result;
use crate::id::Id;
use crate::name::Name;
use crate::store::{Reply, Request};

const PAGE: usize = 1000;

impl Postgres {
    pub(super) async fn list_items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        let mut items: Vec<(Id, String)> = Vec::new();
        let mut has_more = self.is_current().await?;
        while has_more {
            let after = Argument::maybe(items.last().map(|(id, _)| Argument::Id(*id)));
            let arguments = [Argument::name(name), after, Argument::Number(PAGE as i64)];
            let statement = call("list_items", &arguments);
            let page: Vec<(String, String)> = self.connections.ask(&statement).await?;
            has_more = page.len() == PAGE;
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

    /// The answer to a request that a schema of version 1 has no function for, if it is one.
    pub(super) async fn answer_on_old_schema(&self, request: &Request) -> Result<Option<Reply>> {
        match request {
            Request::WriteRecord { .. } => self.require_current().await.map(|()| None),
            Request::ReadRecord { item: Some(_), .. } if !self.is_current().await? => {
                Ok(Some(Reply::Record(None)))
            }
            _ => Ok(None),
        }
    }
}
