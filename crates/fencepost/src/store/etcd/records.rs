//! Records, which outlive a lock's entries: one for the lock, and one for each item.

use super::Etcd;
use super::layout::Layout;
use super::proto::{Compare, Op, Pair, Range, Span, Txn, TxnAnswer};
use crate::Result;
use crate::id::Id;
use crate::name::Name;
use crate::store::Reply;

/// A conditional change of one record.
#[derive(Clone, Copy)]
pub(super) struct RecordChange<'a> {
    pub(super) item: Option<Id>,
    pub(super) previous: Option<&'a str>,
    pub(super) record: Option<&'a str>,
}

impl Etcd {
    /// Writes the record if it is still `previous`, and otherwise reads it.
    pub(super) fn change_record(&self, name: &Name, change: RecordChange<'_>) -> Op {
        let key = self.layout.record(name, change.item);
        let unchanged = match change.previous {
            Some(previous) => Compare::holds(key.clone(), previous.into()),
            None => Compare::absent(key.clone()),
        };
        let write = match change.record {
            Some(record) => Op::put(key.clone(), record.into(), 0),
            None => Op::delete(key.clone()),
        };
        Op::txn(Txn {
            conditions: vec![unchanged],
            then: vec![write],
            otherwise: vec![Op::get(key)],
        })
    }

    /// Reads the answer to a transaction that checks the entry and then changes the record.
    pub(super) fn record_changed(
        &self,
        change: RecordChange<'_>,
        answer: TxnAnswer,
    ) -> Result<Reply> {
        if !answer.succeeded {
            return Ok(Reply::Absent);
        }
        let write = self.expected(answer.into_outcomes().txn())?;
        if write.succeeded {
            return Ok(Reply::Done);
        }
        let stored = self.record_in(self.expected(write.into_outcomes().pairs())?)?;
        Ok(match stored.as_deref() == change.record {
            true => Reply::Done,
            false => Reply::Record(stored),
        })
    }

    /// The record in the result of reading its key.
    pub(super) fn record_in(&self, mut pairs: Vec<Pair>) -> Result<Option<String>> {
        pairs.pop().map(|pair| self.text_of(pair)).transpose()
    }

    pub(super) async fn read_records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        let span = self.layout.records(prefix);
        self.read_texts(span, Layout::record_in).await
    }

    pub(super) async fn read_items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        self.read_texts(self.layout.items(name), Layout::item_in)
            .await
    }

    /// The records in `span`, each with what `parse` finds in its key.
    async fn read_texts<K>(
        &self,
        span: Span,
        parse: fn(&Layout, &[u8]) -> Option<K>,
    ) -> Result<Vec<(K, String)>> {
        let pairs = self.scan(Range::over(span), |_| true).await?;
        let record = |pair: Pair| match parse(&self.layout, &pair.key) {
            Some(key) => Ok((key, self.text_of(pair)?)),
            None => Err(self.unreadable(&pair.key)),
        };
        pairs.into_iter().map(record).collect()
    }

    pub(super) async fn delete_unchanged(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        let delete = |(id, text): &(Id, String)| {
            let key = self.layout.record(name, Some(*id));
            let unchanged = Compare::holds(key.clone(), text.as_str().into());
            Op::txn(Txn::when(vec![unchanged], vec![Op::delete(key)]))
        };
        let mut deletes = Txn::when(Vec::new(), items.iter().map(delete).collect());
        self.require_write_permission(&mut deletes);
        self.cluster.call(deletes).await?;
        Ok(())
    }

    fn text_of(&self, pair: Pair) -> Result<String> {
        String::from_utf8(pair.value).map_err(|_| self.unreadable(&pair.key))
    }
}
