//! The URL of a gate or of its upstream.

use std::fmt;

use http::Uri;

use crate::{Error, Result};

/// An `http(s)://` URL. It holds no user, password or query, so it is safe to show.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    is_tls: bool,
    authority: String,
    path: String,
}

impl Origin {
    /// `what` names the URL in errors, which never quote it.
    pub fn parse(text: &str, what: &str) -> Result<Self> {
        Self::read(text.trim()).map_err(|fault| {
            Error::invalid(format_args!("{what} {fault}"))
                .hint("write it as http://HOST[:PORT] or https://HOST[:PORT]")
        })
    }

    fn read(text: &str) -> Result<Self, &'static str> {
        if text.contains('@') {
            return Err("may not have a user or password");
        }
        if text.contains(['?', '#']) {
            return Err("may not have a query or fragment");
        }
        let uri: Uri = text.parse().map_err(|_| "is malformed")?;
        let is_tls = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err("does not start with http:// or https://"),
        };
        let authority = uri.authority().filter(|given| !given.host().is_empty());
        let authority = authority.ok_or("has no host")?;
        if authority.as_str() != authority.host() && !matches!(authority.port_u16(), Some(1..)) {
            return Err("has a port that is not from 1 to 65535");
        }
        Ok(Self {
            is_tls,
            authority: authority.to_string(),
            path: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    /// Whether the scheme is `https`.
    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// `HOST[:PORT]`, as it was written.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// With no slash at its end, so the root is empty.
    pub fn path(&self) -> &str {
        &self.path
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.path)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn usual_spellings_are_read() {
        let origin = Origin::read("HTTPS://[::1]/a/").unwrap();
        assert_eq!(origin.to_string(), "https://[::1]/a");
        for text in [
            "",
            "h:80",
            "ftp://h",
            "http://",
            "http://h:0",
            "http://h:65536",
            "http://h:x",
        ] {
            assert!(Origin::read(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn what_is_shown_reads_the_same(text in "https?://[a-c:/.0-9\\[\\]]{0,12}") {
            if let Ok(origin) = Origin::read(&text) {
                prop_assert_eq!(Origin::read(&origin.to_string()), Ok(origin));
            }
        }

        #[test]
        fn a_password_is_refused_and_not_shown(start in "https?:/{0,3}[a-z/]{0,4}") {
            let failure = Origin::parse(&format!("{start}:hunter2@host"), "it").unwrap_err();
            prop_assert!(!failure.to_string().contains("hunter2"));
        }
    }
}
