//! From a context's files and plugin to TLS settings and a token.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use serde_json::json;

use super::kubeconfig::{Cluster, Context, Exec};
use crate::client::excerpt;
use crate::client::https::Pool;
use crate::tls::{self, Roots, Verify};
use crate::{Error, ErrorKind, Result};

/// The kubelet replaces a pod's token at least two minutes before it expires.
const REREAD_AFTER: Duration = Duration::from_secs(60);
const PLUGIN_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Login {
    pub(super) pool: Pool,
    pub(super) authorization: Option<HeaderValue>,
    /// When to log in again. It is wall time, which also runs while the host is suspended.
    pub(super) good_until: Option<SystemTime>,
}

#[derive(Deserialize)]
struct Printed {
    status: Credentials,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credentials {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

pub(super) async fn log_in(Context { cluster, user, .. }: &Context) -> Result<Login> {
    let ca = pem(
        &cluster.certificate_authority_data,
        &cluster.certificate_authority,
    )?;
    let mut cert = pem(&user.client_certificate_data, &user.client_certificate)?;
    let mut key = pem(&user.client_key_data, &user.client_key)?;
    let mut token = user.token.clone().filter(|token| !token.is_empty());
    let mut good_until = None;
    if let Some(bytes) = pem(&None, &user.token_file)? {
        token = Some(String::from_utf8_lossy(&bytes).into_owned());
        good_until = Some(SystemTime::now() + REREAD_AFTER);
    } else if let Some(exec) = user.exec.as_ref().filter(|_| token.is_none()) {
        let given = run_plugin(exec, cluster, ca.as_deref()).await?;
        token = given.token;
        cert = given
            .client_certificate_data
            .map(String::into_bytes)
            .or(cert);
        key = given.client_key_data.map(String::into_bytes).or(key);
        let expiry = given
            .expiration_timestamp
            .as_deref()
            .and_then(super::lease::time);
        // Not at once, even if the plugin goes on giving a token that is about to expire.
        let soonest = SystemTime::now() + REREAD_AFTER / 12;
        good_until = expiry.map(|expiry| soonest.max(expiry - REREAD_AFTER / 2));
    }
    let bearer = |token: String| {
        let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
        let mut value = value.map_err(|_| bad("token"))?;
        value.set_sensitive(true);
        Ok::<_, Error>(value)
    };
    let name = cluster.tls_server_name.clone().map(ServerName::try_from);
    let name = name.transpose().map_err(|_| bad("tls-server-name"))?;
    Ok(Login {
        pool: Pool::new(tls_config(cluster, ca, cert.zip(key))?, name),
        authorization: token.map(bearer).transpose()?,
        good_until,
    })
}

/// The content of a setting that is given in base64, or else as a file.
fn pem(data: &Option<String>, file: &Option<PathBuf>) -> Result<Option<Vec<u8>>> {
    if let Some(data) = data.as_ref().filter(|data| !data.is_empty()) {
        let packed: String = data.split_whitespace().collect();
        return STANDARD
            .decode(packed)
            .map(Some)
            .map_err(|_| bad("base64 data"));
    }
    let read = |path: &PathBuf| {
        std::fs::read(path).map_err(|error| {
            Error::invalid(format_args!("cannot read {}: {error}", path.display()))
        })
    };
    file.as_ref().map(read).transpose()
}

fn tls_config(
    cluster: &Cluster,
    ca: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
) -> Result<ClientConfig> {
    let verifies = !cluster.insecure_skip_tls_verify && !cluster.server.starts_with("http://");
    let verify = match verifies && ca.is_none() {
        true => Verify::Full(Roots::System),
        false => Verify::None,
    };
    let mut config = tls::client_config(&verify, None)?;
    let provider = Arc::clone(config.crypto_provider());
    if let Some(ca) = ca {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&ca).flatten());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let verifier = verifier.build().map_err(|_| bad("certificate authority"))?;
        config.dangerous().set_certificate_verifier(verifier);
    }
    if let Some((cert, key)) = identity {
        let chain = Vec::from_iter(CertificateDer::pem_slice_iter(&cert).flatten());
        let key = PrivateKeyDer::from_pem_slice(&key).ok();
        let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
        let key = key.filter(|_| !chain.is_empty());
        let identity =
            CertifiedKey::new(chain, key.ok_or_else(|| bad("client certificate or key"))?);
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(config)
}

async fn run_plugin(exec: &Exec, cluster: &Cluster, ca: Option<&[u8]>) -> Result<Credentials> {
    let failed = |fault: &dyn std::fmt::Display| {
        let cause = format!("the credential plugin {} {fault}", exec.command.display());
        Error::new(ErrorKind::Denied, cause).hint("log in, so that kubectl works with no prompt")
    };
    let mut spec = json!({ "interactive": false });
    if exec.provide_cluster_info {
        let ca = ca.map(|ca| STANDARD.encode(ca));
        spec["cluster"] = json!({ "server": cluster.server, "certificate-authority-data": ca });
    }
    let info = json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec });
    let mut command = tokio::process::Command::new(&exec.command);
    command
        .args(exec.args.iter().flatten())
        .envs(exec.env.iter().flatten().map(|one| (&one.name, &one.value)))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        // The input belongs to the command that runs under the lock.
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(PLUGIN_LIMIT, command.output()).await;
    let output = output.map_err(|_| failed(&format!("did not end within {PLUGIN_LIMIT:?}")))?;
    let output = output.map_err(|error| failed(&format!("cannot be run: {error}")))?;
    if !output.status.success() {
        let said = excerpt(&String::from_utf8_lossy(&output.stderr));
        return Err(failed(&format!("failed ({}): {said}", output.status)));
    }
    let printed = serde_json::from_slice::<Printed>(&output.stdout);
    Ok(printed
        .map_err(|_| failed(&"printed no ExecCredential"))?
        .status)
}

fn bad(what: &str) -> Error {
    Error::invalid(format_args!("the Kubernetes context's {what} is malformed"))
}
