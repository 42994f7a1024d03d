//! Picks the store that a URL names.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::retry::{RETRY_LIMIT, retry};
use super::{Backend, no_answer};
use crate::{Error, Result};

const FORMS: &str = "a store URL starts with sqlite:, postgres://, mysql://, kubernetes://, s3://, etcd://, zk://, redis://, rediss://, redis+sentinel://, redis+cluster:// or redlock://";

/// Why a store is opened.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// It is created if it is missing.
    Use,
    /// Nothing is created.
    Find,
}

/// Returns the store, not yet connected, with a URL that reaches it from any directory.
#[allow(unused_variables, reason = "a build may have no SQLite store")]
pub(crate) fn from_url(url: &str, intent: Intent) -> Result<(Arc<dyn Backend>, String)> {
    #[cfg(feature = "sqlite")]
    if url.trim().eq_ignore_ascii_case("embedded") {
        return from_url(&super::sqlite::embedded_url(intent)?, intent);
    }
    let (scheme, rest) = split_scheme(url.trim())?;
    let url = format!("{scheme}:{rest}");
    if let Some(store) = crate::document::from_url(&scheme, rest) {
        return Ok((store?, url));
    }
    #[cfg(feature = "sqlite")]
    if scheme == "sqlite" {
        let store = super::sqlite::Sqlite::new(rest)?;
        let url = store.url();
        return Ok((Arc::new(store), url));
    }
    let url = match std::env::current_dir() {
        Ok(folder) => super::absolute_paths::in_folder(&url, &folder),
        Err(_) => url,
    };
    match scheme.as_str() {
        #[cfg(feature = "kubernetes")]
        "kubernetes" | "k8s" => super::kubernetes::from_url(&url),
        #[cfg(feature = "s3")]
        "s3" => super::s3::from_url(&url),
        _ => Ok((remote_store(&scheme, &url)?, url)),
    }
}

/// Makes first contact, and sets the store up if it is new.
pub(crate) async fn connect(store: &dyn Backend) -> Result<()> {
    first_contact(store, || store.connect()).await
}

pub(crate) async fn exists(store: &dyn Backend) -> Result<bool> {
    first_contact(store, || store.exists()).await
}

/// One attempt may take nearly all the time, since a server that sleeps when idle is slow to wake.
async fn first_contact<T, F>(store: &dyn Backend, attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let outcome = retry(store, RETRY_LIMIT - Duration::from_secs(1), attempt).await;
    outcome.unwrap_or_else(|| Err(no_first_reply(store)))
}

/// A server that does not expect TLS may take its first message for half a command, and wait.
pub(super) fn no_first_reply(store: impl Display) -> Error {
    no_answer(store, RETRY_LIMIT)
        .hint("check the host and the port, and that the URL and the server agree on TLS")
}

#[allow(unused_variables, reason = "a build may have no remote store")]
fn remote_store(scheme: &str, url: &str) -> Result<Arc<dyn Backend>> {
    match scheme {
        #[cfg(feature = "postgres")]
        _ if scheme.starts_with("postgres") || crate::libpq::is_url(url) => {
            Ok(Arc::new(super::postgres::Postgres::new(url)?))
        }
        #[cfg(feature = "mysql")]
        _ if crate::client::mysql::is_url(url) => super::mysql::from_url(url),
        #[cfg(feature = "etcd")]
        "etcd" => super::etcd::from_url(url),
        #[cfg(feature = "zookeeper")]
        "zk" | "zookeeper" => super::zookeeper::from_url(url),
        #[cfg(feature = "redis")]
        _ if super::redis::is_scheme(scheme) => super::redis::from_url(url),
        _ => Err(unknown_scheme(scheme)),
    }
}

// Nothing past the scheme goes into these messages, as it may hold a password.
fn split_scheme(url: &str) -> Result<(String, &str)> {
    let is_scheme = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-_".contains(c))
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
        "mysql" | "mariadb" => "mysql",
        "kubernetes" | "k8s" => "kubernetes",
        "s3" => "s3",
        "redis" | "rediss" | "redlock" | "valkey" | "valkeys" | "unix" | "sentinel" => "redis",
        _ if scheme.starts_with("redis") && !cfg!(feature = "redis") => "redis",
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
