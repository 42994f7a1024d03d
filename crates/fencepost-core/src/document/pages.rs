//! A scan of one group of documents.

use super::engine::{Shared, vanished};
use super::{Document, Key};
use crate::Result;

/// A step of a scan waits for so many rounds of reads. A sweep may have only a moment, and must get
/// some of its work done in that.
const ROUNDS: usize = 2;

pub(super) struct Pages<'a> {
    engine: &'a Shared,
    group: &'a str,
    /// `None` after the last page.
    cursor: Option<Option<String>>,
    /// Keys that were listed without their documents.
    unread: Vec<Key>,
}

impl Shared {
    pub(super) fn pages<'a>(&'a self, group: &'a str) -> Pages<'a> {
        Pages {
            engine: self,
            group,
            cursor: Some(None),
            unread: Vec::new(),
        }
    }
}

impl Pages<'_> {
    /// Some more documents, all of them read during this call.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<(Key, Document)>>> {
        let (engine, mut documents) = (self.engine, Vec::new());
        if self.unread.is_empty() {
            let Some(cursor) = self.cursor.take() else {
                return Ok(None);
            };
            let page = engine.store.scan(self.group, cursor.as_deref()).await;
            let page = page.map_err(vanished)?;
            self.cursor = page.next.map(Some);
            for (key, listed) in page.documents {
                match listed {
                    _ if key.group() != self.group => {}
                    Some(document) => documents.push((key, document)),
                    None => self.unread.push(key),
                }
            }
        }
        let most = engine.properties.concurrency.saturating_mul(ROUNDS);
        let mut reads = Vec::new();
        for key in self.unread.drain(..most.min(self.unread.len())) {
            reads.push(async move { Ok(engine.get(&key).await?.map(|found| (key, found))) });
        }
        documents.extend(engine.each(reads).await?.into_iter().flatten());
        Ok(Some(documents))
    }
}
