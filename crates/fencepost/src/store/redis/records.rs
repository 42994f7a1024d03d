//! Records, stored as `FORMAT RESERVED VERSION +TEXT`. A tombstone has `-` in place of `+TEXT`.
//!
//! One server compares and replaces a record in one script. On Redlock, the highest version on a
//! majority counts. A writer reserves its version on a majority before it writes, so that a write
//! that reached one node and was never acknowledged cannot tie with a later one. A lock's items
//! take their versions from the counter in its own record, which is never deleted there.

use std::fmt;

use futures_util::future::try_join_all;

use super::Redis;
use super::layout::{FORMAT, RECORDS, parse_versioned};
use super::quorum::{Verdict, Votes};
use crate::Result;
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, Reply};

/// Lua compares versions as doubles.
const VERSIONS: u64 = 1 << 53;

const RECORDS_PER_READ: usize = 256;

/// One node's copy of a record. The default stands for a node that has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Stored {
    pub(super) reserved: u64,
    pub(super) version: u64,
    pub(super) text: Option<String>,
}

impl Stored {
    fn read(fields: &str) -> Option<Self> {
        let mut fields = fields.splitn(3, ' ');
        let mut number = || {
            fields
                .next()?
                .parse()
                .ok()
                .filter(|&number| number < VERSIONS)
        };
        Some(Self {
            reserved: number()?,
            version: number()?,
            text: match fields.next()? {
                "-" => None,
                content => Some(content.strip_prefix('+')?.to_owned()),
            },
        })
    }

    /// The copy with the highest rank counts. A tombstone outranks the text of its own version.
    pub(super) fn rank(&self) -> (u64, bool) {
        (self.version, self.text.is_none())
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = content(self.text.as_deref());
        write!(f, "{FORMAT} {} {} {content}", self.reserved, self.version)
    }
}

fn content(text: Option<&str>) -> String {
    text.map_or_else(|| "-".to_owned(), |text| format!("+{text}"))
}

fn latest_text(copies: Vec<Stored>) -> Option<String> {
    copies.into_iter().max_by_key(Stored::rank)?.text
}

/// Whether a read of some majority could give `text`. A write that reached only a minority is seen
/// by some reads and not by others, so its text and the one before it both count as current.
fn may_be_current(copies: &[Stored], text: Option<&str>, majority: usize) -> bool {
    let newer_than = |copy: &Stored| copies.iter().filter(|o| o.rank() > copy.rank()).count();
    copies
        .iter()
        .any(|copy| copy.text.as_deref() == text && newer_than(copy) < majority)
}

/// The arguments of `Request::WriteRecord`.
#[derive(Clone, Copy)]
pub(super) struct Write<'a> {
    pub(super) key: &'a EntryKey,
    pub(super) item: Option<Id>,
    pub(super) previous: Option<&'a str>,
    pub(super) record: Option<&'a str>,
}

impl Redis {
    pub(super) async fn read(&self, name: &Name, item: Option<Id>) -> Result<Reply> {
        let copies = self.copies(name, item, |_| true).await?;
        Ok(Reply::Record(latest_text(copies)))
    }

    pub(super) async fn list_records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        let mut records = Vec::new();
        for page in self.names(RECORDS, prefix).await?.chunks(RECORDS_PER_READ) {
            let parts = self.layout().per_command(page).into_iter();
            let found = try_join_all(parts.map(|names| self.records_of(names))).await?;
            records.extend(found.into_iter().flatten());
        }
        Ok(records)
    }

    async fn records_of(&self, names: &[Name]) -> Result<Vec<(Name, String)>> {
        let command = self.layout().read_records(names);
        let votes: Votes<Vec<Option<String>>> = self.ask_all(command, |_| true).await?;
        let mut records = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let values = votes.answers().filter_map(|all| all.get(at)?.as_deref());
            let copies: Result<_> = values.map(|v| self.parse(name, Some(v))).collect();
            records.extend(latest_text(copies?).map(|text| (name.clone(), text)));
        }
        Ok(records)
    }

    pub(super) async fn write(&self, write: Write<'_>) -> Result<Reply> {
        if self.settings.is_redlock() {
            return self.write_to_majority(write).await;
        }
        let Write { key, item, .. } = write;
        let (previous, record) = (content(write.previous), content(write.record));
        let command = self.layout().replace_record(key, item, &previous, &record);
        let votes: Votes<(bool, bool, Option<String>)> = self.ask_all(command, |_| true).await?;
        Ok(match votes.of(0) {
            None | Some((false, ..)) => Reply::Absent,
            Some((_, true, _)) => Reply::Done,
            Some((.., found)) => Reply::Record(self.parse(&key.name, found.as_deref())?.text),
        })
    }

    async fn write_to_majority(&self, write: Write<'_>) -> Result<Reply> {
        let Write { key, item, .. } = write;
        let majority = self.nodes.len() / 2 + 1;
        let texts = [write.previous, write.record];
        let allowed = |copies: &[Stored]| {
            let mut texts = texts.iter();
            texts.any(|text| may_be_current(copies, *text, majority))
        };
        // If the newest copy so far has another text, the slower nodes may decide.
        let settled = |copies: &[Stored]| texts.contains(&latest_text(copies.to_vec()).as_deref());
        let copies = self.copies(&key.name, item, settled).await?;
        let counters = match item {
            Some(_) => self.copies(&key.name, None, |_| true).await?,
            None => copies.clone(),
        };
        let reserved = counters.iter().chain(&copies).map(|copy| copy.reserved);
        let version = reserved.max().unwrap_or(0) + 1;
        if !self.put(key, None, version, None).await? {
            return Ok(Reply::Absent);
        }
        if !allowed(&copies) {
            return Ok(Reply::Record(latest_text(copies)));
        }
        let content = content(write.record);
        let held = self.put(key, item, version, Some(&content)).await?;
        Ok(Reply::done_if(held))
    }

    /// Reads a majority's copies, and waits for more until `settled` accepts them.
    async fn copies(
        &self,
        name: &Name,
        item: Option<Id>,
        settled: impl Fn(&[Stored]) -> bool,
    ) -> Result<Vec<Stored>> {
        let parse = |votes: &Votes<Option<String>>| -> Result<Vec<Stored>> {
            let values = votes.answers();
            values.map(|v| self.parse(name, v.as_deref())).collect()
        };
        let settled = |votes: &_| parse(votes).ok().is_none_or(|copies| settled(&copies));
        let command = self.layout().read_record(name, item);
        parse(&self.ask_all(command, settled).await?)
    }

    pub(super) fn parse(&self, name: &Name, value: Option<&str>) -> Result<Stored> {
        let what = format_args!("a record of lock {name}");
        value.map_or_else(
            || Ok(Stored::default()),
            |value| parse_versioned(value, self, what, Stored::read),
        )
    }

    /// Says whether the entry was there.
    async fn put(
        &self,
        key: &EntryKey,
        item: Option<Id>,
        version: u64,
        content: Option<&str>,
    ) -> Result<bool> {
        let verdict = |votes: &Votes<bool>| votes.verdict(|&held| held);
        let command = self.layout().put_record(key, item, version, content);
        let settled = |votes: &_| verdict(votes) != Verdict::Open;
        match verdict(&self.ask_all(command, settled).await?) {
            Verdict::Open => Err(self.undecided()),
            verdict => Ok(verdict == Verdict::Yes),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn copy(version: u64) -> Stored {
        Stored {
            reserved: version,
            version,
            text: (version > 0).then(|| version.to_string()),
        }
    }

    #[test]
    fn a_deletion_differs_from_an_empty_text_and_from_damage() {
        assert_eq!(Stored::read("0 0 -"), Some(Stored::default()));
        assert_eq!(Stored::read("0 0 +").unwrap().text.as_deref(), Some(""));
        for damaged in ["", "1 1", "1 1 text", "1 x +", "9007199254740992 1 +"] {
            assert_eq!(Stored::read(damaged), None, "{damaged}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn any_text_reads_back(reserved in 0..VERSIONS, version in 0..VERSIONS, text in "(?s).*") {
            let stored = Stored { reserved, version, text: Some(text) };
            prop_assert_eq!(Stored::read(&stored.to_string()[2..]), Some(stored));
        }

        #[test]
        fn a_text_is_current_exactly_if_some_majority_reads_it(
            versions in prop::array::uniform5(0..4u64),
            asked in 0..4u64,
        ) {
            let (copies, text) = (versions.map(copy), copy(asked).text);
            let is_read = (0..32u32).filter(|nodes| nodes.count_ones() >= 3).any(|nodes| {
                let read = (0..5).filter(|at| (nodes >> at) & 1 == 1).map(|at| copies[at].clone());
                latest_text(read.collect()) == text
            });
            prop_assert_eq!(may_be_current(&copies, text.as_deref(), 3), is_read);
        }
    }
}
