//! Named groups of options in `pg_service.conf`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::environment::Environment;
use crate::options::{self, Options};
use fencepost_core::{Error, Result};

/// The options of the service `name`, from the user's file or else the system's.
pub(crate) fn look_up(name: &str, environment: &Environment) -> Result<Options> {
    let own = environment.variable("PGSERVICEFILE").map(PathBuf::from);
    let system = environment
        .variable("PGSYSCONFDIR")
        .unwrap_or("/etc/postgresql-common");
    let files = [
        // A container's home may be missing, or another user's.
        own.or_else(|| {
            environment
                .in_home(".pg_service.conf")
                .filter(|path| path.exists())
        }),
        Some(Path::new(system).join("pg_service.conf")),
    ];
    let mut error = Error::invalid(format!("the Postgres service {name:?} is not defined"))
        .hint("services are in ~/.pg_service.conf, or in the file that PGSERVICEFILE names");
    for path in files.iter().flatten() {
        let source = path.display().to_string();
        match fs::read_to_string(path) {
            Ok(text) => match read_section(&text, name, &source)? {
                Some(options) => return Ok(options),
                None => error = error.hint(format!("{source} has no section [{name}]")),
            },
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                error = error.hint(format!("{source} does not exist"));
            }
            Err(cause) => return Err(Error::invalid(format!("cannot read {source}: {cause}"))),
        }
    }
    Err(error)
}

fn read_section(text: &str, name: &str, source: &str) -> Result<Option<Options>> {
    let header = format!("[{name}]");
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    if !lines.any(|(_, line)| line.starts_with(&header)) {
        return Ok(None);
    }
    let mut section = Options::default();
    for (number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match line
            .split_once('=')
            .map(|(name, value)| (options::known(name), value))
        {
            Some((Some(name), value)) if name != "service" && !name.starts_with("password_") => {
                // libpq keeps the first of two values.
                let mut setting = Options::default();
                setting.set(name, value.trim_start(), source);
                section.fill_from(setting);
            }
            _ => {
                let problem = format!("line {number} of {source} is not a known option=value");
                return Err(Error::invalid(problem)
                    .hint(options::list())
                    .hint("only a URL can have service, password_file and password_env"));
            }
        }
    }
    Ok(Some(section))
}
