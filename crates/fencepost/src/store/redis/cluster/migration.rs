//! Running a command while its slot moves from one primary to another.
//!
//! Redis then refuses a script unless one node has all its keys, and ours name keys that mostly do
//! not exist. So the script runs where its first key is, declares only that one, and does without
//! those that are on the other node. Nothing is written on the new node while the old one has a key
//! of the same name, which would make the operator's MIGRATE fail.

use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::{Arg, Cmd, Value, cmd};

use super::map::Redirect;
use super::{Cluster, exchange};
use crate::store::redis::layout::{ITEMS, RECORDS};
use crate::store::redis::node::Node;
use crate::store::redis::server::Command;
use crate::{Error, ErrorKind, Result};

/// A command, taken apart.
pub(super) struct Parts<'a> {
    script: Option<&'a [u8]>,
    pub(super) keys: Vec<&'a [u8]>,
    arguments: Vec<&'a [u8]>,
}

impl<'a> Parts<'a> {
    /// Every command but a script has one key, right after its name.
    pub(super) fn of(command: &'a Cmd) -> Self {
        let mut words = command.args_iter().filter_map(|word| match word {
            Arg::Simple(word) => Some(word),
            _ => None,
        });
        let (mut script, mut count) = (None, Some(1));
        if words.next() == Some(b"EVAL") {
            script = words.next();
            count = words
                .next()
                .and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        }
        Self {
            script,
            keys: words.by_ref().take(count.unwrap_or(0)).collect(),
            arguments: words.collect(),
        }
    }

    /// The script with one declared key. It sees `false` for each key that is not `usable`.
    fn with_one_key(&self, usable: &[bool]) -> Option<Cmd> {
        let script = [
            include_bytes!("../lua/one_key.lua").as_slice(),
            self.script?,
        ]
        .concat();
        let mut command = cmd("EVAL");
        command.arg((script, 1, *self.keys.first()?, self.keys.len()));
        for (&key, &usable) in self.keys.iter().zip(usable) {
            command.arg(if usable { key } else { &[] });
        }
        command.arg(&self.arguments);
        Some(command)
    }
}

impl Cluster {
    /// The answer may be another redirection.
    pub(super) async fn during_migration(
        &self,
        source: &Arc<Node>,
        command: &Arc<Cmd>,
    ) -> Result<Value> {
        let parts = Parts::of(command);
        let probe = |key: &&[u8]| exchange(source, cmd("PTTL").arg(*key).clone().into());
        let mut probes = try_join_all(parts.keys.iter().map(probe)).await?;
        let redirect = |probe| Redirect::of(probe, &source.server.endpoint);
        let on_source: Vec<_> = probes.iter().map(|it| redirect(it).is_none()).collect();
        let target = match probes.first().and_then(redirect) {
            None => None,
            Some(Redirect::Ask(target)) => Some(self.node(&target)),
            Some(_) => return Ok(probes.swap_remove(0)),
        };
        let usable: Vec<_> = on_source.iter().map(|&is| is == target.is_none()).collect();
        let is_record = |key: &[u8]| {
            [RECORDS, ITEMS]
                .iter()
                .any(|it| key.starts_with(it.as_bytes()))
        };
        if (parts.keys.iter().zip(&usable)).any(|(key, usable)| is_record(key) && !usable) {
            let cause = "a job's lock and its record are in a slot that is being moved";
            return Err(Error::new(ErrorKind::Unreachable, cause)
                .hint("if this lasts, finish the move with `redis-cli --cluster fix`"));
        }
        let command = parts
            .with_one_key(&usable)
            .map_or_else(|| command.clone(), Arc::new);
        match target {
            Some(target) => exchange(&target, Command::Asking(command)).await,
            None => exchange(source, Command::Plain(command)).await,
        }
    }
}
