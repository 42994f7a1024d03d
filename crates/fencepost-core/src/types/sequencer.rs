//! The string that a holder shows to a fence.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Mode, Result, Token};

const VERSION: u32 = 1;

/// One grant's lock name, mode, token, issuer and grant id.
///
/// `Display` and `FromStr` turn it into a string of `[A-Za-z0-9._-]`, under 800 bytes, and back.
/// It is not a secret and proves nothing: a fence guards against accidents, not attackers.
///
/// ```
/// let text = "fp1.Y2VydA.x.33.000102030405060708090a0b0c0d0e0f.101112131415161718191a1b1c1d1e1f";
/// let sequencer: fencepost::Sequencer = text.parse()?;
/// assert_eq!((sequencer.lock(), sequencer.token().get()), ("cert", 33));
/// # Ok::<(), fencepost::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sequencer {
    #[doc(hidden)]
    pub name: Name,
    #[doc(hidden)]
    pub mode: Mode,
    #[doc(hidden)]
    pub token: Token,
    #[doc(hidden)]
    pub issuer: Issuer,
    #[doc(hidden)]
    pub grant: Id,
}

impl Sequencer {
    /// The name of the lock.
    pub fn lock(&self) -> &str {
        self.name.as_str()
    }

    /// How the lock was granted.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The grant's token.
    pub fn token(&self) -> Token {
        self.token
    }

    /// The store that issued the token.
    pub fn issuer(&self) -> Issuer {
        self.issuer
    }
}

impl fmt::Display for Sequencer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "fp{VERSION}.{}.{}.{}.{}.{}",
            URL_SAFE_NO_PAD.encode(self.lock()),
            self.mode.code(),
            self.token,
            self.issuer,
            self.grant,
        )
    }
}

impl FromStr for Sequencer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fields: Vec<&str> = text.trim().splitn(7, '.').collect();
        let version = fields.first().and_then(|tag| tag.strip_prefix("fp"));
        if let Some(version) = version.and_then(|digits| digits.parse::<u32>().ok())
            && version > VERSION
        {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format_args!("the sequencer has format {version}, newer than {VERSION}"),
            )
            .hint("upgrade Fencepost here"));
        }
        // The text is left out of the message: what was passed by mistake may be a secret.
        read_fields(&fields).map_err(|fault| {
            Error::invalid(format_args!("malformed sequencer: {fault}")).hint(
                "pass it whole, as FENCEPOST_SEQUENCER gives it: fp1.NAME.MODE.TOKEN.ISSUER.GRANT",
            )
        })
    }
}

fn read_fields(fields: &[&str]) -> Result<Sequencer, &'static str> {
    let ["fp1", name, mode, token, issuer, grant] = *fields else {
        return Err(match fields {
            [""] => "it is empty",
            [only] if only.parse::<Token>().is_ok() => "this is a bare token",
            ["fp1", ..] => "it does not have six fields",
            _ => "it does not start with \"fp1.\"",
        });
    };
    Ok(Sequencer {
        name: read_name(name).ok_or("bad lock name")?,
        mode: Mode::from_code(mode).ok_or("bad mode")?,
        token: read_token(token).ok_or("bad token")?,
        issuer: Id::parse(issuer).map(Issuer).ok_or("bad issuer")?,
        grant: Id::parse(grant).ok_or("bad grant id")?,
    })
}

pub(super) fn read_name(field: &str) -> Option<Name> {
    let bytes = URL_SAFE_NO_PAD.decode(field).ok()?;
    Name::new(str::from_utf8(&bytes).ok()?).ok()
}

/// One spelling only, so that equal grants are equal strings.
fn read_token(field: &str) -> Option<Token> {
    let token: Token = field.parse().ok()?;
    (token.to_string() == field).then_some(token)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sequencers() -> impl Strategy<Value = Sequencer> {
        let modes = prop_oneof![
            Just(Mode::Exclusive),
            Just(Mode::Shared),
            (1..=1000u32).prop_map(Mode::Permits),
        ];
        let ids = || "[0-9a-f]{32}".prop_map(|hex| Id::parse(&hex).unwrap());
        ("\\PC{1,128}", modes, 1..=i64::MAX, ids(), ids()).prop_map(
            |(name, mode, token, issuer, grant)| Sequencer {
                name: Name::new(&name).unwrap(),
                mode,
                token: Token::new(token).unwrap(),
                issuer: Issuer(issuer),
                grant,
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn text_is_plain_and_reads_back(sequencer in sequencers()) {
            let text = sequencer.to_string();
            prop_assert!(text.len() < 800);
            prop_assert!(text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b)));
            prop_assert_eq!(format!(" {text}\r\n").parse::<Sequencer>().unwrap(), sequencer);
        }

        #[test]
        fn a_truncated_sequencer_is_refused(sequencer in sequencers(), cut: prop::sample::Index) {
            let text = sequencer.to_string();
            prop_assert!(text[..cut.index(text.len())].parse::<Sequencer>().is_err());
        }

        #[test]
        fn each_grant_has_one_spelling(
            sequencer in sequencers(),
            at: prop::sample::Index,
            extra in "[ -~]",
        ) {
            let mut text = sequencer.to_string();
            text.insert_str(at.index(text.len()), &extra);
            if let Ok(read) = text.parse::<Sequencer>() {
                prop_assert_eq!(read.to_string(), text.trim());
            }
        }
    }

    #[test]
    fn common_mistakes_are_named() {
        for (text, cause) in [("", "empty"), ("33", "bare token"), ("fp2.x", "newer")] {
            let error = text.parse::<Sequencer>().unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
