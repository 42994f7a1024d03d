//! Sends a batch of requests as one transaction, on condition that the meta key is unchanged.

use std::collections::{HashMap, HashSet};
use std::slice;

use futures_util::future::join_all;

use super::Etcd;
use super::fault::{Fault, Reason};
use super::question::{Question, Step, stored};
use super::queue::Survey;
use super::roster::Member;
use super::wire::{Delete, Txn};
use crate::Result;
use crate::name::Name;
use crate::store::{Reply, Request};

/// etcd takes 128 operations by default, and counts a nested transaction's on top.
pub(super) const MAX_OPERATIONS: usize = 124;

/// The queues that a batch had to read, each once.
type Surveys<'a> = HashMap<&'a Name, Result<Survey>>;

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
            replies.extend(self.answer(part).await?);
            batch = rest;
        }
        Ok(replies)
    }

    async fn answer(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        Ok(match (self.together(batch).await, batch) {
            (Ok(replies), _) => replies,
            (Err(fault), [request]) => vec![self.recover(request, fault).await],
            (Err(fault), _) if fault.is_unreachable() && fault.reason != Reason::LeaseMissing => {
                return Err(fault.error);
            }
            // One ended lease or forbidden key makes etcd refuse the whole transaction.
            (Err(fault), _) => join_all(batch.iter().map(|one| self.alone(one, &fault))).await,
        })
    }

    async fn alone(&self, request: &Request, refusal: &Fault) -> Result<Reply> {
        match self.together(slice::from_ref(request)).await {
            Ok(mut replies) => match (request, self.expected(replies.pop())??) {
                // The batch may have been applied: see `recover`.
                (Request::Remove(_), Reply::Absent) if refusal.reason == Reason::NoSpace => {
                    Err(refusal.error.clone())
                }
                (_, reply) => Ok(reply),
            },
            Err(fault) => self.recover(request, fault).await,
        }
    }

    async fn recover(&self, request: &Request, fault: Fault) -> Result<Reply> {
        match (request, fault.reason) {
            (Request::Add(_), Reason::LeaseMissing) => Ok(Reply::LeaseEnded),
            // When full, older versions of etcd refuse every transaction, and still take plain deletes.
            (Request::Remove(key), Reason::NoSpace) => {
                if matches!(self.question(request), Question::Moot) {
                    return Ok(Reply::Absent);
                }
                let seat = self.seats.get(key.id);
                self.seats.spoil(key.id);
                let place = stored(key, seat);
                let delete = |key| self.cluster.call(Delete { key });
                let was_there = delete(self.layout.entry(&place)).await?.count > 0;
                // Without a tenure, the marker may be that of a revoked entry.
                if was_there && seat.is_some_and(|seat| seat.tenure().is_some()) {
                    delete(self.layout.marker(&place)).await?;
                }
                self.seats.leave(key, false);
                // The transaction that filled etcd is applied, and reported as refused all the same.
                was_there.then_some(Reply::Done).ok_or(fault.error)
            }
            _ => Err(fault.error),
        }
    }

    async fn together(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>, Fault> {
        let questions = Vec::from_iter(batch.iter().map(|request| self.question(request)));
        let mut meta = self.cached_meta().await?;
        if let Some(steps) = self.try_flat(&questions, &meta).await? {
            return Ok(self.finish_all(steps, meta.floor).await);
        }
        let answer = loop {
            let ops = questions
                .iter()
                .flat_map(|asked| self.operations(asked, &meta));
            let txn = Txn::when(vec![meta.unchanged.clone()], ops.collect());
            match self.cluster.call(txn).await? {
                answer if answer.succeeded => break answer,
                _ => meta = self.read_meta().await?.0,
            }
        };
        let (revision, mut outcomes) = (answer.header.revision, answer.into_outcomes());
        let step = |asked| self.step(asked, &mut outcomes, revision, &meta);
        let steps: Vec<_> = self.expected(questions.into_iter().map(step).collect())?;
        Ok(self.finish_all(steps, meta.floor).await)
    }

    async fn finish_all(&self, steps: Vec<Result<Step<'_>>>, floor: i64) -> Vec<Result<Reply>> {
        let surveys = self.surveys(&steps).await;
        let finish = |step| self.finish(step, &surveys, floor);
        join_all(steps.into_iter().map(finish)).await
    }

    async fn surveys<'a>(&self, steps: &[Result<Step<'a>>]) -> Surveys<'a> {
        let mut names = HashSet::new();
        for step in steps {
            if let Ok(Step::Unplaced(key, _)) = step {
                names.insert(&key.name);
            }
        }
        let surveys = Vec::from_iter(names.iter().map(|name| self.survey(name)));
        let surveys = join_all(surveys).await;
        names.into_iter().zip(surveys).collect()
    }

    async fn finish(
        &self,
        step: Result<Step<'_>>,
        surveys: &Surveys<'_>,
        floor: i64,
    ) -> Result<Reply> {
        match step? {
            Step::Answered(reply) => Ok(reply),
            Step::Placed(own, ahead) => {
                self.queued(&own, ahead.iter().map(Member::ahead).collect(), None, floor)
            }
            Step::Joined(name, own, others, markers) => {
                let survey = self.take_in(name, others, markers, Some(&own.member));
                self.place_in(&survey.await?, &own, floor)
            }
            Step::Unplaced(key, own) => {
                let survey = surveys[&key.name].as_ref().map_err(Clone::clone)?;
                match own.map_or_else(|| self.seek(key, survey), |own| Ok(Some(own)))? {
                    Some(own) => self.place_in(survey, &own, floor),
                    None => Ok(Reply::Absent),
                }
            }
            // Boxed, or each step of each batch would take its room.
            Step::Arm(key, own, delay) => Box::pin(self.arm(&key, own, delay))
                .await
                .map(Reply::done_if),
        }
    }
}
