//! Tests with a made-up environment, so that the developer's own `PG*` and files play no part.

mod encryption;
mod frameworks;
mod hosts;
mod legacy_certificates;
mod login;
mod outages;
mod parsing;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::environment::Environment;
use super::{Connection, Target};
use fencepost_core::{Error, ErrorKind, Result};

/// An account with an empty home folder and no variables.
struct Account {
    home: TempDir,
    environment: Environment,
}

impl Account {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let environment = Environment {
            home: Some(home.path().into()),
            user: Some("me".into()),
            ..Environment::default()
        };
        Self { home, environment }
    }

    fn with(mut self, variable: &str, value: impl ToString) -> Self {
        self.environment
            .variables
            .insert(variable.into(), value.to_string());
        self
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        chmod(&path, 0o600);
        path
    }

    fn copy(&self, source: &Path, name: &str) -> PathBuf {
        self.write(name, fs::read(source).unwrap())
    }

    /// Unless the test says otherwise, a loaded machine gets more time than the default.
    fn parse(&self, url: &str) -> Result<Target> {
        let mut variables = self.environment.variables.clone();
        variables
            .entry("PGCONNECT_TIMEOUT".into())
            .or_insert("90".into());
        let Environment { home, user, .. } = &self.environment;
        Target::parse_in(
            url,
            &Environment {
                variables,
                home: home.clone(),
                user: user.clone(),
            },
        )
    }

    async fn connect(&self, url: &str) -> Result<Connection> {
        self.parse(url)?.connect().await
    }

    async fn ask(&self, url: &str, expression: &str) -> String {
        value(&self.connect(url).await.unwrap(), expression).await
    }

    async fn fails(&self, url: &str, kind: ErrorKind, phrase: &str) {
        assert_says(&self.connect(url).await.unwrap_err(), kind, phrase);
    }
}

async fn value(connection: &Connection, expression: &str) -> String {
    let query = format!("SELECT ({expression})::text");
    connection.client.query_typed(&query, &[]).await.unwrap()[0].get(0)
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, phrase: &str) {
    let text = format!("{error:?}");
    assert!(
        error.kind() == kind && text.contains(phrase),
        "wanted {kind:?}, {phrase:?}; got {text}"
    );
    assert!(!text.contains("sesame"), "{text}");
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}
