//! A lease row in MySQL, and the floor. Each contender has a connection.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder};

use super::{Client, Contender, System, pause_before_polling};
use crate::servers::Site;

const SET_UP: &str = "CREATE TABLE IF NOT EXISTS leases
    (name VARBINARY(100) PRIMARY KEY, token BIGINT NOT NULL, ends DATETIME(6))";
const ADD: &str = "INSERT IGNORE INTO leases VALUES (?, 0, NULL)";
/// `LAST_INSERT_ID` brings the token back with no second statement.
const TAKE: &str = "UPDATE leases
    SET token = LAST_INSERT_ID(token + 1), ends = UTC_TIMESTAMP(6) + INTERVAL ? SECOND
    WHERE name = ? AND (ends IS NULL OR ends < UTC_TIMESTAMP(6))";
const RELEASE: &str = "UPDATE leases SET ends = NULL WHERE name = ? AND token = ?";
const WRITE: &str = "UPDATE leases SET token = token + 1 WHERE name = ?";

pub(super) struct Mysql {
    system: System,
    options: Opts,
    ttl: Duration,
}

impl Mysql {
    pub(super) fn new(system: System, site: &Site, ttl: Duration) -> Result<Self> {
        let url = site.url.split('?').next().unwrap_or_default();
        let options = OptsBuilder::from_opts(Opts::from_url(url)?).prefer_socket(false);
        Ok(Self {
            system,
            options: options.into(),
            ttl,
        })
    }
}

#[async_trait]
impl Client for Mysql {
    async fn contender(&self, lock: &str) -> Result<Box<dyn Contender>> {
        let mut connection = Conn::new(self.options.clone()).await?;
        connection.query_drop(SET_UP).await?;
        connection.exec_drop(ADD, (lock,)).await?;
        let row = Row {
            connection,
            name: lock.to_owned(),
        };
        Ok(match self.system {
            System::LeaseRow => Box::new(LeaseRow {
                row,
                seconds: self.ttl.as_secs(),
                token: 0,
            }),
            _ => Box::new(row),
        })
    }
}

struct Row {
    connection: Conn,
    name: String,
}

#[async_trait]
impl Contender for Row {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        self.release().await.map(|()| None)
    }

    async fn release(&mut self) -> Result<()> {
        Ok(self.connection.exec_drop(WRITE, (&self.name,)).await?)
    }
}

struct LeaseRow {
    row: Row,
    seconds: u64,
    token: i64,
}

#[async_trait]
impl Contender for LeaseRow {
    async fn acquire(&mut self) -> Result<Option<i64>> {
        let Row { connection, name } = &mut self.row;
        loop {
            connection.exec_drop(TAKE, (self.seconds, &*name)).await?;
            if connection.affected_rows() == 1 {
                self.token = connection.last_insert_id().unwrap_or(0).try_into()?;
                return Ok(Some(self.token));
            }
            pause_before_polling().await;
        }
    }

    async fn release(&mut self) -> Result<()> {
        let Row { connection, name } = &mut self.row;
        connection.exec_drop(RELEASE, (&*name, self.token)).await?;
        ensure!(connection.affected_rows() == 1, "the lease was lost");
        Ok(())
    }
}
