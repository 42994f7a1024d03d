//! Finds the store's schema, creates it, and migrates it.
//!
//! The schema has two numbers. Its *version* counts the migrations that it has had. Its *format*
//! rises only when a migration would break older clients, which then refuse the store.

use std::sync::atomic::Ordering;

use serde::Deserialize;
use tokio_postgres::error::SqlState;

use super::Postgres;
use super::calls::{call, uuid};
use super::connection::Failure;
use crate::store::{Reply, Request, damaged, newer_format};
use crate::{Error, ErrorKind, Issuer, Result};

const FORMAT: i64 = 1;

/// Never edit one that has been released. A change to [`FUNCTIONS`] needs a new one too, even
/// if it is empty.
const MIGRATIONS: [&str; 2] = [
    include_str!("sql/migrations/1.sql"),
    include_str!("sql/migrations/2.sql"),
];

/// Today's functions, which every migration ends by replacing. Clients call those that return
/// `json`. Older clients do too, so their names, arguments and answers must stay compatible until
/// [`FORMAT`] is raised.
const FUNCTIONS: &str = concat!(
    include_str!("sql/functions/common.sql"),
    include_str!("sql/functions/lease.sql"),
    include_str!("sql/functions/queue.sql"),
    include_str!("sql/functions/remove.sql"),
    include_str!("sql/functions/records.sql"),
    include_str!("sql/functions/list.sql"),
);

pub(super) const VERSION: usize = MIGRATIONS.len();

/// Creates or migrates the schema, like any command that takes a lock.
pub(super) const SET_UP: &str = "`fencepost run --store URL setup -- true`";

const OWNER: &str = "SELECT json_build_array(relowner::regrole, pg_has_role(relowner, 'MEMBER'))
    FROM pg_class WHERE oid = 'fencepost_store.store'::regclass;";

const IS_STANDBY: &str = "SELECT to_json(pg_is_in_recovery());";

pub(super) struct Schema {
    pub(super) issuer: Issuer,
    pub(super) version: usize,
}

#[derive(Deserialize)]
struct Description {
    format: i64,
    #[serde(default)]
    issuer: String,
    /// Version 1 does not give it.
    version: Option<usize>,
}

impl Postgres {
    /// `None` if the database has no store. It changes nothing.
    pub(super) async fn find_schema(&self) -> Result<Option<Schema>> {
        let rows = match self.connections.send(&call("describe", &[])).await {
            Ok(rows) => rows,
            Err(failure) if is_missing(&failure) => return Ok(None),
            Err(failure) => return Err(failure.into()),
        };
        let row = rows.first().map_or("", String::as_str);
        let description: Description = self.connections.parse(row)?;
        if description.format > FORMAT {
            return Err(newer_format(self, description.format, FORMAT));
        }
        let issuer = uuid(&description.issuer).ok_or_else(|| damaged(self, "it has no issuer"))?;
        let version = description.version.unwrap_or(1);
        self.version.store(version, Ordering::Relaxed);
        Ok(Some(Schema {
            issuer: Issuer(issuer),
            version,
        }))
    }

    pub(super) async fn find_or_create_schema(&self) -> Result<Schema> {
        if let Some(schema) = self.find_schema().await? {
            return Ok(schema);
        }
        self.migrate_from(0).await.map_err(|error| {
            let kind = error.kind();
            let error = error.wrap(kind, "cannot create schema fencepost_store");
            match kind {
                ErrorKind::Denied => error.hint(format_args!(
                    "first run {SET_UP} as a role that may create it"
                )),
                _ => error,
            }
        })
    }

    /// Migrates the schema if this role may, and no long reader is in the way. Locks work on every
    /// version, so it is no error if not.
    pub(super) async fn set_up(&self) -> Result<()> {
        let schema = self.find_or_create_schema().await?;
        if schema.version < VERSION && !self.connections.ask::<bool>(IS_STANDBY).await? {
            drop(self.upgrade(schema, "new features").await);
        }
        Ok(())
    }

    /// The answer to a request that a schema of version 1 has no function for, if it is one.
    pub(super) async fn answer_on_old_schema(&self, request: &Request) -> Result<Option<Reply>> {
        let purpose = match request {
            Request::WriteRecord { .. } => "job records",
            Request::Add(new) if new.value.is_some() => "values",
            Request::Move { .. } => "detached grants",
            Request::ReadRecord { item: Some(_), .. } if !self.is_current().await? => {
                return Ok(Some(Reply::Record(None)));
            }
            Request::SetWaited { .. } if !self.is_current().await? => return Ok(Some(Reply::Done)),
            _ => return Ok(None),
        };
        self.require_current(purpose).await.map(|()| None)
    }

    /// Whether the schema had had every migration when it was last read.
    pub(super) fn was_current(&self) -> bool {
        self.version.load(Ordering::Relaxed) >= VERSION
    }

    /// Whether the schema has had every migration. It changes nothing.
    pub(super) async fn is_current(&self) -> Result<bool> {
        if !self.was_current() {
            self.find_schema().await?;
        }
        Ok(self.was_current())
    }

    /// Migrates the schema, or says who must and why. `purpose` is a plural noun.
    pub(super) async fn require_current(&self, purpose: &str) -> Result<()> {
        if self.was_current() {
            return Ok(());
        }
        self.upgrade(self.find_or_create_schema().await?, purpose)
            .await
    }

    async fn upgrade(&self, mut schema: Schema, purpose: &str) -> Result<()> {
        while schema.version < VERSION {
            let (owner, may_migrate): (String, bool) = self.connections.ask(OWNER).await?;
            if !may_migrate {
                let cause = format!(
                    "{self} has schema version {}, and {purpose} need version {VERSION}",
                    schema.version
                );
                return Err(Error::new(ErrorKind::Denied, cause)
                    .hint(format_args!(
                        "as role {owner}, which owns it, run {SET_UP} once"
                    ))
                    .hint("older hosts keep locking afterwards, but upgrade all hosts of a job together"));
            }
            schema = self.migrate_from(schema.version).await.map_err(|error| {
                let kind = error.kind();
                error.wrap(kind, "cannot migrate schema fencepost_store")
            })?;
        }
        Ok(())
    }

    /// Returns a schema that is newer than `version`. Another client may have made it so.
    async fn migrate_from(&self, version: usize) -> Result<Schema> {
        let migrated = self.connections.transact(&script(version)).await;
        match (self.find_schema().await?, migrated) {
            (Some(schema), _) if schema.version > version => Ok(schema),
            (_, Err(failure)) => Err(failure.error),
            (_, Ok(_)) => Err(damaged(self, "a migration had no effect")),
        }
    }
}

/// One transaction that brings the schema from `version` up to date.
fn script(version: usize) -> String {
    let mut script = include_str!("sql/begin.sql").to_owned();
    for (number, migration) in (1..).zip(MIGRATIONS).skip(version) {
        script += &format!("INSERT INTO migrations VALUES ({number});\n{migration}");
    }
    script + FUNCTIONS + include_str!("sql/rights.sql")
}

fn is_missing(failure: &Failure) -> bool {
    failure.is(&SqlState::INVALID_SCHEMA_NAME) || failure.is(&SqlState::UNDEFINED_FUNCTION)
}
