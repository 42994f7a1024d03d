//! Lock names.

use std::fmt;
use std::sync::Arc;

use crate::{Error, Result};

const MAX_BYTES: usize = 512;

/// 1 to 512 bytes of UTF-8 with no control characters, compared exactly.
///
/// `Display` quotes it, for messages. Stores use [`as_str`](Name::as_str).
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub struct Name(Arc<str>);

impl Name {
    #[doc(hidden)]
    pub fn new(text: &str) -> Result<Self> {
        let fault = if text.is_empty() {
            "the lock name is empty".to_owned()
        } else if text.len() > MAX_BYTES {
            format!("the lock name is too long: {} bytes", text.len())
        } else if text.chars().any(char::is_control) {
            format!("the lock name {text:?} has a control character")
        } else {
            return Ok(Self(text.into()));
        };
        Err(Error::invalid(fault).hint(format_args!(
            "a name is 1 to {MAX_BYTES} bytes of UTF-8 with no control characters"
        )))
    }

    #[doc(hidden)]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_bytes() {
        assert!(Name::new(&"é".repeat(256)).is_ok());
        let error = Name::new(&"é".repeat(257)).unwrap_err();
        assert!(error.to_string().contains("514 bytes"), "{error}");
    }

    #[test]
    fn empty_names_and_control_characters_are_refused() {
        for text in ["", "a\n", "\0", "a\u{7f}", "a\u{85}"] {
            assert!(Name::new(text).is_err(), "{text:?}");
        }
    }
}
