//! Sends a batch of requests as one transaction, on condition that the meta key is unchanged.

use std::collections::{HashMap, HashSet};
use std::slice;

use futures_util::future::join_all;

use super::Etcd;
use super::error::{Failure, Reason};
use super::plan::{Plan, Step, stored_key};
use super::proto::{Delete, Op, Txn};
use super::queue::Snapshot;
use super::queue_cache::QueuedKey;
use crate::Result;
use crate::name::Name;
use crate::store::{Reply, Request};

/// etcd takes 128 operations by default, and counts a nested transaction's on top.
pub(super) const MAX_OPERATIONS: usize = 124;

/// The queues that a batch had to read, each once.
type Snapshots<'a> = HashMap<&'a Name, Result<Snapshot>>;

impl Etcd {
    pub(super) async fn answer_all(&self, mut batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let mut replies = Vec::with_capacity(batch.len());
        while !batch.is_empty() {
            let mut operations = 0;
            let fitting = batch.iter().take_while(|request| {
                operations += self.cost(request);
                operations <= MAX_OPERATIONS
            });
            let (part, rest) = batch.split_at(fitting.count());
            match self.answer(part).await {
                Ok(answered) => replies.extend(answered),
                Err(error) if replies.is_empty() => return Err(error),
                // The requests that have been answered need not be sent again.
                Err(error) => {
                    replies.extend(vec![Err(error); batch.len()]);
                    break;
                }
            }
            batch = rest;
        }
        Ok(replies)
    }

    async fn answer(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        Ok(match (self.send_together(batch).await, batch) {
            (Ok(replies), _) => replies,
            (Err(failure), [request]) => vec![self.recover(request, failure).await],
            (Err(failure), _)
                if failure.is_unreachable() && failure.reason != Reason::LeaseMissing =>
            {
                return Err(failure.error);
            }
            // One ended lease or forbidden key makes etcd refuse the whole transaction.
            (Err(failure), _) => {
                join_all(batch.iter().map(|one| self.send_alone(one, &failure))).await
            }
        })
    }

    /// Sends one request of a batch that etcd refused as a whole.
    async fn send_alone(&self, request: &Request, refusal: &Failure) -> Result<Reply> {
        match self.send_together(slice::from_ref(request)).await {
            Ok(mut replies) => match (request, self.expected(replies.pop())??) {
                // A full etcd may have applied the batch that it refused: see `recover`.
                (Request::Remove(_), Reply::Absent) if refusal.reason == Reason::NoSpace => {
                    Err(refusal.error.clone())
                }
                (_, reply) => Ok(reply),
            },
            Err(failure) => self.recover(request, failure).await,
        }
    }

    /// Turns the failure of a single request into its reply, where there is one.
    async fn recover(&self, request: &Request, failure: Failure) -> Result<Reply> {
        match (request, failure.reason) {
            (Request::Add(_), Reason::LeaseMissing) => Ok(Reply::LeaseEnded),
            // When full, older versions of etcd refuse every transaction, and still take plain deletes.
            (Request::Remove(key), Reason::NoSpace) => {
                let (entry, marker) = match self.plan(request) {
                    Plan::Remove(_, assigned) => {
                        self.slots.forbid_reuse(key.id);
                        let slot = stored_key(key, Some(assigned));
                        // If the revision is not known, the marker may belong to a revoked entry,
                        // and must stay.
                        let marker = assigned.exact_revision().map(|_| self.layout.marker(&slot));
                        (self.layout.entry(&slot), marker)
                    }
                    Plan::FindAndRemove(_) => {
                        let found = self.cluster.call(self.possible_keys(key)).await?;
                        match self.removal(key, found.pairs) {
                            Some(removal) => (removal.entry.key, removal.marker),
                            None => return Ok(Reply::Absent),
                        }
                    }
                    _ => return Ok(Reply::Absent),
                };
                let delete = |key| self.cluster.call(Delete { key });
                let was_there = delete(entry).await?.count > 0;
                if let Some(marker) = marker.filter(|_| was_there) {
                    delete(marker).await?;
                }
                self.slots.release(key, false);
                // The transaction that filled etcd is applied, and reported as refused all the same.
                was_there.then_some(Reply::Done).ok_or(failure.error)
            }
            _ => Err(failure.error),
        }
    }

    /// Sends the requests in one transaction, and then reads whatever that left open.
    async fn send_together(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>, Failure> {
        let plans = Vec::from_iter(batch.iter().map(|request| self.plan(request)));
        let mut meta = self.cached_meta().await?;
        if let Some(steps) = self.try_fast_path(&plans, &meta).await? {
            return Ok(self.finish_all(steps, meta.floor).await);
        }
        let answer = loop {
            let ops = plans.iter().flat_map(|plan| self.operations(plan, &meta));
            let mut txn = Txn::when(vec![meta.unchanged.clone()], ops.collect());
            if txn.then.iter().any(Op::is_txn) {
                self.require_write_permission(&mut txn);
            }
            match self.cluster.call(txn).await? {
                answer if answer.succeeded => break answer,
                _ => meta = self.read_meta().await?.0,
            }
        };
        let (revision, mut outcomes) = (answer.header.revision, answer.into_outcomes());
        let step = |plan| self.step(plan, &mut outcomes, revision, &meta);
        let steps: Vec<_> = self.expected(plans.into_iter().map(step).collect())?;
        Ok(self.finish_all(steps, meta.floor).await)
    }

    /// Older servers check no permissions inside a nested transaction. They do check both branches
    /// of the outer one, so this adds a deletion that changes nothing.
    pub(super) fn require_write_permission(&self, txn: &mut Txn) {
        txn.otherwise.push(Op::delete(self.layout.unused()));
    }

    async fn finish_all(&self, steps: Vec<Result<Step<'_>>>, floor: i64) -> Vec<Result<Reply>> {
        let snapshots = self.snapshots(&steps).await;
        let finish = |step| self.finish(step, &snapshots, floor);
        join_all(steps.into_iter().map(finish)).await
    }

    async fn snapshots<'a>(&self, steps: &[Result<Step<'a>>]) -> Snapshots<'a> {
        let mut names = HashSet::new();
        for step in steps {
            if let Ok(Step::NeedsQueue(key, _)) = step {
                names.insert(&key.name);
            }
        }
        let snapshots = Vec::from_iter(names.iter().map(|name| self.snapshot(name)));
        let snapshots = join_all(snapshots).await;
        names.into_iter().zip(snapshots).collect()
    }

    async fn finish(
        &self,
        step: Result<Step<'_>>,
        snapshots: &Snapshots<'_>,
        floor: i64,
    ) -> Result<Reply> {
        match step? {
            Step::Answered(reply) => Ok(reply),
            Step::Positioned(own, ahead) => self.queued_reply(
                &own,
                ahead.iter().map(QueuedKey::ahead).collect(),
                None,
                floor,
            ),
            Step::Added(name, own, others, markers) => {
                let snapshot = self.snapshot_of(name, others, markers, Some(&own.queued));
                self.position_in(&snapshot.await?, &own, floor)
            }
            Step::NeedsQueue(key, own) => {
                let snapshot = snapshots[&key.name].as_ref().map_err(Clone::clone)?;
                match own.map_or_else(|| self.find_by_grant(key, snapshot), |own| Ok(Some(own)))? {
                    Some(own) => self.position_in(snapshot, &own, floor),
                    None => Ok(Reply::Absent),
                }
            }
            // Boxed, to keep these rare cases out of the size of every batch's future.
            Step::SetDelay(key, own, delay) => Box::pin(self.set_delay(&key, own, delay))
                .await
                .map(Reply::done_if),
            Step::Change(key, pair, change) => Box::pin(self.change(key, pair, change)).await,
            Step::Remove(removal) => Box::pin(self.remove(removal)).await.map(Reply::done_if),
        }
    }
}
