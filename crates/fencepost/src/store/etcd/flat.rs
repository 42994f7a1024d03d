//! Takes locks that this process had last, and releases grants, with no nested transactions.
//!
//! That costs the server less. But all requests then share their conditions, so if one fails
//! nothing has changed, and the batch is sent in its usual form.

use super::fault::Fault;
use super::meta::Meta;
use super::question::{Question, Step, stored};
use super::queue::Own;
use super::values::{Entry, encode};
use super::wire::{Compare, Op, Outcomes, Txn};
use super::{BATCH_LIMIT, Etcd, lease};
use crate::Result;
use crate::store::{NewEntry, Reply, Scope};

const _: () = assert!(2 * BATCH_LIMIT <= 128, "etcd takes no more operations");

impl Etcd {
    /// `None` if nothing has changed.
    pub(super) async fn try_flat<'a>(
        &self,
        questions: &[Question<'a>],
        meta: &Meta,
    ) -> Result<Option<Vec<Result<Step<'a>>>>, Fault> {
        let mut txn = Txn::when(vec![meta.unchanged.clone()], Vec::new());
        let mut extend = |question| self.extend_flat(&mut txn, question, meta).is_some();
        if self.layout.etcdctl || !questions.iter().all(&mut extend) {
            return Ok(None);
        }
        let answer = self.cluster.call(txn).await?;
        if !answer.succeeded {
            return Ok(None);
        }
        let (revision, mut outcomes) = (answer.header.revision, answer.into_outcomes());
        let step = |question| {
            self.flat_step(question, &mut outcomes, revision, meta)
                .map(Ok)
        };
        Ok(Some(self.expected(questions.iter().map(step).collect())?))
    }

    /// `None` if the request is not likely to go through as it is.
    fn extend_flat(&self, txn: &mut Txn, question: &Question<'_>, meta: &Meta) -> Option<()> {
        match *question {
            Question::Add(new, seat, _) if seat.is_handed_down(&new.key) && self.is_calm(new) => {
                let (name, own) = (&new.key.name, stored(&new.key, Some(seat)));
                let value = encode(&Entry::new(new, meta));
                txn.conditions
                    .push(Compare::empty(self.layout.queues(Scope::Lock(name))));
                txn.then.extend([
                    Op::range(self.markers(name)),
                    Op::put(self.layout.entry(&own), value, lease::number(new.lease)),
                ]);
            }
            Question::Remove(key, Some(seat)) if !seat.may_be_armed => {
                let own = self.layout.entry(&stored(key, Some(seat)));
                txn.conditions
                    .push(Compare::created_at(own.clone(), seat.tenure()?));
                txn.then.push(Op::delete(own));
            }
            _ => return None,
        }
        Some(())
    }

    /// A caller that will not wait starts no watch, so nothing would show that its lock is busy.
    fn is_calm(&self, new: &NewEntry) -> bool {
        !new.only_if_empty && self.watches.with_roster(&new.key.name, |_| ()).is_none()
    }

    fn flat_step<'a>(
        &self,
        question: &Question<'a>,
        outcomes: &mut Outcomes,
        revision: i64,
        meta: &Meta,
    ) -> Option<Step<'a>> {
        let step = match *question {
            Question::Add(new, seat, _) => {
                self.seats.confirm(new.key.id, revision);
                let own = Own {
                    member: self.member(seat, revision),
                    entry: Entry::new(new, meta),
                };
                Step::Joined(&new.key.name, own, Vec::new(), outcomes.pairs()?)
            }
            Question::Remove(key, _) => {
                self.seats.leave(key, true);
                Step::Answered(Reply::Done)
            }
            _ => return None,
        };
        outcomes.skip()?;
        Some(step)
    }
}
