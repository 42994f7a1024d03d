//! Which store a command uses.

use std::env;
use std::ffi::OsString;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use fencepost::{ErrorKind, Store};

use crate::failure::{Failure, Result};
use crate::hold::Settings;
use crate::output::say;

pub(crate) const STORE: &str = "FENCEPOST_STORE";
/// Private. It repeats the value of [`STORE`] if an enclosing run put that there by default.
const DEFAULT_STORE: &str = "_FENCEPOST_DEFAULT_STORE";
const EMBEDDED: &str = "embedded";

const HOW_TO_NAME: &str = "name one with --store, FENCEPOST_STORE or /etc/fencepost/config.toml; \
                           for one user on one host, `--store embedded` will do";

// The variable is read here and not by clap, which would show its value in help and errors.
#[derive(Default, clap::Args)]
pub(crate) struct StoreFlag {
    /// Where locks live: embedded, sqlite:PATH, or a URL that starts with postgres, mysql, etcd,
    /// zk, kubernetes, s3, redis, redis+sentinel, redis+cluster or redlock
    /// [default: $FENCEPOST_STORE, else the config file's]
    #[arg(long, global = true, value_name = "URL", display_order = 100)]
    store: Option<String>,
    /// Read once, so that a config file that changes cannot give one command two stores.
    #[arg(skip)]
    given: OnceLock<Option<String>>,
}

impl StoreFlag {
    /// The URL from the flag, the variable or a config file, if any.
    fn given(&self) -> Result<Option<String>> {
        if let Some(known) = self.given.get() {
            return Ok(known.clone());
        }
        let url = self.read()?;
        let scheme = url.as_deref().and_then(|url| url.trim().split(':').next());
        if scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("memory")) {
            let cause =
                "a store in memory would exclude no one, as each command would have its own";
            return Err(Failure::new(ErrorKind::Unfit, cause)
                .hint("for one host, use sqlite:PATH or `embedded`"));
        }
        Ok(self.given.get_or_init(|| url).clone())
    }

    fn read(&self) -> Result<Option<String>> {
        match &self.store {
            // Most likely a variable that was never filled in.
            Some(url) if url.trim().is_empty() => Err(Failure::usage("--store is empty")
                .hint("give it a store's URL, or `embedded` for this user's own file")),
            Some(url) => Ok(Some(url.clone())),
            None => Ok(Store::configured_url()?),
        }
    }

    pub(crate) fn url(&self) -> Result<String> {
        Ok(self.given()?.unwrap_or_else(|| EMBEDDED.to_owned()))
    }

    /// The URL that a user gave, to this command or to an enclosing run.
    pub(crate) fn chosen(&self) -> Result<Option<String>> {
        let is_default =
            |url: &String| self.store.is_none() && env::var(DEFAULT_STORE).as_ref() == Ok(url);
        Ok(self.given()?.filter(|url| !is_default(url)))
    }

    fn is_default(&self) -> bool {
        matches!(self.chosen(), Ok(None))
    }

    /// What tells commands under a run whether `store`, which this flag opened, was chosen.
    pub(crate) fn variable(&self, store: &Store) -> (&'static str, Option<OsString>) {
        (DEFAULT_STORE, self.is_default().then(|| store.url().into()))
    }

    /// Fails unless the user named a store.
    pub(crate) fn require(&self) -> Result<&Self> {
        self.require_because("this command has no default store, since this user's own file is seldom the one that is meant")
    }

    fn require_because(&self, cause: &str) -> Result<&Self> {
        match self.chosen()? {
            Some(_) => Ok(self),
            None => Err(Failure::usage(cause).hint(HOW_TO_NAME)),
        }
    }

    /// Fails unless the user named a store, for a fence that other hosts can reach.
    pub(crate) fn require_for_networked_fence(&self) -> Result<&Self> {
        self.require_because("a fence on the network has no default store, since other hosts could not share this user's own file")
    }

    /// Adds to a busy lock's message that the store is the embedded one, if no one chose it.
    pub(crate) fn name_if_default(&self, store: &Store, failure: Failure) -> Failure {
        match self.is_default()
            && !failure.lines().is_empty()
            && !failure.is(ErrorKind::InvalidInput)
        {
            true => failure.hint(default_note(store)),
            false => failure,
        }
    }

    pub(crate) fn say_if_default(&self, store: &Store) {
        if self.is_default() {
            say(default_note(store));
        }
    }

    pub(crate) async fn open(&self) -> Result<Store> {
        Ok(opened(Store::open(&self.url()?).await?))
    }

    /// Opens the store for a command that will wait for a lock. An outage counts against that wait.
    pub(crate) async fn open_for(&self, settings: &mut Settings) -> Result<Store> {
        if settings.fences.iter().any(|fence| !fence.is_local()) {
            self.require_for_networked_fence()?;
        }
        let began = Instant::now();
        let store = Store::open_waiting(&self.url()?, settings.wait).await?;
        // In whole seconds, so that messages usually give the limit as it was typed.
        let spent = Duration::from_secs(began.elapsed().as_secs());
        settings.wait = settings.wait.map(|wait| wait.saturating_sub(spent));
        Ok(opened(store))
    }

    /// Opens the store if it exists.
    pub(crate) async fn find(&self) -> Result<Option<Store>> {
        match Store::open_existing(&self.url()?).await {
            Ok(store) => Ok(Some(opened(store))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Like [`find`](Self::find), and says so if there is no store or no one chose it.
    pub(crate) async fn find_or_say(&self) -> Result<Option<Store>> {
        match Store::open_existing(&self.url()?).await {
            Ok(store) => {
                self.say_if_default(&store);
                Ok(Some(opened(store)))
            }
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                let hint = match self.is_default() {
                    true => "that is the embedded store, as no other is named",
                    false => "check the URL; if it is right, the first lock creates the store",
                };
                Failure::from(missing).hint(hint).tell();
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Runs `work` on the store that was `found`, or else on a new one. It is for commands that may
    /// set up a store, but more often mean one that exists.
    pub(crate) async fn with_found_or_new<T, E: Into<Failure>>(
        &self,
        found: Option<Store>,
        work: impl AsyncFnOnce(&Store) -> Result<T, E>,
    ) -> Result<T> {
        if let Some(store) = found {
            return using(store, work).await;
        }
        let store = self.open().await?;
        say(format_args!(
            "{store} did not exist, so a new one was created; if that URL is mistyped, repeat this with the right one"
        ));
        using(store, work).await
    }

    /// Opens the store for `work`, which only asks or ends something. If no store is there, it
    /// creates none, says so and returns `None`.
    pub(crate) async fn with_existing<T, E: Into<Failure>>(
        &self,
        work: impl AsyncFnOnce(&Store) -> Result<T, E>,
    ) -> Result<Option<T>> {
        match self.find_or_say().await? {
            Some(store) => using(store, work).await.map(Some),
            None => Ok(None),
        }
    }
}

fn default_note(store: &Store) -> String {
    format!("no store is named, so this is from the embedded {store}")
}

fn opened(store: Store) -> Store {
    tracing::debug!(%store, "opened the store");
    store
}

async fn using<T, E: Into<Failure>>(
    store: Store,
    work: impl AsyncFnOnce(&Store) -> Result<T, E>,
) -> Result<T> {
    let outcome = work(&store).await;
    store.flush().await;
    outcome.map_err(Into::into)
}
