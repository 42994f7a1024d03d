//! The fence's own connection: each statement has a time limit, and errors have the fence's kinds.

use std::time::Duration;

use fencepost_core::backend::{no_answer, with_retries};
use futures_util::FutureExt;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Error as Failure, Row};
use tokio::time::timeout;

use crate::client::mysql::{Database, explain};
use crate::fence::tables::stored::{kind_of, require_format};
use crate::id::Hex;
use crate::{Error, ErrorKind, Result};

/// Longer than the 5 s for which `fencepost_enter` can wait.
const REPLY_LIMIT: Duration = Duration::from_secs(8);

const NO_SUCH_PROCEDURE: u16 = 1305;
const TRIGGERS_NEED_SUPER: u16 = 1419;

pub(in crate::fence) struct Session<'a> {
    connection: Conn,
    database: &'a Database,
}

impl<'a> Session<'a> {
    pub(in crate::fence) async fn open(database: &'a Database) -> Result<Self> {
        let connection = with_retries(database, || database.connect()).await?;
        Ok(Self {
            connection,
            database,
        })
    }

    pub(super) async fn require_fence(&mut self) -> Result<()> {
        require_format(self.database, self.format().await?)
    }

    /// Fails if it has one of a newer format.
    pub(super) async fn has_fence(&mut self) -> Result<bool> {
        match self.format().await? {
            None => Ok(false),
            found => require_format(self.database, found).map(|()| true),
        }
    }

    async fn format(&mut self) -> Result<Option<i64>> {
        match self.rows("CALL fencepost_version()").await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            rows => Ok(rows?.pop()),
        }
    }

    pub(super) async fn run(&mut self, sql: &str) -> Result<()> {
        self.all_rows(sql).await.map(drop)
    }

    /// Runs a change that must not be repeated, and closes the connection.
    pub(super) async fn change(mut self, sql: &str) -> Result<()> {
        let changed = self
            .run(sql)
            .await
            .map_err(|error| match error.is_transient() {
                true => error
                    .wrap(ErrorKind::OutcomeUnknown, "the fence may have changed")
                    .hint("`fencepost fence show` gives its marks"),
                false => error,
            });
        self.close(changed).await
    }

    pub(in crate::fence) async fn rows<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>> {
        let rows = self.all_rows(sql).await?.into_iter().map(T::from_row_opt);
        rows.collect::<Result<_, _>>().map_err(|_| {
            let cause = format!(
                "the fence in {} is damaged: a row has values of the wrong type",
                self.database
            );
            Error::new(ErrorKind::Unfit, cause)
        })
    }

    /// Reads every result, since any statement but the first reports its error there.
    async fn all_rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        let query = async {
            let (mut results, mut rows) = (self.connection.query_iter(sql).await?, Vec::new());
            while !results.is_empty() {
                rows.extend(results.collect::<Row>().await?);
            }
            results.drop_result().await.map(|()| rows)
        };
        let reply = timeout(REPLY_LIMIT, query.boxed()).await;
        let reply = reply.map_err(|_| no_answer(self.database, REPLY_LIMIT))?;
        reply.map_err(|failure| self.explain(&failure))
    }

    /// Says goodbye, so that the server logs no aborted connection.
    pub(in crate::fence) async fn close<T>(self, outcome: Result<T>) -> Result<T> {
        drop(timeout(Duration::from_millis(500), self.connection.disconnect()).await);
        outcome
    }

    fn explain(&self, failure: &Failure) -> Error {
        let Failure::Server(error) = failure else {
            return explain(self.database, failure);
        };
        match (kind_of(&error.state), error.code) {
            (Some(kind), _) => {
                Error::new(kind, error.message.trim_start_matches("refused: ")).permanent()
            }
            (_, NO_SUCH_PROCEDURE) => Error::new(ErrorKind::NotFound, &error.message),
            (_, TRIGGERS_NEED_SUPER) => {
                let cause = format!(
                    "{} has a binary log, so this user may not create or drop triggers",
                    self.database
                );
                Error::new(ErrorKind::Denied, cause).hint(
                    "run this as a user with SUPER, or set log_bin_trust_function_creators = 1",
                )
            }
            (_, 1205) => explain(self.database, failure).permanent(),
            _ => explain(self.database, failure),
        }
    }
}

/// A literal that means the same under every `sql_mode` and character set.
pub(super) fn bytes(text: &str) -> String {
    format!("X'{}'", Hex(text.as_bytes()))
}
