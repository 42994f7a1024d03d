//! What the process's surroundings contribute to a connection.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{env, fs};

#[derive(Default)]
pub(crate) struct Environment {
    pub(crate) variables: HashMap<String, String>,
    pub(crate) home: Option<PathBuf>,
    pub(crate) user: Option<String>,
}

impl Environment {
    pub(crate) fn of_process() -> Self {
        let variables = env::vars_os()
            .map(|(name, value)| {
                (
                    name.to_string_lossy().into(),
                    value.to_string_lossy().into(),
                )
            })
            .filter(|(name, _): &(String, String)| name.starts_with("PG"))
            .collect();
        // Accounts from a directory service are not in the file, but their logins set USER.
        let user = local_account().or_else(|| env::var("USER").or(env::var("LOGNAME")).ok());
        Self {
            variables,
            home: env::home_dir().filter(|home| !home.as_os_str().is_empty()),
            user,
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub(crate) fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path))
    }
}

fn local_account() -> Option<String> {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let accounts = fs::read("/etc/passwd").ok()?;
    String::from_utf8_lossy(&accounts).lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)? == uid).then(|| name.to_owned())
    })
}
