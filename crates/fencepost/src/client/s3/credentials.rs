//! Finds AWS credentials in the usual places, and signs requests with them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use reqsign::aws::{
    Credential, DefaultCredentialProvider, RequestSigner, StaticCredentialProvider,
};
use reqsign::{CommandExecute, CommandOutput, Context, Env, FileRead, HttpSend, OsEnv};
use reqsign::{RustCryptoProvider, hash};
use tokio::time::timeout;

use super::Location;
use crate::client::https::Pool;
use crate::client::variable;
use crate::tls::{self, Roots, Verify};
use crate::{Error, ErrorKind, Result};

/// For all sources together.
const SEARCH_LIMIT: Duration = Duration::from_secs(30);
/// Outside EC2 nothing answers at the metadata address, and the user should soon hear of it.
const METADATA_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Signer {
    inner: reqsign::Signer<Credential>,
    has_signed: AtomicBool,
}

impl Signer {
    pub(super) fn new(location: &Location) -> Self {
        let context = local_context()
            .with_http_send(Host)
            .with_command_execute(Host)
            .with_crypto(RustCryptoProvider);
        let s3 = RequestSigner::new("s3", &location.region);
        let inner = match (&location.address.user, &location.address.password) {
            (Some(id), Some(secret)) => {
                reqsign::Signer::new(context, StaticCredentialProvider::new(id, secret), s3)
            }
            _ => reqsign::Signer::new(context, DefaultCredentialProvider::new(), s3),
        };
        Self {
            inner,
            has_signed: AtomicBool::new(false),
        }
    }

    pub(super) async fn sign(&self, request: Request<Bytes>) -> Result<Request<Bytes>> {
        let signer = self.inner.clone();
        let sign = async move {
            let (mut head, body) = request.into_parts();
            let digest = HeaderValue::try_from(hash::hex_sha256(&RustCryptoProvider, &body)?)?;
            head.headers.insert("x-amz-content-sha256", digest);
            signer.sign(&mut head, None).await?;
            Ok::<_, reqsign::Error>(Request::from_parts(head, body))
        };
        // In a task, so that a source that is slower than one attempt still gets to its end.
        let cause = match tokio::spawn(timeout(SEARCH_LIMIT, sign)).await {
            Ok(Ok(Ok(request))) => {
                self.has_signed.store(true, Ordering::Relaxed);
                return Ok(request);
            }
            Ok(Ok(Err(error))) => error.to_string(),
            _ => {
                return Err(Error::new(
                    ErrorKind::Unreachable,
                    "no credentials came in time",
                ));
            }
        };
        Err(match self.has_signed.load(Ordering::Relaxed) {
            true => Error::new(
                ErrorKind::Unreachable,
                format_args!("the AWS credentials could not be refreshed ({cause})"),
            ),
            false => Error::new(
                ErrorKind::Denied,
                format_args!("no usable AWS credentials were found ({cause})"),
            )
            .hint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give this host a role"),
        })
    }
}

/// Enough to read the variables and the shared files.
pub(super) fn local_context() -> Context {
    Context::new().with_env(Host).with_file_read(Host)
}

/// What the credential sources need of this host.
#[derive(Debug)]
struct Host;

impl Env for Host {
    fn var(&self, name: &str) -> Option<String> {
        variable(name)
    }

    fn vars(&self) -> HashMap<String, String> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let pair = |name: String| variable(&name).map(|value| (name, value));
        names.filter_map(pair).collect()
    }

    fn home_dir(&self) -> Option<PathBuf> {
        OsEnv.home_dir()
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> reqsign::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign::Result<Response<Bytes>> {
        let failed = |error: &dyn std::fmt::Display| {
            reqsign::Error::unexpected(error.to_string()).set_retryable(true)
        };
        let (verify, limit) = match request.uri().scheme_str() {
            Some("https") => {
                let bundle = variable("AWS_CA_BUNDLE").map(PathBuf::from);
                (
                    Verify::Full(bundle.map_or(Roots::System, Roots::File)),
                    SEARCH_LIMIT,
                )
            }
            _ => (Verify::None, METADATA_LIMIT),
        };
        let tls = tls::client_config(&verify, None).map_err(|error| failed(&error))?;
        let pool = Pool::new(tls, None);
        let reply = timeout(limit, pool.send(request)).await;
        reply
            .map_err(|late| failed(&late))?
            .map_err(|error| failed(&error))
    }
}

impl CommandExecute for Host {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        args: &'a [&'a str],
    ) -> reqsign::Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        // The input belongs to the command that runs under the lock.
        command.args(args).stdin(Stdio::null()).kill_on_drop(true);
        let output = command.output().await?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}
