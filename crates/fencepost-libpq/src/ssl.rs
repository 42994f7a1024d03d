//! libpq's `ssl*` options and default files, as TLS settings.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustls::ClientConfig;
use tokio_postgres::config::SslMode;

use crate::environment::Environment;
use crate::options::Options;
use fencepost_core::tls::{self, Identity, Roots, Verify};
use fencepost_core::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Mode {
    Disable,
    Allow,
    Prefer,
    /// node-postgres's: `Require`, whatever CA file there is.
    NoVerify,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
    ("no-verify", Mode::NoVerify),
];

impl Mode {
    pub(crate) fn of(options: &Options) -> Result<Option<Self>> {
        options.choice("sslmode", MODES)
    }

    pub(crate) fn requires_tls(self) -> bool {
        self >= Self::NoVerify
    }
}

pub(crate) struct Ssl {
    mode: Mode,
    sni: bool,
    system_roots: bool,
    root: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    /// `~/.postgresql`
    defaults: Option<PathBuf>,
}

impl Ssl {
    pub(crate) fn new(options: &Options, environment: &Environment) -> Result<Self> {
        let system_roots = options.get("sslrootcert") == Some("system");
        let usual = if system_roots {
            Mode::VerifyFull
        } else {
            Mode::Prefer
        };
        let mode = Mode::of(options)?.unwrap_or(usual);
        // libpq refuses this too, rather than start TLS directly and then do without it.
        if options.get("sslnegotiation") == Some("direct") && !mode.requires_tls() {
            return Err(options.invalid("sslnegotiation", "needs sslmode=require or stricter"));
        }
        if system_roots && mode != Mode::VerifyFull {
            return Err(options
                .invalid("sslmode", "must be verify-full with sslrootcert=system")
                .hint(
                    "anyone can get a certificate from a public CA, so the name must be checked",
                ));
        }
        Ok(Self {
            mode,
            sni: options
                .choice("sslsni", &[("0", false), ("1", true)])?
                .unwrap_or(true),
            system_roots,
            root: options.get("sslrootcert").map(PathBuf::from),
            cert: options.get("sslcert").map(PathBuf::from),
            key: options.get("sslkey").map(PathBuf::from),
            defaults: environment.in_home(".postgresql"),
        })
    }

    /// How to connect over TCP, and how to try again if the server turns that down.
    pub(crate) fn attempts(&self) -> (SslMode, Option<SslMode>) {
        match self.mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            _ => (SslMode::Require, None),
        }
    }

    pub(crate) fn is_required(&self) -> bool {
        self.mode.requires_tls()
    }

    /// Reads the files. `None` if TLS is off.
    pub(crate) fn load(&self) -> Result<Option<ClientConfig>> {
        if self.mode == Mode::Disable {
            return Ok(None);
        }
        let mut config = tls::client_config(&self.verify()?, self.identity()?.as_ref())?;
        config.enable_sni = self.sni;
        Ok(Some(config))
    }

    fn verify(&self) -> Result<Verify> {
        if self.mode == Mode::NoVerify {
            return Ok(Verify::None);
        }
        if self.system_roots {
            return Ok(Verify::FullOrCommonName(Roots::System));
        }
        let Some(root) = self.file(self.root.as_deref(), "root.crt") else {
            if self.mode < Mode::VerifyCa {
                return Ok(Verify::None);
            }
            return Err(
                Error::invalid("there is no CA to verify the Postgres server with")
                    .hint("set sslrootcert to the CA's file, or to system for a public CA")
                    .hint("or put the CA's certificate in ~/.postgresql/root.crt"),
            );
        };
        if let Some(list) = self.file(None, "root.crl") {
            return Err(Error::invalid(format!(
                "{} exists, but revocation lists are not supported",
                list.display()
            ))
            .hint("move it away to connect without it"));
        }
        Ok(match self.mode {
            Mode::VerifyFull => Verify::FullOrCommonName(Roots::File(root)),
            _ => Verify::Ca(Roots::File(root)),
        })
    }

    fn identity(&self) -> Result<Option<Identity>> {
        let Some(cert) = self.file(self.cert.as_deref(), "postgresql.crt") else {
            return Ok(None);
        };
        let Some(key) = self
            .key
            .clone()
            .or_else(|| self.file(None, "postgresql.key"))
        else {
            let problem = format!("the client certificate {} has no key", cert.display());
            return Err(Error::invalid(problem).hint("set sslkey to the key's file; if it is the server's CA, as in Prisma, call it sslrootcert"));
        };
        // Root may share a key with a group.
        let exposed =
            |key: std::fs::Metadata| key.mode() & if key.uid() == 0 { 0o037 } else { 0o077 } != 0;
        if key.metadata().is_ok_and(exposed) {
            let problem = format!("others have access to the client key {}", key.display());
            return Err(Error::invalid(problem).hint("chmod 600 it, or 640 if root owns it"));
        }
        Ok(Some(Identity { cert, key }))
    }

    /// The file to use, if any. libpq passes over a named file that is missing; where TLS is
    /// required that would let a typing mistake turn off a check, so it is kept, and fails later.
    fn file(&self, named: Option<&Path>, default: &str) -> Option<PathBuf> {
        match named {
            Some(path) => (self.mode.requires_tls() || path.exists()).then(|| path.to_owned()),
            None => Some(self.defaults.as_ref()?.join(default)).filter(|path| path.exists()),
        }
    }
}
