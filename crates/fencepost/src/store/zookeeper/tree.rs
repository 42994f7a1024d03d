//! Reads and writes nodes on one session. Calls that are joined go out as one pipeline.

use std::collections::VecDeque;

use zookeeper_client::{
    self as zk, Client, CreateMode, MultiReadResult, MultiWriteError, MultiWriteResult, Stat,
};

use super::Zookeeper;
use super::error::{Failure, Outcome, found};
use crate::store::damaged;

/// Keeps a request for the longest paths below the servers' `jute.maxbuffer`.
const READS_AT_ONCE: usize = 250;

/// The server answers all sessions from one queue, so a long listing must leave room in it.
const REQUESTS_AT_ONCE: usize = 8;

/// How many times a write is tried while other clients change the nodes that it depends on.
pub(super) const MOST_CONFLICTS: usize = 16;

/// The store's nodes, as seen through one session.
pub(super) struct Tree<'a> {
    pub(super) store: &'a Zookeeper,
    pub(super) client: &'a Client,
}

#[derive(Clone, Copy)]
pub(super) enum Op<'a> {
    Exists(&'a str),
    Version(&'a str, i32),
    Create(&'a str, &'a [u8], CreateMode),
    Set(&'a str, &'a [u8]),
    Delete(&'a str),
}

/// How a transaction ended. The numbers say which operation made it fail.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Commit {
    Done,
    Missing(usize),
    /// The node to create exists, or the one to delete has children.
    Taken(usize),
    Outdated,
}

pub(super) type Data = (Vec<u8>, Stat);

/// The upper half of a zxid, which counts the elections so far.
pub(super) fn epoch(zxid: i64) -> i64 {
    zxid >> 32
}

impl Tree<'_> {
    pub(super) async fn commit(&self, ops: &[Op<'_>]) -> Outcome<Commit> {
        Ok(self.write(ops).await?.err().unwrap_or(Commit::Done))
    }

    /// Commits a transaction. Returns the result of each operation, or why it was refused.
    pub(super) async fn write(
        &self,
        ops: &[Op<'_>],
    ) -> Outcome<Result<Vec<MultiWriteResult>, Commit>> {
        let mut writer = self.client.new_multi_writer();
        for &op in ops {
            match op {
                Op::Exists(path) => writer.add_check_version(path, -1),
                Op::Version(path, version) => writer.add_check_version(path, version),
                Op::Create(path, data, mode) => {
                    writer.add_create(path, data, &mode.with_acls(self.store.acls()))
                }
                Op::Set(path, data) => writer.add_set_data(path, data, None),
                Op::Delete(path) => writer.add_delete(path, None),
            }?;
        }
        match writer.commit().await {
            Ok(results) => Ok(Ok(results)),
            Err(MultiWriteError::OperationFailed { index, source }) => match source {
                zk::Error::NoNode => Ok(Err(Commit::Missing(index))),
                zk::Error::NodeExists | zk::Error::NotEmpty => Ok(Err(Commit::Taken(index))),
                zk::Error::BadVersion => Ok(Err(Commit::Outdated)),
                _ => Err(source.into()),
            },
            Err(MultiWriteError::RequestFailed { source }) => Err(source.into()),
        }
    }

    /// A transaction that changes nothing. A quorum logs it, so later reads on this session see
    /// all that was committed before. `sync` would be answered by a deposed leader too.
    pub(super) async fn barrier(&self) -> Outcome<()> {
        let home = Op::Exists(&self.store.layout.home);
        self.commit(&[home]).await.map(drop)
    }

    /// Whether the server is surely on its own. It is a [`barrier`](Self::barrier) too.
    ///
    /// `/zookeeper/config` cannot tell: it may be empty on an ensemble that grew from one server.
    pub(super) async fn is_standalone(&self) -> Outcome<bool> {
        let clock = self.store.layout.clock();
        let written = found(self.client.set_data(&clock, &[], None).await)?;
        Ok(written.is_some_and(|stat| epoch(stat.mzxid) == 0))
    }

    /// Sends a barrier without waiting for it. Later requests on this session queue behind it.
    pub(super) fn send_barrier(&self) -> Outcome<()> {
        let mut writer = self.client.new_multi_writer();
        writer.add_check_version(&self.store.layout.home, -1)?;
        // The driver sends a request when it is made, not when it is awaited.
        drop(writer.commit());
        Ok(())
    }

    /// Sends the requests that create a folder's bucket, for the next request to follow in the
    /// same round trip. That one finds out if they failed.
    pub(super) fn send_bucket(&self, folder: &str) {
        let options = CreateMode::Persistent.with_acls(self.store.acls());
        let bucket = folder.rsplit_once('/').map_or(folder, |(bucket, _)| bucket);
        for path in [&self.store.layout.locks(), bucket] {
            drop(self.client.create(path, &[], &options));
        }
    }

    /// Creates the missing nodes above `path`.
    pub(super) async fn create_parents(&self, path: &str, mode: CreateMode) -> Outcome<()> {
        let parents = path.match_indices('/').skip(1).map(|(at, _)| &path[..at]);
        let mut missing = Vec::new();
        // From below, since the nodes further up may not be ours to read or write.
        for parent in Vec::from_iter(parents).into_iter().rev() {
            match self.client.check_stat(parent).await {
                Ok(None) => missing.push(parent),
                // Since ZooKeeper 3.8.4, that is the answer for a node that we may not read.
                Ok(Some(_)) | Err(zk::Error::NoAuth) => break,
                Err(error) => return Err(error.into()),
            }
        }
        for parent in missing.into_iter().rev() {
            self.commit(&[Op::Create(parent, &[], mode)]).await?;
        }
        Ok(())
    }

    /// Deletes a lock's folder if it is empty. If this fails, the server does it a minute later.
    pub(super) async fn prune(&self, folder: &str) {
        // Another tool's folder may be a node that it relies on.
        if self.store.layout.is_native() {
            drop(self.client.delete(folder, None).await);
        }
    }

    pub(super) async fn data(&self, path: &str) -> Outcome<Option<Data>> {
        found(self.client.get_data(path).await)
    }

    pub(super) async fn children(&self, path: &str) -> Outcome<Vec<String>> {
        Ok(found(self.client.list_children(path).await)?.unwrap_or_default())
    }

    /// A node's children and then two nodes' data, in one request.
    pub(super) async fn children_then(
        &self,
        parent: &str,
        paths: [&str; 2],
    ) -> Outcome<(Vec<String>, [Option<Data>; 2])> {
        let mut reader = self.client.new_multi_reader();
        reader.add_get_children(parent)?;
        paths
            .iter()
            .try_for_each(|path| reader.add_get_data(path))?;
        let results = <[_; 3]>::try_from(reader.commit().await?);
        let [children, first, second] = results.map_err(|_| self.unexpected_reply())?;
        let data = [self.data_in(first)?, self.data_in(second)?];
        Ok((self.children_in(children)?, data))
    }

    pub(super) async fn data_of_each(&self, paths: &[String]) -> Outcome<Vec<Option<Data>>> {
        let results = self.read(paths, zk::MultiReader::add_get_data).await?;
        results.into_iter().map(|each| self.data_in(each)).collect()
    }

    /// In other tools' parts of the tree, what this client may not read counts as empty.
    pub(super) async fn children_of_each(&self, paths: &[String]) -> Outcome<Vec<Vec<String>>> {
        let results = self.read(paths, zk::MultiReader::add_get_children).await?;
        let is_native = self.store.layout.is_native();
        let children = |result| match result {
            MultiReadResult::Error {
                err: zk::Error::NoAuth,
            } if !is_native => Ok(Vec::new()),
            result => self.children_in(result),
        };
        results.into_iter().map(children).collect()
    }

    fn data_in(&self, result: MultiReadResult) -> Outcome<Option<Data>> {
        match result {
            MultiReadResult::Data { data, stat } => Ok(Some((data, stat))),
            MultiReadResult::Error { err } => found(Err(err)),
            _ => Err(self.unexpected_reply()),
        }
    }

    fn children_in(&self, result: MultiReadResult) -> Outcome<Vec<String>> {
        match result {
            MultiReadResult::Children { children } => Ok(children),
            MultiReadResult::Error { err } => found(Err(err)).map(Option::unwrap_or_default),
            _ => Err(self.unexpected_reply()),
        }
    }

    fn unexpected_reply(&self) -> Failure {
        self.damaged("its answer does not match the request")
    }

    pub(super) fn damaged(&self, what: impl std::fmt::Display) -> Failure {
        damaged(self.store, what).into()
    }

    /// The error for a write that met [`MOST_CONFLICTS`] conflicts in a row. The caller may retry.
    pub(super) fn contended(&self, path: &str) -> Failure {
        Failure::Contended(path.to_owned())
    }
}

impl<'a> Tree<'a> {
    async fn read(
        &self,
        paths: &[String],
        add: fn(&mut zk::MultiReader<'a>, &str) -> Result<(), zk::Error>,
    ) -> Outcome<Vec<MultiReadResult>> {
        let mut results = Vec::with_capacity(paths.len());
        let mut replies = VecDeque::new();
        for chunk in paths.chunks(READS_AT_ONCE) {
            let mut reader = self.client.new_multi_reader();
            chunk.iter().try_for_each(|path| add(&mut reader, path))?;
            replies.push_back(reader.commit());
            if replies.len() == REQUESTS_AT_ONCE
                && let Some(oldest) = replies.pop_front()
            {
                results.extend(oldest.await?);
            }
        }
        for reply in replies {
            results.extend(reply.await?);
        }
        let is_whole = results.len() == paths.len();
        is_whole
            .then_some(results)
            .ok_or_else(|| self.unexpected_reply())
    }
}
