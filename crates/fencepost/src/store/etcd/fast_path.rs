//! The fast path: one transaction with no nested ones, which costs the server less.
//!
//! It is tried when every request in a batch is a plain release, or takes a lock that this process
//! has just released. The requests share their conditions. If one fails, nothing has changed, and
//! the batch is sent again in the general form.

use super::error::Failure;
use super::plan::{Plan, Step, stored_key};
use super::proto::{Compare, Op, Outcomes, Txn};
use super::queue::OwnEntry;
use super::setup::Meta;
use super::values::{Entry, encode};
use super::{BATCH_LIMIT, Etcd, lease};
use crate::Result;
use crate::store::{NewEntry, Reply, Scope};

const _: () = assert!(2 * BATCH_LIMIT <= 128, "etcd takes no more operations");

impl Etcd {
    /// `None` if the batch does not qualify, or a condition failed.
    pub(super) async fn try_fast_path<'a>(
        &self,
        plans: &[Plan<'a>],
        meta: &Meta,
    ) -> Result<Option<Vec<Result<Step<'a>>>>, Failure> {
        let mut txn = Txn::when(vec![meta.unchanged.clone()], Vec::new());
        let mut extend = |plan| self.add_to_fast_path(&mut txn, plan, meta).is_some();
        if self.layout.etcdctl || !plans.iter().all(&mut extend) {
            return Ok(None);
        }
        let answer = self.cluster.call(txn).await?;
        if !answer.succeeded {
            return Ok(None);
        }
        let (revision, mut outcomes) = (answer.header.revision, answer.into_outcomes());
        let step = |plan| {
            self.fast_path_step(plan, &mut outcomes, revision, meta)
                .map(Ok)
        };
        Ok(Some(self.expected(plans.iter().map(step).collect())?))
    }

    /// Adds a request to `txn`, or returns `None` if it is unlikely to succeed there.
    fn add_to_fast_path(&self, txn: &mut Txn, plan: &Plan<'_>, meta: &Meta) -> Option<()> {
        match *plan {
            Plan::Add(new, assigned, _)
                if assigned.reuses_key(&new.key) && self.is_likely_free(new) =>
            {
                let (name, own) = (&new.key.name, stored_key(&new.key, Some(assigned)));
                let value = encode(&Entry::new(new, meta));
                txn.conditions
                    .push(Compare::empty(self.layout.queues(Scope::Lock(name))));
                txn.then.extend([
                    Op::range(self.markers(name)),
                    Op::put(self.layout.entry(&own), value, lease::number(new.lease)),
                ]);
            }
            Plan::Remove(key, assigned) if !assigned.may_have_delay => {
                let own = self.layout.entry(&stored_key(key, Some(assigned)));
                txn.conditions
                    .push(Compare::created_at(own.clone(), assigned.exact_revision()?));
                txn.then.push(Op::delete(own));
            }
            _ => return None,
        }
        Some(())
    }

    /// A watched lock has waiters. A caller that does not wait starts no watch, so for it the
    /// absence of one means nothing.
    fn is_likely_free(&self, new: &NewEntry) -> bool {
        !new.only_if_empty && self.watches.with_cache(&new.key.name, |_| ()).is_none()
    }

    fn fast_path_step<'a>(
        &self,
        plan: &Plan<'a>,
        outcomes: &mut Outcomes,
        revision: i64,
        meta: &Meta,
    ) -> Option<Step<'a>> {
        let step = match *plan {
            Plan::Add(new, assigned, _) => {
                self.slots.confirm(new.key.id, revision);
                let own = OwnEntry {
                    queued: self.queued(assigned, revision),
                    entry: Entry::new(new, meta),
                };
                Step::Added(&new.key.name, own, Vec::new(), outcomes.pairs()?)
            }
            Plan::Remove(key, _) => {
                self.slots.release(key, true);
                Step::Answered(Reply::Done)
            }
            _ => return None,
        };
        outcomes.skip()?;
        Some(step)
    }
}
