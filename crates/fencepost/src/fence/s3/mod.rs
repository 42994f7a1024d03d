//! The fence for one object in a bucket.
//!
//! S3 cannot check one object and replace another in one step. So a write is a multipart upload,
//! which is committed to the mark and only then completed. Whoever enters completes what it finds there.
//!
//! | File | Job |
//! |---|---|
//! | `mark` | The mark, a small object that changes only by `If-Match` |
//! | `upload` | Sends parts, and finds out whether an upload has landed |
//! | `fenced` | A holder's reads and writes |
//! | `object` | Requests, with their retries and time limits |

mod fenced;
mod mark;
mod object;
mod upload;

use std::sync::Arc;

use async_trait::async_trait;

use self::fenced::FencedObject;
use self::mark::{Change, Record};
pub(super) use self::object::Object;
use super::traits::Sealed;
use super::{Entered, Fence, Mark, rule};
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result, Sequencer};

#[derive(Debug)]
struct S3Fence(Arc<Object>);

pub(super) fn is_url(target: &str) -> bool {
    target
        .get(..5)
        .is_some_and(|start| start.eq_ignore_ascii_case("s3://"))
}

pub(super) fn open(url: &str) -> Result<Box<dyn Fence>> {
    Ok(Box::new(S3Fence(Arc::new(Object::new(url)?))))
}

impl S3Fence {
    async fn move_mark(&self, sequencer: &Sequencer) -> Result<Record> {
        let object = &self.0;
        loop {
            let found = object.read_mark().await?;
            let (earlier, version) = found.unzip();
            let allowed = rule::may_enter(earlier.as_ref().map(|record| &record.mark), sequencer);
            allowed.map_err(|error| object.refused(error, "entry to", sequencer))?;
            let record = match earlier {
                Some(record) if record.mark == Mark::of(sequencer) => return Ok(record),
                Some(record) => Record {
                    mark: Mark::of(sequencer),
                    ..record
                },
                None => object
                    .require_conditions()
                    .await
                    .map(|()| Record::new(Mark::of(sequencer)))?,
            };
            // After a lost reply, the next read finds this grant.
            if object.replace_mark(&record, version.as_deref()).await? == Change::Made {
                return Ok(record);
            }
        }
    }
}

impl Sealed for S3Fence {}

#[async_trait]
impl Fence for S3Fence {
    fn kind(&self) -> &'static str {
        "s3"
    }

    async fn probe(&self) -> Result<()> {
        self.0.read_mark().await.map(drop)
    }

    async fn enter(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        // The holder may read with any client, so the last commit must be visible first.
        if let Some(upload) = self.move_mark(sequencer).await?.committed {
            self.0.finish(&upload).await?;
        }
        Ok(Box::new(FencedObject::new(
            self.0.clone(),
            sequencer.clone(),
        )))
    }

    async fn resume(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        self.0.held_mark(sequencer, "access to").await?;
        Ok(Box::new(FencedObject::new(
            self.0.clone(),
            sequencer.clone(),
        )))
    }

    async fn marks(&self) -> Result<Vec<Mark>> {
        Ok(Vec::from_iter(
            self.0.read_mark().await?.map(|(record, _)| record.mark),
        ))
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        let (object, given) = (&self.0, lock.map(Name::new).transpose()?);
        loop {
            let (body, version) = object.fetch_mark().await?.unzip();
            let earlier = match body.map(|body| object.parse_mark(&body)).transpose() {
                Err(mark::Unreadable::Damaged(_)) if given.is_some() => None,
                earlier => earlier?,
            };
            let name = given
                .clone()
                .or(earlier.as_ref().map(|record| record.mark.name.clone()));
            let name = name.ok_or_else(|| {
                Error::invalid(format_args!("{object} has no mark to take the lock from"))
                    .hint("check TARGET, or name the lock: `fencepost fence reset TARGET LOCK`")
            })?;
            if version.is_none() {
                object.require_conditions().await?;
            }
            let mark = Mark {
                name,
                issuer,
                grant: None,
            };
            let record = Record {
                mark: mark.clone(),
                ..earlier.unwrap_or(Record::new(mark.clone()))
            };
            let change = object.replace_mark(&record, version.as_deref()).await;
            match change.map_err(|error| object.unconfirmed(error, "the reset of"))? {
                Change::Made => return Ok(()),
                Change::NotMade => {}
                Change::Unknown if self.marks().await? == [mark] => return Ok(()),
                // To reset again could undo an entry that came after the first.
                Change::Unknown => {
                    let cause = format!(
                        "the reset of {object} was not confirmed, and its mark has moved since"
                    );
                    return Err(Error::new(ErrorKind::OutcomeUnknown, cause));
                }
            }
        }
    }

    async fn find_owner<'a>(&self, sequencers: &'a [Sequencer]) -> Result<Option<&'a Sequencer>> {
        if sequencers.len() < 2 {
            return Ok(None);
        }
        Ok(super::owner_among(self.marks().await?.first(), sequencers))
    }
}
