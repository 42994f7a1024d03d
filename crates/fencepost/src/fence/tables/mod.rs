//! What the fences in SQL databases share: guards on tables.

#[cfg(any(feature = "mysql-fence", feature = "sqlite-fence"))]
pub(super) mod stored;
#[cfg(any(feature = "mysql-fence", feature = "sqlite-fence"))]
pub(super) mod template;

use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;

use super::traits::Sealed;
use crate::{Error, Result};

/// The set-up of a fence in a database, from [`Fence::tables`](super::Fence::tables).
///
/// ```
/// # async fn example(url: &str) -> fencepost::Result<()> {
/// use fencepost::fence::{self, TableGuard};
///
/// let guard = TableGuard::new("certs", "cert:{domain}").on("update,delete".parse()?);
/// fence::open(url)?.tables()?.guard(&guard).await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Each call can be repeated. On MySQL a dropped one may be half done, and elsewhere it is whole.
#[async_trait]
pub trait Tables: Sealed + Send + Sync {
    /// Creates or upgrades the fence's own tables and routines.
    async fn install(&self) -> Result<()>;

    /// Makes a table refuse writes that do not present the mark of the row's lock. It installs the
    /// fence if that is missing, and replaces an earlier guard of the table.
    async fn guard(&self, guard: &TableGuard) -> Result<()>;

    /// Undoes [`guard`](Self::guard), if `table` is guarded. The marks stay.
    async fn unguard(&self, table: &str) -> Result<()>;

    /// The guarded tables, by name.
    async fn guards(&self) -> Result<Vec<TableGuard>>;

    /// Deletes the mark of `lock`. **A stale holder of that lock can then enter and write,** so this
    /// is for a name that no one will use again.
    async fn forget(&self, lock: &str) -> Result<()>;
}

/// The SQL that [`Tables::install`] runs, for a migration tool. `database` is `postgres`, `mysql`,
/// `mariadb` or `sqlite`, or a URL of one.
pub fn install_sql(database: &str) -> Result<&'static str> {
    let database = database.trim().to_ascii_lowercase();
    let name = database
        .trim_start_matches("jdbc:")
        .split([':', '+'])
        .next();
    match name.unwrap_or_default() {
        #[cfg(feature = "postgres-fence")]
        "postgres" | "postgresql" => Ok(super::PostgresFence::SQL),
        #[cfg(feature = "mysql-fence")]
        "mysql" | "mysql2" | "mariadb" => Ok(super::mysql::SQL),
        #[cfg(feature = "sqlite-fence")]
        "sqlite" | "sqlite3" => Ok(super::sqlite::SQL),
        _ => Err(
            Error::invalid("this build has no fence for that kind of database")
                .hint("name postgres, mysql, mariadb or sqlite"),
        ),
    }
}

/// How one table is guarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableGuard {
    pub(super) table: String,
    pub(super) template: String,
    pub(super) statements: Statements,
    pub(super) audit: bool,
}

impl TableGuard {
    /// Guards all writes to `table`, which is read as SQL reads it. `template` is a lock name, with
    /// columns in braces for a lock per row: `cert:{domain}`. `{{` and `}}` are literal braces.
    pub fn new(table: &str, template: &str) -> Self {
        Self {
            table: table.to_owned(),
            template: template.to_owned(),
            statements: Statements::ALL,
            audit: false,
        }
    }

    /// Guards only these statements, and lets the others through.
    pub fn on(mut self, statements: Statements) -> Self {
        self.statements = statements;
        self
    }

    /// Logs the writes that would be refused, and refuses none.
    pub fn audit(mut self, audit: bool) -> Self {
        self.audit = audit;
        self
    }

    /// The table's name.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The template of its locks.
    pub fn template(&self) -> &str {
        &self.template
    }

    /// The statements that are guarded.
    pub fn statements(&self) -> Statements {
        self.statements
    }

    /// Whether it only logs.
    pub fn is_audit(&self) -> bool {
        self.audit
    }
}

/// Some of INSERT, UPDATE and DELETE. It is read from, and shown as, a list such as `update,delete`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statements([bool; 3]);

const NAMES: [&str; 3] = ["insert", "update", "delete"];

impl Statements {
    /// All three.
    pub const ALL: Self = Self([true; 3]);

    /// Their names, in lower case.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let pairs = NAMES.into_iter().zip(self.0);
        pairs.filter_map(|(name, is_in)| is_in.then_some(name))
    }

    pub(super) fn has(self, statement: &str) -> bool {
        self.names().any(|name| name == statement)
    }
}

impl FromStr for Statements {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |cause| {
            Error::invalid(cause).hint("give some of insert, update and delete, with commas")
        };
        let mut statements = [false; 3];
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        for word in words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("or")) {
            let at = NAMES
                .iter()
                .position(|name| name.eq_ignore_ascii_case(word));
            statements[at.ok_or_else(|| invalid(format!("unknown statement {word:?}")))?] = true;
        }
        match statements.contains(&true) {
            true => Ok(Self(statements)),
            false => Err(invalid("no statement is named".to_owned())),
        }
    }
}

impl fmt::Display for Statements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.names()).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_read_as_people_write_them() {
        for text in ["update,delete", " DELETE, Update ", "update or delete,"] {
            let read: Statements = text.parse().unwrap();
            assert_eq!(read.to_string(), "update,delete");
        }
        for text in ["", ",", "select", "update;delete"] {
            assert!(text.parse::<Statements>().is_err(), "{text:?}");
        }
    }
}
