//! Fencing tokens.

use std::fmt;
use std::num::NonZeroI64;
use std::str::FromStr;

use crate::{Error, Result};

/// A positive integer that fits SQL's `bigint`.
///
/// For one lock, each exclusive grant's token is higher than all before. Tokens are not
/// consecutive.
///
/// ```
/// let (old, new): (fencepost::Token, fencepost::Token) = ("33".parse()?, 34.try_into()?);
/// assert!(old < new);
/// assert_eq!(new.get(), 34);
/// # Ok::<(), fencepost::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(NonZeroI64);

impl Token {
    /// The number, as SQL drivers take it.
    pub fn get(self) -> i64 {
        self.0.get()
    }

    #[doc(hidden)]
    pub fn new(number: i64) -> Option<Self> {
        NonZeroI64::new(number).filter(|_| number > 0).map(Self)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<i64> for Token {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        Self::new(number).ok_or_else(|| not_a_token(number))
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text.trim().parse().ok();
        number.and_then(Self::new).ok_or_else(|| not_a_token(text))
    }
}

fn not_a_token(given: impl fmt::Debug) -> Error {
    Error::invalid(format_args!("{given:?} is not a token")).hint(format_args!(
        "a token is a whole number from 1 to {}",
        i64::MAX
    ))
}
