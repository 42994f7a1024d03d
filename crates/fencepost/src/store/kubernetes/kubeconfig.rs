//! The parts of a kubeconfig that say where the API server is and how to log in.
//!
//! Nothing here has `Debug`, and no message quotes a file, because of the keys and tokens.

use std::collections::HashMap;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Result};

pub(super) struct Context {
    pub(super) cluster: Cluster,
    pub(super) user: User,
    pub(super) namespace: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: String,
    pub(super) certificate_authority: Option<PathBuf>,
    pub(super) certificate_authority_data: Option<String>,
    pub(super) insecure_skip_tls_verify: bool,
    pub(super) tls_server_name: Option<String>,
    pub(super) proxy_url: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: Option<PathBuf>,
    pub(super) client_certificate: Option<PathBuf>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key: Option<PathBuf>,
    pub(super) client_key_data: Option<String>,
    pub(super) exec: Option<Exec>,
    #[serde(flatten)]
    pub(super) other: HashMap<String, Value>,
}

/// A program that prints credentials.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: String,
    pub(super) command: PathBuf,
    pub(super) args: Option<Vec<String>>,
    pub(super) env: Option<Vec<Variable>>,
    pub(super) provide_cluster_info: bool,
}

#[derive(Clone, Deserialize)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Named>>,
    clusters: Option<Vec<Named>>,
    users: Option<Vec<Named>>,
}

/// An item of any of the three lists.
#[derive(Deserialize)]
struct Named {
    name: String,
    context: Option<Names>,
    cluster: Option<Cluster>,
    user: Option<User>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Names {
    cluster: String,
    user: Option<String>,
    namespace: Option<String>,
}

/// Returns the `wanted` context, or else the current one, with its name. As in kubectl, a missing
/// file is skipped, and the first file that has a name decides what it means.
pub(super) fn load(paths: &[PathBuf], wanted: Option<&str>) -> Result<(String, Context)> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(read(path)?.map(|file| (file, path.parent().unwrap_or(path))));
    }
    if files.is_empty() {
        return Err(Error::invalid("no kubeconfig was found")
            .hint("name an existing file in KUBECONFIG, or run in a pod"));
    }
    let current = files
        .iter()
        .filter_map(|(file, _)| file.current_context.as_deref());
    let name = wanted
        .into_iter()
        .chain(current)
        .find(|name| !name.is_empty());
    let name = name.ok_or_else(|| {
        Error::invalid("the kubeconfig has no current context").hint("add ?context=NAME to the URL")
    })?;
    let find = |what: &str, list: fn(&File) -> &Option<Vec<Named>>, name: &str| {
        let found = files.iter().find_map(|(file, folder)| {
            let item = list(file).iter().flatten().find(|item| item.name == name)?;
            Some((item, *folder))
        });
        found.ok_or_else(|| {
            Error::invalid(format_args!("the kubeconfig has no {what} {name:?}"))
                .hint("`kubectl config get-contexts` lists what it has")
        })
    };
    let (item, _) = find("context", |file| &file.contexts, name)?;
    let names = item.context.clone().unwrap_or_default();

    let (item, folder) = find("cluster", |file| &file.clusters, &names.cluster)?;
    let mut cluster = item.cluster.clone().unwrap_or_default();
    make_absolute(folder, [&mut cluster.certificate_authority]);

    let mut user = User::default();
    if let Some(name) = names.user.filter(|name| !name.is_empty()) {
        let (item, folder) = find("user", |file| &file.users, &name)?;
        user = item.user.clone().unwrap_or_default();
        make_absolute(
            folder,
            [
                &mut user.token_file,
                &mut user.client_certificate,
                &mut user.client_key,
            ],
        );
        // A bare name is looked up in PATH.
        if let Some(exec) = user
            .exec
            .as_mut()
            .filter(|exec| exec.command.iter().count() > 1)
        {
            exec.command = folder.join(&exec.command);
        }
    }
    refuse_unsupported(&cluster, &user)?;
    let namespace = names.namespace.filter(|name| !name.is_empty());
    let context = Context {
        cluster,
        user,
        namespace: namespace.unwrap_or("default".to_owned()),
    };
    Ok((name.to_owned(), context))
}

fn read(path: &Path) -> Result<Option<File>> {
    let bad = |fault: &dyn std::fmt::Display| {
        Error::invalid(format_args!(
            "cannot use the kubeconfig {}: {fault}",
            path.display()
        ))
    };
    let text = match std::fs::read_to_string(path) {
        Ok(text) if text.trim().is_empty() => return Ok(None),
        Ok(text) => text,
        Err(error) if error.kind() == NotFound => return Ok(None),
        Err(error) => return Err(bad(&error)),
    };
    serde_saphyr::from_str(&text)
        .map(Some)
        .map_err(|_| bad(&"it is malformed").hint("`kubectl config view` says where"))
}

fn make_absolute<const N: usize>(folder: &Path, paths: [&mut Option<PathBuf>; N]) {
    for path in paths {
        let given = path.take().filter(|path| !path.as_os_str().is_empty());
        *path = given.map(|path| folder.join(path));
    }
}

/// To ignore one of these would be to connect in another way, or as someone else.
fn refuse_unsupported(cluster: &Cluster, user: &User) -> Result<()> {
    let is_set = |name: &&str| user.other.get(*name).is_some_and(|value| !value.is_null());
    let setting = ["as", "as-groups", "auth-provider", "username"]
        .into_iter()
        .find(is_set);
    match setting.or(cluster.proxy_url.as_ref().map(|_| "proxy-url")) {
        Some(setting) => Err(Error::invalid(format_args!(
            "the kubeconfig's setting {setting:?} is not supported"
        ))
        .hint("use a context that connects directly, with a token, a client certificate or an exec plugin")),
        None => Ok(()),
    }
}
