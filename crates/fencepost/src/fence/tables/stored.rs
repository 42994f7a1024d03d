//! Marks and guards as MySQL and SQLite keep them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::TableGuard;
use crate::fence::{Mark, rule};
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result, Sequencer, Token};

pub(in crate::fence) const FORMAT: i64 = 1;

/// Comes before the template in a guard's triggers.
const TAG: &str = "'fencepost-guard:";

/// A row of `fencepost_marks`: the lock's name, the issuer, the token and the grant id.
pub(in crate::fence) type MarkRow = (Vec<u8>, String, Option<i64>, Option<String>);

pub(in crate::fence) fn read_mark((name, issuer, token, grant): &MarkRow) -> Result<Mark> {
    let parse = || {
        Some(Mark {
            name: Name::new(str::from_utf8(name).ok()?).ok()?,
            issuer: Issuer(Id::parse(issuer)?),
            grant: match (token, grant) {
                (None, None) => None,
                (token, grant) => Some((Token::new((*token)?)?, Id::parse(grant.as_ref()?)?)),
            },
        })
    };
    parse().ok_or_else(|| {
        let cause = format!(
            "the mark of lock {:?} is damaged",
            String::from_utf8_lossy(name)
        );
        Error::new(ErrorKind::Unfit, cause).hint(
            "stop the holders of this lock, then replace the mark with `fencepost fence reset`",
        )
    })
}

pub(in crate::fence) fn require_format(
    database: impl std::fmt::Display,
    found: Option<i64>,
) -> Result<()> {
    match found {
        Some(FORMAT) => Ok(()),
        Some(newer) => {
            let cause = format!(
                "the fence in {database} has format {newer}, and this version knows {FORMAT}"
            );
            Err(Error::new(ErrorKind::Unfit, cause).hint("upgrade Fencepost here"))
        }
        None => Err(
            Error::new(ErrorKind::Unfit, format_args!("{database} has no fence"))
                .hint("check the database's name, or run `fencepost fence install URL`"),
        ),
    }
}

/// The kind of error for one of the fence's codes, which are the same in every database.
pub(in crate::fence) fn kind_of(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "ZF001" => ErrorKind::Stale,
        "ZF002" => ErrorKind::Refused,
        "ZF003" => ErrorKind::InvalidInput,
        "ZF004" => ErrorKind::Unreachable,
        "ZF005" => ErrorKind::Unfit,
        _ => return None,
    })
}

/// These databases have little room for a message, so the library words a refused entry itself.
/// `mark` was read after the refusal.
pub(in crate::fence) fn explain_entry(
    refusal: Error,
    mark: Option<&Mark>,
    sequencer: &Sequencer,
) -> Error {
    let detailed = rule::may_enter(mark, sequencer).err();
    detailed
        .filter(|detailed| detailed.kind() == refusal.kind())
        .unwrap_or(refusal)
}

impl TableGuard {
    /// A string literal that keeps the guard in its own triggers, so that it follows its table through
    /// renames, dumps and drops.
    pub(in crate::fence) fn to_literal(&self) -> String {
        let template = URL_SAFE_NO_PAD.encode(&self.template);
        format!("{TAG}{template}:{}:{}'", self.statements, self.audit)
    }

    /// `None` if the trigger is not a guard's. Users' names can come before the literal, so it is the
    /// first that is whole.
    pub(in crate::fence) fn from_trigger(table: &str, trigger: &str) -> Option<Self> {
        trigger.split(TAG).skip(1).find_map(|rest| {
            let fields = Vec::from_iter(rest.split('\'').next()?.split(':'));
            let [template, statements, audit] = fields[..] else {
                return None;
            };
            Some(Self {
                table: table.to_owned(),
                template: String::from_utf8(URL_SAFE_NO_PAD.decode(template).ok()?).ok()?,
                statements: statements.parse().ok()?,
                audit: audit.parse().ok()?,
            })
        })
    }

    /// The warning for a guard that only logs. `logged` has the count and the latest cause.
    pub(in crate::fence) fn audit_warning(&self, logged: Option<(i64, String)>) -> String {
        let found = match logged {
            Some((count, latest)) => {
                format!("{count} row changes would have been refused, the latest as: {latest}")
            }
            None => "no write would have been refused so far".to_owned(),
        };
        format!("table {} is only audited: {found}", self.table)
    }
}
