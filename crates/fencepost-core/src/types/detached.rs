//! The handle to a grant that belongs to no process.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::sequencer::read_name;
use crate::backend::EntryKey;
use crate::id::Id;
use crate::{Error, Issuer, Result, Sequencer};

const VERSION: u32 = 1;

/// The handle to one detached grant, from [`Lock::acquire_detached`](crate::Lock::acquire_detached).
///
/// `Display` and `FromStr` turn it into a string of `[A-Za-z0-9._-]`, under 900 bytes, and back. It
/// names no store and is not a secret. Dropping it releases nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "without its handle, the grant stays until its lease ends"]
pub struct Detached {
    pub(crate) key: EntryKey,
    pub(crate) lease: Id,
    ttl: Duration,
    /// Also kept for a lock for efficiency, since its issuer tells a wrong store from a lost grant.
    pub(crate) sequencer: Option<Sequencer>,
    for_correctness: bool,
}

impl Detached {
    pub(crate) fn new(
        key: EntryKey,
        sequencer: Option<Sequencer>,
        for_correctness: bool,
        lease: Id,
        ttl: Duration,
    ) -> Self {
        Self {
            key,
            lease,
            // As the text has it.
            ttl: ttl - Duration::from_nanos((ttl.subsec_nanos() % 1_000_000).into()),
            sequencer,
            for_correctness,
        }
    }

    /// The name of the lock.
    pub fn lock(&self) -> &str {
        self.key.name.as_str()
    }

    /// The lease that the store gave, which each renewal starts afresh.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// What to show to a fence. A lock for efficiency has none.
    pub fn sequencer(&self) -> Option<&Sequencer> {
        self.sequencer.as_ref().filter(|_| self.for_correctness)
    }

    pub(crate) fn issuer(&self) -> Option<Issuer> {
        self.sequencer.as_ref().map(Sequencer::issuer)
    }
}

/// `fph1.PURPOSE.TTL.LEASE.`, and then the sequencer, or `NAME.GRANT` if there is none.
impl fmt::Display for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = if self.for_correctness { 'c' } else { 'e' };
        let (ttl, lease) = (self.ttl.as_millis(), self.lease);
        write!(f, "fph{VERSION}.{purpose}.{ttl}.{lease}.")?;
        match &self.sequencer {
            Some(sequencer) => sequencer.fmt(f),
            None => write!(f, "{}.{}", URL_SAFE_NO_PAD.encode(self.lock()), self.key.id),
        }
    }
}

impl FromStr for Detached {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A file of variables may leave its quotes on the value.
        let text = text.trim().trim_matches(['"', '\'']);
        let tag = text.split('.').next().unwrap_or_default();
        let version = tag.strip_prefix("fph").and_then(|n| n.parse::<u32>().ok());
        let fault = match version {
            Some(VERSION) => match read_fields(text) {
                Some(handle) => return Ok(handle),
                None => "it is cut short or changed",
            },
            Some(newer) if newer > VERSION => {
                let cause = format!("the handle has format {newer}, newer than {VERSION}");
                return Err(Error::invalid(cause).hint("upgrade Fencepost here"));
            }
            _ if text.is_empty() => "it is empty",
            _ if tag == "fp1" => "this is a sequencer",
            _ => "it does not start with \"fph1.\"",
        };
        // The text is left out of the message: what was passed by mistake may be a secret.
        Err(Error::invalid(format_args!("malformed handle: {fault}"))
            .hint("pass the value of FENCEPOST_HANDLE whole, as `fencepost acquire` printed it"))
    }
}

fn read_fields(text: &str) -> Option<Detached> {
    let fields: Vec<&str> = text.splitn(5, '.').collect();
    let [_, purpose @ ("c" | "e"), ttl, lease, grant] = fields[..] else {
        return None;
    };
    let sequencer = grant.parse::<Sequencer>().ok();
    let (name, id) = match (&sequencer, grant.split_once('.')?) {
        (Some(sequencer), _) => (sequencer.name.clone(), sequencer.grant),
        (None, (name, id)) if purpose == "e" => (read_name(name)?, Id::parse(id)?),
        (None, _) => return None,
    };
    let ttl = ttl.parse::<u32>().ok().filter(|&ttl| ttl > 0)?;
    Some(Detached {
        key: EntryKey { name, id },
        lease: Id::parse(lease)?,
        ttl: Duration::from_millis(ttl.into()),
        sequencer,
        for_correctness: purpose == "c",
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::name::Name;
    use crate::{Mode, Token};

    fn handle(name: &str, kind: u8, ttl: Duration) -> Detached {
        let key = EntryKey {
            name: Name::new(name).unwrap(),
            id: Id::from_bytes([1; 16]),
        };
        let sequencer = (kind > 0).then(|| Sequencer {
            name: key.name.clone(),
            mode: Mode::Exclusive,
            token: Token::new(33).unwrap(),
            issuer: Issuer(Id::from_bytes([2; 16])),
            grant: key.id,
        });
        Detached::new(key, sequencer, kind == 2, Id::from_bytes([3; 16]), ttl)
    }

    #[test]
    fn the_text_of_format_1_stays_readable() {
        let (grant, issuer, lease) = ("01".repeat(16), "02".repeat(16), "03".repeat(16));
        let texts = [
            format!("fph1.e.60000.{lease}.Y2VydA.{grant}"),
            format!("fph1.e.60000.{lease}.fp1.Y2VydA.x.33.{issuer}.{grant}"),
            format!(" \"fph1.c.60000.{lease}.fp1.Y2VydA.x.33.{issuer}.{grant}\"\r\n"),
        ];
        for (kind, text) in (0..).zip(texts) {
            let read: Detached = text.parse().unwrap();
            assert_eq!(read, handle("cert", kind, Duration::from_secs(60)));
            assert_eq!(read.sequencer().is_some(), kind == 2);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_handle_is_read_whole_or_not_at_all(
            name in "\\PC{1,100}",
            kind in 0..3u8,
            micros in 100_000..86_400_000_000u64,
            cut in any::<prop::sample::Index>(),
        ) {
            let handle = handle(&name, kind, Duration::from_micros(micros));
            let text = handle.to_string();
            prop_assert!(text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b)));
            prop_assert_eq!(text.parse::<Detached>().unwrap(), handle);
            prop_assert!(text[..cut.index(text.len())].parse::<Detached>().is_err());
        }
    }
}
