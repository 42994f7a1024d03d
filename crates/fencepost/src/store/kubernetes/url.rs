//! `kubernetes://[NAMESPACE][?context=NAME]`, and the cluster that it means here.

use std::env;
use std::path::{self, Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::kubeconfig::{self, Cluster, Context, User};
use crate::client::{escape, variable};
use crate::{Error, Result};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const FORM: &str = "the form is kubernetes://[NAMESPACE][?context=NAME&kubeconfig=FILE]";

#[derive(Debug, Default, PartialEq)]
struct Parts {
    namespace: Option<String>,
    context: Option<String>,
    kubeconfig: Option<String>,
    in_cluster: Option<String>,
}

/// Also returns a URL that means the same after the variables or the current context change.
pub(super) fn resolve(url: &str) -> Result<(Context, String)> {
    let parts = parse(url)?;
    let files = parts.kubeconfig.or_else(|| variable("KUBECONFIG"));
    let is_in_pod = variable("KUBERNETES_SERVICE_HOST").is_some();
    let home_file = env::home_dir().map(|home| home.join(".kube/config"));
    let home_file = home_file.filter(|file| file.exists());
    let has_account = Path::new(ACCOUNT).join("token").exists();
    let prefers_pod = is_in_pod && (has_account || home_file.is_none());
    let (mut context, options) = if parts.in_cluster.is_some()
        || (prefers_pod && files.is_none() && parts.context.is_none())
    {
        (of_pod()?, "in_cluster=true".to_owned())
    } else {
        let files = match &files {
            Some(list) => Vec::from_iter(env::split_paths(list).flat_map(path::absolute)),
            None => Vec::from_iter(home_file),
        };
        let (name, context) = kubeconfig::load(&files, parts.context.as_deref())?;
        let files = env::join_paths(files).unwrap_or_default();
        let files = escape(&files.to_string_lossy()).to_string();
        (
            context,
            format!("context={}&kubeconfig={files}", escape(&name)),
        )
    };
    context.namespace = parts.namespace.unwrap_or(context.namespace);
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if !(1..=63).contains(&context.namespace.len()) || !context.namespace.chars().all(is_allowed) {
        return Err(malformed(
            "a namespace has up to 63 letters, digits and dashes",
        ));
    }
    let url = format!("kubernetes://{}?{options}", context.namespace);
    Ok((context, url))
}

fn of_pod() -> Result<Context> {
    let file = |name: &str| PathBuf::from(ACCOUNT).join(name);
    let host = variable("KUBERNETES_SERVICE_HOST");
    let (Some(host), Ok(namespace)) = (host, std::fs::read_to_string(file("namespace"))) else {
        return Err(
            Error::invalid("this process has no Kubernetes service account").hint(
                "in a pod, set automountServiceAccountToken: true; elsewhere, set KUBECONFIG",
            ),
        );
    };
    let port = variable("KUBERNETES_SERVICE_PORT").unwrap_or("443".to_owned());
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host
    };
    Ok(Context {
        cluster: Cluster {
            server: format!("https://{host}:{port}"),
            certificate_authority: Some(file("ca.crt")),
            ..Cluster::default()
        },
        user: User {
            token_file: Some(file("token")),
            ..User::default()
        },
        namespace: namespace.trim().to_owned(),
    })
}

/// It quotes nothing, since a token may have been pasted anywhere.
fn parse(url: &str) -> Result<Parts> {
    let (_, rest) = url.split_once(':').unwrap_or_default();
    let (namespace, query) = rest.split_once('?').unwrap_or((rest, ""));
    let namespace = namespace.trim_matches('/').trim().to_ascii_lowercase();
    if namespace.contains(['.', ':', '@', '/']) {
        return Err(malformed("it takes a namespace, and no host or path"));
    }
    let mut parts = Parts {
        namespace: Some(namespace).filter(|name| !name.is_empty()),
        ..Parts::default()
    };
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = percent_decode_str(value)
            .decode_utf8_lossy()
            .trim()
            .to_owned();
        let slot = match name.trim().to_ascii_lowercase().replace('-', "_").as_str() {
            "context" => &mut parts.context,
            "kubeconfig" => &mut parts.kubeconfig,
            "namespace" => &mut parts.namespace,
            "in_cluster" if value.eq_ignore_ascii_case("true") => &mut parts.in_cluster,
            _ => return Err(malformed("an option is unknown")),
        };
        if value.is_empty() || slot.replace(value).is_some() {
            return Err(malformed("an option has no value, or is given twice"));
        }
    }
    if parts.in_cluster.is_some() && (parts.context.is_some() || parts.kubeconfig.is_some()) {
        return Err(malformed("in_cluster goes with no context or kubeconfig"));
    }
    Ok(parts)
}

fn malformed(fault: &str) -> Error {
    Error::invalid(format_args!("bad Kubernetes URL: {fault}")).hint(FORM)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_people_type_is_read() {
        let plain = parse("kubernetes://jobs?context=me%40prod").unwrap();
        for url in [
            "k8s://Jobs/?Context=me@prod&",
            "k8s:?namespace=jobs&context=me@prod",
        ] {
            assert_eq!(parse(url).unwrap(), plain, "{url}");
        }
        assert_eq!(parse("k8s://").unwrap(), Parts::default());
    }

    #[test]
    fn mistakes_are_named_and_not_quoted() {
        for (url, words) in [
            ("k8s://me:hunter2@api:6443", "no host"),
            ("k8s://a?token=hunter2", "unknown"),
            ("k8s://a?namespace=b", "twice"),
            ("k8s://a?context=", "no value"),
            ("k8s://a?in_cluster=true&context=b", "in_cluster"),
        ] {
            let error = parse(url).unwrap_err().to_string();
            assert!(
                error.contains(words) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn any_context_reaches_a_child(name in "[!-~]([ -~é]{0,20}[!-~])?") {
            let parts = parse(&format!("k8s://a?context={}", escape(&name))).unwrap();
            prop_assert_eq!(parts.context, Some(name));
        }
    }
}
