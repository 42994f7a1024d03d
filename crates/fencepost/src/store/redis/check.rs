//! Making sure that a new connection leads to the kind of server that the URL names.

use std::collections::HashMap;

use futures_util::future::join4;
use redis::{FromRedisValue, Value, cmd};

use super::identity::Identity;
use super::server::{Command, OpenConnection, Role, Server};
use super::url::Login;
use crate::{Error, ErrorKind, Result};

impl Server {
    /// Selects the database, and checks that this is a primary that no other node leads to.
    pub(super) async fn check(
        &self,
        connection: &OpenConnection,
        login: Option<&Login>,
    ) -> Result<()> {
        let send = |command: Option<Command>| async move {
            match command {
                Some(command) => self.call(connection.session.clone(), command).await?,
                None => Ok(Value::Nil),
            }
        };
        let database = self.settings.layout.database;
        // RESP2 has not logged in yet. RESP3 has, but HELLO accepts any password if none is set.
        let auth = login.map(|it| cmd("AUTH").arg(&it.user).arg(&it.password).clone().into());
        let select = (database != 0 && !matches!(self.role, Role::Sentinel))
            .then(|| cmd("SELECT").arg(database).clone().into());
        let info = (self.settings.is_redlock()).then(|| cmd("INFO").arg("server").clone().into());
        let (auth, hello, select, info) = join4(
            send(auth),
            send(Some(Command::Hello)),
            send(select),
            send(info),
        )
        .await;
        self.check_role(auth.and(hello)?)?;
        select?;
        if !self.settings.is_redlock() {
            return Ok(());
        }
        let info = match info {
            Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
            info => String::from_redis_value(info.unwrap_or(Value::Nil)).ok(),
        };
        let identity = Identity {
            peer: connection.peer,
            run_id: info.and_then(|info| fields(&info).remove("run_id")),
        };
        self.identities.insert(&self.endpoint, identity);
        self.identities.check(&self.endpoint)
    }

    fn check_role(&self, hello: Value) -> Result<()> {
        let hello = HashMap::<String, Value>::from_redis_value(hello).unwrap_or_default();
        let field = |name| String::from_redis_value_ref(hello.get(name)?).ok();
        let is = |kind, what| Error::new(kind, format_args!("{self} is {what}"));
        let mode = field("mode");
        let is_member = mode.as_deref() == Some("cluster");
        match (&self.role, mode.as_deref()) {
            (Role::Sentinel, Some("sentinel")) => return Ok(()),
            (Role::Sentinel, _) => {
                return Err(is(ErrorKind::Unfit, "not a Sentinel")
                    .hint("list the Sentinels, whose port is mostly 26379; or use redis://"));
            }
            (_, Some("sentinel")) => {
                return Err(is(ErrorKind::Unfit, "a Sentinel, which stores no keys")
                    .hint("write redis+sentinel://HOST:PORT,HOST:PORT/SERVICE"));
            }
            _ => {}
        }
        let in_cluster = *self.settings.layout.in_cluster.get_or_init(|| is_member);
        match (is_member, field("role").as_deref()) {
            (true, _) if in_cluster => Ok(()),
            (true, _) => Err(is(ErrorKind::Unfit, "part of a cluster")
                .hint("write redis+cluster://HOST:PORT,HOST:PORT")),
            (false, _) if in_cluster => {
                Err(is(ErrorKind::Unfit, "not part of a cluster")
                    .hint("use redis:// for one server"))
            }
            (_, Some("replica")) => Err(is(ErrorKind::Unreachable, "a replica")
                .hint("locks need a primary; unless a failover is under way, change the URL")),
            _ => Ok(()),
        }
    }
}

/// The `name:value` lines of an answer to INFO.
pub(super) fn fields(info: &str) -> HashMap<String, String> {
    let pairs = info.lines().filter_map(|line| line.split_once(':'));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
