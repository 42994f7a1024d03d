//! Requests to the API server, as the context's user.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::kubeconfig::Context;
use super::login::{Login, log_in};
use crate::client::https::base_url;
use crate::client::{connection_error, excerpt};
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// `Display` names the namespace and the server.
pub(super) struct Api {
    pub(super) context: Arc<Context>,
    server: Uri,
    login: Arc<Mutex<Option<Arc<Login>>>>,
    logging_in: Arc<tokio::sync::Mutex<()>>,
}

/// What the API server sends with an error.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    kind: String,
}

fn status(reply: &Response<Bytes>) -> Status {
    serde_json::from_slice(reply.body()).unwrap_or_default()
}

/// Whether it is the Lease that was not found, and not the namespace or the API.
pub(super) fn is_missing_lease(reply: &Response<Bytes>) -> bool {
    reply.status() == StatusCode::NOT_FOUND && status(reply).details.kind == "leases"
}

impl Api {
    pub(super) fn new(context: Context) -> Result<Self> {
        let server = base_url(&context.cluster.server).ok_or_else(|| {
            Error::invalid("the Kubernetes context's server is not a plain https:// URL")
        })?;
        Ok(Self {
            context: Arc::new(context),
            server,
            login: Arc::default(),
            logging_in: Arc::default(),
        })
    }

    /// Returns whatever the server replies. [`refusal`](Self::refusal) makes an error of that.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response<Bytes>> {
        let login = self.login().await?;
        let reply = login
            .pool
            .send(self.request(&login, method, path, body)?)
            .await;
        reply.map_err(|error| connection_error(self, &*error))
    }

    pub(super) async fn stream(&self, path: &str) -> Result<Response<Incoming>> {
        let login = self.login().await?;
        let reply = login
            .pool
            .stream(self.request(&login, Method::GET, path, None)?)
            .await;
        reply.map_err(|error| connection_error(self, &*error))
    }

    /// Reads the JSON of a reply that must be a success.
    pub(super) async fn parse<T: DeserializeOwned>(&self, reply: &Response<Bytes>) -> Result<T> {
        if !reply.status().is_success() {
            return Err(self.refusal(reply).await);
        }
        serde_json::from_slice(reply.body()).map_err(|_| {
            Error::new(
                ErrorKind::Unfit,
                format_args!("{self} does not answer as an API server does"),
            )
        })
    }

    pub(super) async fn refusal(&self, reply: &Response<Bytes>) -> Error {
        let Status { message, details } = status(reply);
        let said = match message.is_empty() {
            true => reply.status().to_string(),
            false => excerpt(&message),
        };
        let error = |kind, what: &str| Error::new(kind, format_args!("{self} {what}: {said}"));
        let code = reply.status().as_u16();
        // A server that is starting denies everything, until it has read the roles and accounts.
        if matches!(code, 401 | 403) {
            let ready = self.send(Method::GET, "/readyz", None).await;
            if ready.is_ok_and(|ready| ready.status().is_server_error()) {
                return error(ErrorKind::Unreachable, "is not ready");
            }
        }
        match code {
            401 => {
                // The next request reads the token again.
                *locked(&self.login) = None;
                error(ErrorKind::Denied, "rejected the credentials")
                    .hint("see whether `kubectl auth whoami` works with this context")
            }
            403 => error(ErrorKind::Denied, "denied permission").hint(
                "the account needs a Role with get, list, watch, create, update and delete on leases",
            ),
            404 if details.kind == "namespaces" => error(ErrorKind::Unfit, "does not exist")
                .hint("create the namespace, or check its name"),
            429 => error(ErrorKind::Unreachable, "is throttling requests")
                .hint("use longer leases, or give this account a FlowSchema of its own")
                .server_full(),
            408 | 410 | 500.. => error(ErrorKind::Unreachable, "cannot serve now"),
            _ => error(ErrorKind::Unfit, "refused a request"),
        }
    }

    pub(super) fn close_connections(&self) {
        if let Some(login) = &*locked(&self.login) {
            login.pool.clear();
        }
    }

    fn request(
        &self,
        login: &Login,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Request<Bytes>> {
        let server = self.server.to_string();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", server.trim_end_matches('/')))
            .header(USER_AGENT, concat!("fencepost/", env!("CARGO_PKG_VERSION")))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json");
        if let Some(bearer) = &login.authorization {
            request = request.header(AUTHORIZATION, bearer);
        }
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        request.body(body.into()).map_err(|error| {
            Error::invalid(format_args!("cannot make a request to {self}: {error}"))
        })
    }

    async fn login(&self) -> Result<Arc<Login>> {
        if let Some(login) = fresh(&self.login) {
            return Ok(login);
        }
        let turn = Arc::clone(&self.logging_in).lock_owned().await;
        if let Some(login) = fresh(&self.login) {
            return Ok(login);
        }
        let (context, slot) = (Arc::clone(&self.context), Arc::clone(&self.login));
        // In a task, so that a plugin that is slower than one attempt still gets to its end.
        let task = tokio::spawn(async move {
            let _turn = turn;
            let login = log_in(&context).await.map(Arc::new);
            let mut slot = locked(&slot);
            match (login, slot.clone()) {
                (Ok(login), _) => Ok(Arc::clone(slot.insert(login))),
                // It was due, but may not have expired yet.
                (Err(_), Some(last)) => Ok(last),
                (Err(error), None) => Err(error),
            }
        });
        task.await.map_err(|error| connection_error(self, &error))?
    }
}

fn fresh(slot: &Mutex<Option<Arc<Login>>>) -> Option<Arc<Login>> {
    let login = locked(slot).clone()?;
    let is_fresh = login.good_until.is_none_or(|end| SystemTime::now() < end);
    is_fresh.then_some(login)
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.server.authority().map_or("", |host| host.as_str());
        write!(
            f,
            "Kubernetes namespace {} at {server}",
            self.context.namespace
        )
    }
}
