//! The mark: a JSON object beside the target, which changes only if it is still as it was read.

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Method;
use http::header::{CONTENT_TYPE, IF_MATCH, IF_NONE_MATCH};
use serde::{Deserialize, Serialize};

use super::object::{Object, READ_RIGHTS, WRITE_RIGHTS, after_silence};
use super::upload::Upload;
use crate::client::s3::{Call, code};
use crate::fence::{Mark, rule};
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result, Sequencer};

const FORMAT: i64 = 1;

/// How many landed writes a mark remembers, for writers that missed the reply.
const REMEMBERED: usize = 32;

#[derive(Clone)]
pub(super) struct Record {
    pub(super) mark: Mark,
    /// The latest write. It has landed, or it lands when anyone finishes it, or it is dead.
    pub(super) committed: Option<Upload>,
    pub(super) landed: Landed,
}

/// The writes before the committed one that are known to have landed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Landed {
    pub(super) count: u64,
    /// Oldest first.
    latest: Vec<String>,
}

impl Landed {
    pub(super) fn push(&mut self, write_id: String) {
        self.count += 1;
        self.latest.push(write_id);
        self.latest
            .drain(..self.latest.len().saturating_sub(REMEMBERED));
    }

    /// `None` if too many have landed to tell, since `count` was `since`.
    pub(super) fn has(&self, write_id: &str, since: u64) -> Option<bool> {
        let is_there = self.latest.iter().any(|id| id == write_id);
        let is_whole = self
            .count
            .checked_sub(since)
            .is_some_and(|new| new <= self.latest.len() as u64);
        (is_there || is_whole).then_some(is_there)
    }
}

impl Record {
    pub(super) fn new(mark: Mark) -> Self {
        let (committed, landed) = Default::default();
        Self {
            mark,
            committed,
            landed,
        }
    }
}

#[derive(Deserialize)]
struct Versioned {
    format: i64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: i64,
    lock: String,
    issuer: String,
    /// The token, as text for readers that would round it, and the grant id. `None` after a reset.
    grant: Option<(String, String)>,
    /// An ETag is a hash of the content, so no content may come twice.
    nonce: String,
    committed: Option<Upload>,
    landed: Landed,
}

#[derive(PartialEq)]
pub(super) enum Change {
    Made,
    NotMade,
    /// The condition failed, perhaps because an attempt whose reply was lost had made the change.
    Unknown,
}

pub(super) enum Unreadable {
    Damaged(Error),
    Newer(Error),
}

impl From<Unreadable> for Error {
    fn from((Unreadable::Damaged(error) | Unreadable::Newer(error)): Unreadable) -> Self {
        error
    }
}

impl Object {
    /// The mark and its ETag.
    pub(super) async fn read_mark(&self) -> Result<Option<(Record, String)>> {
        let found = self.fetch_mark().await?;
        found
            .map(|(body, etag)| Ok((self.parse_mark(&body)?, etag)))
            .transpose()
    }

    /// Like [`read_mark`](Self::read_mark), but fails unless the mark is this grant.
    pub(super) async fn held_mark(
        &self,
        sequencer: &Sequencer,
        action: &str,
    ) -> Result<(Record, String)> {
        let found = self.read_mark().await?;
        let allowed = rule::may_write(found.as_ref().map(|(record, _)| &record.mark), sequencer);
        allowed.map_err(|error| self.refused(error, action, sequencer))?;
        Ok(found.expect("the rule allows no write without a mark"))
    }

    pub(super) async fn fetch_mark(&self) -> Result<Option<(Bytes, String)>> {
        let (reply, _) = self
            .send(Call {
                key: &self.mark_key,
                ..Call::default()
            })
            .await?;
        match reply.status().as_u16() {
            200 => Ok(Some((reply.body().clone(), self.etag(&reply)?))),
            404 if code(&reply) == "NoSuchKey" => Ok(None),
            _ => Err(self.bucket.refusal(&reply, READ_RIGHTS)),
        }
    }

    pub(super) fn parse_mark(&self, body: &[u8]) -> Result<Record, Unreadable> {
        if let Ok(Versioned { format }) = serde_json::from_slice(body)
            && format > FORMAT
        {
            let mark = format_args!("the mark of {self}");
            return Err(Unreadable::Newer(fencepost_core::backend::newer_format(
                mark, format, FORMAT,
            )));
        }
        let parse = || {
            let stored = serde_json::from_slice::<Stored>(body)
                .ok()
                .filter(|stored| stored.format == FORMAT)?;
            let mark = Mark {
                name: Name::new(&stored.lock).ok()?,
                issuer: Issuer(Id::parse(&stored.issuer)?),
                grant: match stored.grant {
                    Some((token, grant)) => Some((token.parse().ok()?, Id::parse(&grant)?)),
                    None => None,
                },
            };
            Some(Record {
                mark,
                committed: stored.committed,
                landed: stored.landed,
            })
        };
        parse().ok_or_else(|| {
            let error = Error::new(
                ErrorKind::Unfit,
                format_args!("the mark of {self} is damaged"),
            );
            Unreadable::Damaged(
                error.hint(
                    "stop its holders, then replace it with `fencepost fence reset TARGET LOCK`",
                ),
            )
        })
    }

    /// `version` is the ETag that was read, or `None` if there was no mark.
    pub(super) async fn replace_mark(
        &self,
        record: &Record,
        version: Option<&str>,
    ) -> Result<Change> {
        let Record {
            mark,
            committed,
            landed,
        } = record.clone();
        let stored = Stored {
            format: FORMAT,
            lock: mark.lock().to_owned(),
            issuer: mark.issuer.to_string(),
            grant: mark
                .grant
                .map(|(token, grant)| (token.to_string(), grant.to_string())),
            nonce: Id::random().to_string(),
            committed,
            landed,
        };
        let body = serde_json::to_vec(&stored).expect("it has only strings and numbers");
        self.put_if(&self.mark_key, body.into(), version).await
    }

    async fn put_if(&self, key: &str, body: Bytes, version: Option<&str>) -> Result<Change> {
        let condition = version.map_or((IF_NONE_MATCH, "*"), |etag| (IF_MATCH, etag));
        let headers = &[condition, (CONTENT_TYPE, "application/json")];
        let call = Call {
            method: Method::PUT,
            key,
            headers,
            body,
            ..Call::default()
        };
        let (reply, repeated) = self.send(call).await?;
        match reply.status().as_u16() {
            200 => Ok(Change::Made),
            // A proxy may have repeated the request too, so callers read the mark again either way.
            412 | 404 if code(&reply) != "NoSuchBucket" => Ok(if repeated {
                Change::Unknown
            } else {
                Change::NotMade
            }),
            _ if repeated => Err(after_silence(self.bucket.refusal(&reply, WRITE_RIGHTS))),
            _ => Err(self.bucket.refusal(&reply, WRITE_RIGHTS)),
        }
    }

    /// Races writes to a scratch object, since some servers ignore conditions in silence.
    pub(super) async fn require_conditions(&self) -> Result<()> {
        let key = format!("{}-{}", self.mark_key, Id::random());
        let winners = async |version: Option<&str>| {
            let racers =
                (0..3).map(|_| self.put_if(&key, Id::random().to_string().into(), version));
            let changes = try_join_all(racers).await?;
            Ok::<_, Error>(
                changes
                    .iter()
                    .filter(|&change| *change == Change::Made)
                    .count(),
            )
        };
        let hold = async {
            let created = winners(None).await?;
            let read = self
                .require(
                    Call {
                        key: &key,
                        ..Call::default()
                    },
                    READ_RIGHTS,
                )
                .await?;
            let replaced = winners(Some(&self.etag(&read)?)).await?;
            let is_changed = self
                .require(
                    Call {
                        key: &key,
                        ..Call::default()
                    },
                    READ_RIGHTS,
                )
                .await?
                .body()
                != read.body();
            Ok::<_, Error>(created <= 1 && replaced <= 1 && is_changed)
        };
        let hold = hold.await;
        // Without the right to delete, the scratch object stays.
        drop(self.delete(&key).await);
        if hold? {
            return Ok(());
        }
        let cause = format!(
            "the server of {self} does not honour conditional writes, so it cannot be fenced"
        );
        Err(Error::new(ErrorKind::Unfit, cause)
            .hint("it must support If-Match and If-None-Match on PUT"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_may_have_been_forgotten_is_not_called_lost() {
        let mut landed = Landed::default();
        (0..REMEMBERED).for_each(|id| landed.push(id.to_string()));
        assert_eq!(
            [landed.has("0", 0), landed.has("x", 0)],
            [Some(true), Some(false)]
        );
        landed.push("last".into());
        assert_eq!(
            [landed.has("0", 0), landed.has("x", 1)],
            [None, Some(false)]
        );
        assert_eq!(Landed::default().has("x", 1), None);
    }
}
