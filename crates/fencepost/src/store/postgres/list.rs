//! Lists entries, and revokes one that was listed.

use std::time::Duration;

use serde::Deserialize;

use super::Postgres;
use super::calls::{Argument, Returned, call, entry_key, text};
use crate::id::Id;
use crate::name::Name;
use crate::store::{Listed, Owner, Scope};
use crate::{Mode, Result, Token};

#[derive(Deserialize)]
struct ListedRow {
    name: String,
    id: String,
    mode: String,
    token: i64,
    host: String,
    pid: u32,
    age_ms: u64,
    delay_ms: Option<u64>,
    // A schema of version 1 gives none of these.
    value: Option<String>,
    waited_ms: Option<u64>,
    lease_left_ms: Option<u64>,
}

impl Postgres {
    pub(super) async fn list_entries(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        let (first, last) = scope.bounds();
        let list = call("list", &[Argument::Bytes(&first), Argument::Bytes(&last)]);
        let rows: Vec<ListedRow> = self.connections.ask(&list).await?;
        let listing: Option<_> = rows.into_iter().map(ListedRow::into_listed).collect();
        listing.ok_or_else(|| self.bad_row())
    }

    pub(super) async fn revoke_entry(&self, name: &Name, handle: &str) -> Result<bool> {
        let Some(id) = Id::parse(handle) else {
            return Ok(false);
        };
        let revoke = call("revoke_entry", &[Argument::name(name), Argument::Id(id)]);
        Ok(matches!(
            self.connections.ask(&revoke).await?,
            Returned::Done
        ))
    }
}

impl ListedRow {
    fn into_listed(self) -> Option<Listed> {
        let key = entry_key(&self.name, &self.id)?;
        let is_live = self.delay_ms.is_none();
        let value = match self.value.filter(|_| is_live) {
            Some(value) => Some(text(&value)?.into()),
            None => None,
        };
        Some(Listed {
            name: key.name,
            handle: key.id.to_string(),
            mode: Mode::from_code(&self.mode)?,
            token: Some(Token::new(self.token)?),
            owner: Some(Owner {
                host: text(&self.host)?.into(),
                pid: self.pid,
            }),
            age: Some(Duration::from_millis(self.age_ms)),
            value,
            waited: Duration::from_millis(self.waited_ms.unwrap_or(0)),
            lease_left: self
                .lease_left_ms
                .filter(|_| is_live)
                .map(Duration::from_millis),
            delay: self.delay_ms.map(Duration::from_millis),
            foreign: false,
        })
    }
}
