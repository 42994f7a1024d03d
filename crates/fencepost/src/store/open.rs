//! Picks the store that a URL names.

use std::fmt::Display;
use std::sync::Arc;

use tokio::time::timeout;

use super::patience::PATIENCE;
use super::{Backend, no_answer};
use crate::{Error, Result};

const FORMS: &str = "a store URL starts with sqlite:, postgres://, etcd://, zk://, redis://, rediss:// or redlock://";

/// Connects, and returns the store with a URL that reaches it from any directory.
pub(crate) async fn open(url: &str) -> Result<(Arc<dyn Backend>, String)> {
    let (scheme, rest) = split_scheme(url.trim())?;
    let url = format!("{scheme}:{rest}");
    #[cfg(feature = "sqlite")]
    if scheme == "sqlite" {
        let store = super::sqlite::Sqlite::open(rest).await?;
        let url = store.url();
        return Ok((Arc::new(store), url));
    }
    let url = match std::env::current_dir() {
        Ok(folder) => super::anchor::in_folder(&url, &folder),
        Err(_) => url,
    };
    let store = remote_store(&scheme, &url)?;
    // A refused connection is not retried here, so that a wrong URL fails at once.
    match timeout(PATIENCE, store.greet()).await {
        Ok(greeted) => greeted.map(|()| (store, url)),
        Err(_) => Err(no_greeting(store)),
    }
}

/// A server that does not expect TLS may take its first message for half a command, and wait.
pub(super) fn no_greeting(store: impl Display) -> Error {
    no_answer(store, PATIENCE)
        .hint("check the host and the port, and that the URL and the server agree on TLS")
}

#[allow(unused_variables, reason = "a build may have no remote store")]
fn remote_store(scheme: &str, url: &str) -> Result<Arc<dyn Backend>> {
    match scheme {
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => Ok(Arc::new(super::postgres::Postgres::new(url)?)),
        #[cfg(feature = "etcd")]
        "etcd" => super::etcd::from_url(url),
        #[cfg(feature = "zookeeper")]
        "zk" | "zookeeper" => super::zookeeper::from_url(url),
        #[cfg(feature = "redis")]
        "redis" | "rediss" | "redlock" => super::redis::from_url(url),
        _ => Err(unknown_scheme(scheme)),
    }
}

// Nothing past the scheme goes into these messages, as it may hold a password.
fn split_scheme(url: &str) -> Result<(String, &str)> {
    let is_scheme = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
    };
    match url.split_once(':') {
        Some((scheme, rest)) if is_scheme(scheme) => Ok((scheme.to_ascii_lowercase(), rest)),
        _ if url.is_empty() => Err(Error::invalid("the store URL is empty").hint(FORMS)),
        _ => Err(Error::invalid("the store URL has no scheme").hint(FORMS)),
    }
}

fn unknown_scheme(scheme: &str) -> Error {
    let feature = match scheme {
        "sqlite" => "sqlite",
        "postgres" | "postgresql" => "postgres",
        "etcd" => "etcd",
        "zk" | "zookeeper" => "zookeeper",
        "redis" | "rediss" | "redlock" => "redis",
        _ => return Error::invalid(format_args!("unknown kind of store {scheme:?}")).hint(FORMS),
    };
    Error::invalid(format_args!("this build has no {feature} store")).hint(format_args!(
        "turn on the Cargo feature {feature:?} of fencepost"
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn only_the_scheme_changes_case(scheme in "[a-zA-Z]{1,10}", rest in ".*") {
            let url = format!("{scheme}:{rest}");
            prop_assert_eq!(split_scheme(&url).unwrap(), (scheme.to_lowercase(), &*rest));
        }

        #[test]
        fn a_bad_url_keeps_its_password(start in "[ -9;-~]{0,12}") {
            let error = match split_scheme(&format!("{start}:hunter2@host")) {
                Ok((scheme, _)) => unknown_scheme(&scheme),
                Err(error) => error,
            };
            prop_assert!(!error.to_string().contains("hunter2"));
        }
    }
}
