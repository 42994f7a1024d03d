//! libpq's options: their names, their variables, and which of them can be honoured.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::environment::Environment;
use fencepost_core::{Error, Result, password};

/// Each option that is honoured, and its variable if it has one.
const HONOURED: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    // These two are not libpq's. Every store takes them.
    ("password_env", ""),
    ("password_file", ""),
    ("port", "PGPORT"),
    ("service", "PGSERVICE"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

/// Each option that is not, its variable, and the values that ask for nothing.
const UNSUPPORTED: &[(&str, &str, &[&str])] = &[
    // PGCLIENTENCODING describes the user's terminal, so it is left to psql.
    ("client_encoding", "", &["UTF8", "UTF-8", "auto"]),
    ("gssdelegation", "PGGSSDELEGATION", &["0"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("gsslib", "PGGSSLIB", &["gssapi"]),
    ("krbsrvname", "PGKRBSRVNAME", &["postgres"]),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", &["disable"]),
    (
        "max_protocol_version",
        "PGMAXPROTOCOLVERSION",
        &["3.0", "3.2", "latest"],
    ),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", &["3.0"]),
    ("oauth_client_id", "", &[]),
    ("oauth_client_secret", "", &[]),
    ("oauth_issuer", "", &[]),
    ("oauth_scope", "", &[]),
    ("replication", "", &["0", "false", "off", "no"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("requiressl", "PGREQUIRESSL", &["0"]),
    ("scram_client_key", "", &[]),
    ("scram_server_key", "", &[]),
    (
        "ssl_max_protocol_version",
        "PGSSLMAXPROTOCOLVERSION",
        &["TLSv1.3"],
    ),
    (
        "ssl_min_protocol_version",
        "PGSSLMINPROTOCOLVERSION",
        &["TLSv1", "TLSv1.1", "TLSv1.2"],
    ),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslcompression", "PGSSLCOMPRESSION", &["0"]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslkeylogfile", "", &[]),
    // "direct" only saves a round trip: a server that takes it takes the usual way too.
    (
        "sslnegotiation",
        "PGSSLNEGOTIATION",
        &["postgres", "direct"],
    ),
    ("sslpassword", "", &[]),
];

fn names_and_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    let unsupported = UNSUPPORTED
        .iter()
        .map(|&(name, variable, _)| (name, variable));
    HONOURED.iter().copied().chain(unsupported)
}

/// The option that `text` names.
pub(crate) fn known(text: &str) -> Option<&'static str> {
    let mut names = names_and_variables().map(|(name, _)| name);
    names.find(|name| same_name(name, text))
}

/// Drivers differ in letter case and in underscores, as in `ApplicationName`.
pub(crate) fn same_name(name: &str, text: &str) -> bool {
    let plain = |text: &str| text.trim().replace(['_', '-'], "").to_ascii_lowercase();
    plain(name) == plain(text)
}

/// A hint for a name that is not [`known`].
pub(crate) fn list() -> String {
    let names: Vec<_> = HONOURED.iter().map(|&(name, _)| name).collect();
    format!("the options are {}", names.join(", "))
}

/// Options by name. No error quotes a value, since a misplaced one may be a password.
#[derive(Default)]
pub(crate) struct Options(BTreeMap<&'static str, Setting>);

struct Setting {
    value: String,
    source: String,
}

impl Options {
    pub(crate) fn set(&mut self, name: &'static str, value: &str, source: &str) {
        let (value, source) = (value.to_owned(), source.to_owned());
        self.0.insert(name, Setting { value, source });
    }

    /// Sets `name` on account of the URL's option `source`.
    pub(crate) fn derive(&mut self, name: &'static str, value: &str, source: &str) {
        self.set(name, value, &format!("the URL's {source}"));
    }

    /// Reads the password that `password_file` or `password_env` points to.
    pub(crate) fn fetch_password(&mut self) -> Result<()> {
        let [given, file, variable] = ["password", "password_file", "password_env"];
        let found = password::resolve(self.get(given), self.get(file), self.get(variable))?;
        if let Some(password) = found {
            self.set(given, &password, "the URL");
        }
        Ok(())
    }

    /// Takes from `defaults` the options that are not set here.
    pub(crate) fn fill_from(&mut self, defaults: Self) {
        for (name, setting) in defaults.0 {
            self.0.entry(name).or_insert(setting);
        }
    }

    pub(crate) fn of_variables(environment: &Environment) -> Self {
        let mut options = Self::default();
        for (name, variable) in names_and_variables() {
            match environment.variable(variable) {
                Some(value) if name == "options" => {
                    options.set(name, &without_sequencer(value), variable);
                }
                Some(value) => options.set(name, value, variable),
                None => {}
            }
        }
        options
    }

    /// As in libpq, an empty value hides those of lower precedence and means the default.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).map(|setting| setting.value.as_str());
        value.filter(|value| !value.is_empty())
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.get(name).map(|text| text.trim().parse()).transpose();
        parsed.map_err(|_| self.invalid(name, "is not a whole number, or is out of range"))
    }

    pub(crate) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.get(name) else {
            return Ok(None);
        };
        let text = text.trim().replace('_', "-");
        match choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(&text))
        {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
                Err(self.invalid(name, &format!("must be one of {}", words.join(", "))))
            }
        }
    }

    pub(crate) fn refuse_unsupported(&self) -> Result<()> {
        for &(name, _, harmless) in UNSUPPORTED {
            let Some(value) = self.get(name) else {
                continue;
            };
            if !harmless
                .iter()
                .any(|word| word.eq_ignore_ascii_case(value.trim()))
            {
                return Err(self.invalid(name, "is not supported").hint(match harmless {
                    [] => "remove it".to_owned(),
                    words => format!("remove it, or set it to {}", words.join(" or ")),
                }));
            }
        }
        Ok(())
    }

    pub(crate) fn invalid(&self, name: &str, problem: &str) -> Error {
        Error::invalid(match self.0.get(name) {
            Some(Setting { source, .. }) => {
                format!("the Postgres option {name} (from {source}) {problem}")
            }
            None => format!("the Postgres option {name} {problem}"),
        })
    }
}

/// `run` presents a sequencer for its child through PGOPTIONS. If that child is Fencepost again,
/// its own connections must not present it, and PgBouncer would reject them for it.
fn without_sequencer(options: &str) -> String {
    let is_sequencer = |setting: &str| {
        let name = setting.split('=').next().unwrap_or_default();
        name.eq_ignore_ascii_case("fencepost.sequencer")
    };
    let mut escaped = false;
    let separates = |character: char| {
        let separates = !escaped && character.is_ascii_whitespace();
        escaped = !escaped && character == '\\';
        separates
    };
    let mut kept = Vec::new();
    for word in options.split(separates).filter(|word| !word.is_empty()) {
        let attached = word.strip_prefix("-c").or(word.strip_prefix("--"));
        if kept.last() == Some(&"-c") && is_sequencer(word) {
            kept.pop();
        } else if !attached.is_some_and(is_sequencer) {
            kept.push(word);
        }
    }
    kept.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sequencer_is_taken_out_of_pgoptions() {
        for (given, kept) in [
            (" -c fencepost.sequencer=a,b", ""),
            (
                "-cfencepost.sequencer=a --Fencepost.Sequencer=b -c x=1",
                "-c x=1",
            ),
            (
                r"-c x=a\ \ b -c fencepost.sequencer=a -c y=\\ -e",
                r"-c x=a\ \ b -c y=\\ -e",
            ),
            (
                r"-c x=\ -cfencepost.sequencer=a",
                r"-c x=\ -cfencepost.sequencer=a",
            ),
            ("-c fencepost.sequencers=a", "-c fencepost.sequencers=a"),
        ] {
            assert_eq!(without_sequencer(given), kept);
        }
    }
}
