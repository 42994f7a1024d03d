//! Random ids: of grants, leases and issuers.

use std::fmt;
use std::str::FromStr;
use std::sync::Mutex;

use crate::runtime::fork::PerProcess;
use crate::runtime::locked;
use crate::{Error, Result};

/// 128 random bits, written as 32 lower-case hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Id([u8; 16]);

impl Id {
    /// From the system, since a forked child would repeat a generator in this process.
    #[doc(hidden)]
    pub fn random() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
        Self(bytes)
    }

    #[doc(hidden)]
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// Reads exactly what `Display` writes.
    #[doc(hidden)]
    pub fn parse(text: &str) -> Option<Self> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        if text.len() != 32 || !text.bytes().all(is_digit) {
            return None;
        }
        let number = u128::from_str_radix(text, 16).ok()?;
        Some(Self(number.to_be_bytes()))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Hex(&self.0).fmt(f)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Writes bytes as lower-case hex digits.
#[derive(Debug)]
#[doc(hidden)]
pub struct Hex<'a>(pub &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
        for chunk in self.0.chunks(16) {
            let mut text = [0; 32];
            for (pair, byte) in text.chunks_exact_mut(2).zip(chunk) {
                pair.copy_from_slice(&[digit(byte >> 4), digit(byte & 15)]);
            }
            f.write_str(str::from_utf8(&text[..chunk.len() * 2]).map_err(|_| fmt::Error)?)?;
        }
        Ok(())
    }
}

/// Says whose tokens these are: a random id that a store creates at first use.
///
/// Tokens of different issuers cannot be compared, so a fence accepts only one.
///
/// ```
/// let issuer: fencepost::Issuer = "000102030405060708090A0B0C0D0E0F".parse()?;
/// assert_eq!(issuer.to_string(), "000102030405060708090a0b0c0d0e0f");
/// # Ok::<(), fencepost::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Issuer(#[doc(hidden)] pub Id);

/// The names of the stores that this process has used. A sequencer has only the issuer's id, which
/// tells a person nothing.
static STORE_NAMES: PerProcess<Mutex<Vec<(Issuer, String)>>> = PerProcess::new(Mutex::default);

impl Issuer {
    /// Notes which store this is the issuer of, for [`store_name`](Self::store_name).
    #[doc(hidden)]
    pub fn name_store(self, store: &dyn fmt::Display) {
        let mut names = locked(STORE_NAMES.get());
        if !names.iter().rev().any(|(issuer, _)| *issuer == self) {
            names.push((self, store.to_string()));
        }
    }

    /// The store's name, without secrets, if this process got the issuer from that store.
    #[doc(hidden)]
    pub fn store_name(self) -> Option<String> {
        let names = locked(STORE_NAMES.get());
        let known = names.iter().find(|(issuer, _)| *issuer == self);
        known.map(|(_, name)| name.clone())
    }
}

impl fmt::Display for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Issuer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text is left out of the message: what was passed by mistake may be a store's URL.
        let id = Id::parse(&text.trim().to_ascii_lowercase());
        id.map(Self).ok_or_else(|| {
            Error::invalid("malformed issuer")
                .hint("an issuer is 32 hex digits, as `fencepost doctor` shows it")
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn a_forked_child_draws_other_ids() {
        use std::io::{Read, Write};

        let (_first, (mut reader, mut writer)) = (Id::random(), std::io::pipe().unwrap());
        // SAFETY: the child makes only system calls, and then exits.
        if unsafe { libc::fork() } == 0 {
            let failed = writer.write_all(&Id::random().0).is_err();
            // SAFETY: it ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(failed.into()) };
        }
        drop(writer);
        let mut theirs = [0; 16];
        reader.read_exact(&mut theirs).unwrap();
        assert_ne!(Id::random(), Id(theirs));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn an_issuer_is_read_in_either_case(bytes: [u8; 16]) {
            let issuer = Issuer(Id(bytes));
            let typed = format!(" {}\n", issuer.to_string().to_uppercase());
            prop_assert_eq!(typed.parse::<Issuer>().unwrap(), issuer);
        }

        #[test]
        fn anything_else_is_no_issuer(text in "[0-9a-f]{0,31}|[0-9a-f]{33}|[+g-zé][0-9a-f]{31}") {
            prop_assert!(text.parse::<Issuer>().is_err());
        }
    }
}
