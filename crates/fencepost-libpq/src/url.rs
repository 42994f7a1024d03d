//! `postgres://user:password@host:port,host:port/dbname?option=value&…`
//!
//! A password with an unescaped `/`, `?`, `&` or `@` spills into the parts after it, and a mistyped
//! separator puts it into the part before. Messages and the server's errors show those parts. So
//! errors here do not quote the URL, and a part that may hold a password is refused.

use percent_encoding::percent_decode_str;

use crate::frameworks;
use crate::options::{self, Options};
use fencepost_core::{Error, Result};

const SOURCE: &str = "the URL";

/// libpq's two schemes, and those of Django, Laravel, Rails and node-postgres.
const SCHEMES: [&str; 8] = [
    "postgres",
    "postgresql",
    "pg",
    "pgsql",
    "psql",
    "postgis",
    "timescale",
    "timescalegis",
];

/// Whether `text` starts like a Postgres URL, in libpq's spelling or in a framework's.
pub fn is_url(text: &str) -> bool {
    let Some((scheme, _)) = text.trim().split_once("://") else {
        return false;
    };
    let scheme = scheme.to_ascii_lowercase();
    let java = ["jdbc:", "r2dbc:"]
        .iter()
        .find_map(|prefix| scheme.strip_prefix(prefix));
    let scheme = java.unwrap_or(&scheme);
    // SQLAlchemy adds its driver, as in postgresql+psycopg.
    let (scheme, driver) = scheme.split_once('+').unwrap_or((scheme, ""));
    SCHEMES.contains(&scheme)
        && driver
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(crate) fn parse(url: &str) -> Result<Options> {
    let Some((_, rest)) = url.trim().split_once("://").filter(|_| is_url(url)) else {
        return Err(Error::invalid(
            "a Postgres URL starts with postgres:// or postgresql://",
        ));
    };
    let mut options = Options::default();
    let rest = match rest[..rest.find('/').unwrap_or(rest.len())].rfind('@') {
        Some(at) => {
            read_credentials(&rest[..at], &mut options)?;
            &rest[at + 1..]
        }
        None => rest,
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    if dbname.contains('@') {
        return Err(malformed("there is an @ after the first /"));
    }
    read_hosts(hosts, &mut options)?;
    set_unless_empty("dbname", dbname, &mut options)?;
    read_query(query, &mut options)?;
    frameworks::translate(&mut options)?;
    Ok(options)
}

fn read_credentials(text: &str, options: &mut Options) -> Result<()> {
    let (user, password) = text.split_once(':').unwrap_or((text, ""));
    if text
        .split_once('?')
        .is_some_and(|(_, after)| after.contains('='))
    {
        return Err(malformed(
            "it is unclear whether its @ ends a password or is in an option",
        ));
    }
    let is_separator = |c: char| c.is_whitespace() || "?#".contains(c);
    if user.contains(is_separator) || (password.is_empty() && decode(user)?.contains(':')) {
        return Err(
            malformed("the user and the password must have a plain : between them")
                .hint("if the user's name really has such a character, give it as ?user=NAME"),
        );
    }
    set_unless_empty("user", user, options)?;
    if !password.is_empty() {
        options.set("password", &decode(password)?, SOURCE);
    }
    Ok(())
}

fn read_hosts(text: &str, options: &mut Options) -> Result<()> {
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for address in text.split(',').map(str::trim) {
        let (host, port) = match address.strip_prefix('[') {
            None => address.split_once(':').unwrap_or((address, "")),
            Some(bracketed) => match bracketed.split_once(']') {
                Some((host, "")) if !host.is_empty() => (host, ""),
                Some((host, rest)) if !host.is_empty() && rest.starts_with(':') => {
                    (host, &rest[1..])
                }
                _ => {
                    return Err(malformed(
                        "an IPv6 address must look like [::1] or [::1]:5432",
                    ));
                }
            },
        };
        if port.contains(':') {
            return Err(malformed("an IPv6 address must be in brackets, like [::1]"));
        }
        let name = decode(host)?;
        if !name.starts_with(['/', '@']) && name.contains(['@', ' ', '#']) {
            return Err(malformed("a host name has an @, a # or a space"));
        }
        hosts.push(host);
        ports.push(port);
    }
    set_unless_empty("host", &hosts.join(","), options)?;
    set_unless_empty("port", &ports.join(","), options)
}

fn read_query(query: &str, options: &mut Options) -> Result<()> {
    let mut may_be_password = query.contains('@');
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, encoded) = match pair.split_once('=') {
            Some(parts) => parts,
            // JDBC's short form.
            None if pair == "ssl" => (pair, "true"),
            None => return Err(malformed("an option has no = and value")),
        };
        let (name, value) = (decode(name)?, decode(encoded)?);
        let Some(name) = options::known(&name).or_else(|| frameworks::known(&name)) else {
            return Err(unknown_option(&name, may_be_password));
        };
        // The server's options are settings of the form name=value, with spaces between them.
        let runs_on = name != "options" && has_another_option(encoded);
        if name != "password" && (runs_on || mentions_password(&value)) {
            return Err(malformed(&format!(
                "the option {name} runs into another; put & between options"
            )));
        }
        options.set(name, &value, SOURCE);
        may_be_password |= name.contains("password");
    }
    Ok(())
}

fn unknown_option(name: &str, may_be_password: bool) -> Error {
    let is_word = name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    // Without its =, the value is part of the name.
    let has_value = name.len() > "password".len() && name.to_ascii_lowercase().starts_with("pass");
    let error = if may_be_password || has_value || !is_word {
        malformed("an option is unknown (not shown: it may be part of a password)")
    } else {
        Error::invalid(format!("unknown option {name:?} in the Postgres URL"))
    };
    error.hint(options::list())
}

/// For the user, the hosts, the ports and the database.
fn set_unless_empty(name: &'static str, encoded: &str, options: &mut Options) -> Result<()> {
    let value = decode(encoded)?;
    if encoded.contains(['=', '&', ';']) || mentions_password(&value) {
        return Err(malformed(&format!(
            "its {name} has what looks like an option; options come after a ?"
        )));
    }
    if !value.is_empty() {
        options.set(name, &value, SOURCE);
    }
    Ok(())
}

/// Whether a value goes on with a wrong separator and `name=`.
fn has_another_option(encoded: &str) -> bool {
    let separator = |c: char| "?;,#".contains(c) || c.is_whitespace();
    let before_last = encoded.rsplit_once('=');
    before_last.is_some_and(|(before, _)| before.contains(separator))
}

fn mentions_password(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let labels = ["password=", "password:", "passwd=", "pwd="];
    // A second URL, pasted in by mistake, may have one too.
    labels.iter().any(|label| value.contains(label)) || value.contains("://")
}

fn decode(text: &str) -> Result<String> {
    let starts_with_hex =
        |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(starts_with_hex) {
        return Err(malformed("a % is not followed by two hex digits"));
    }
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(malformed(
            "a % escape gives a zero byte, or text that is not UTF-8",
        )),
    }
}

fn malformed(problem: &str) -> Error {
    Error::invalid(format!("the Postgres URL is malformed: {problem}"))
        .hint("in a password or other value, write % / ? & @ = ; as %25 %2F %3F %26 %40 %3D %3B")
}
