//! The checks that RFC 9112, section 3.2, asks of a server, made before a request can enter.

use hyper::header::{HOST, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Version};

/// Checks `Host` and the request target. The host in an absolute target replaces `Host`.
pub(super) fn normalize<B>(request: &mut Request<B>) -> Result<(), &'static str> {
    let mut hosts = request.headers().get_all(HOST).iter();
    match (hosts.next(), hosts.next()) {
        (None, _) if request.version() > Version::HTTP_10 => return Err("it has no Host header"),
        (Some(_), Some(_)) => return Err("it has more than one Host header"),
        (Some(host), None) if !host.is_empty() && !is_host(host.as_bytes()) => {
            return Err("its Host header is not HOST[:PORT]");
        }
        _ => {}
    }
    let (method, uri) = (request.method(), request.uri());
    match (uri.scheme_str(), uri.authority()) {
        // It gets 501 later, whatever its target.
        _ if method == Method::CONNECT => Ok(()),
        (None, None) if uri.path().starts_with('/') => Ok(()),
        (None, None) if uri.path() == "*" && method == Method::OPTIONS => Ok(()),
        (Some("http" | "https"), Some(authority)) => {
            let host = HeaderValue::from_str(authority.as_str()).ok();
            let host = host.filter(|host| is_host(host.as_bytes()));
            let host = host.ok_or("the host in its target is not HOST[:PORT]")?;
            request.headers_mut().insert(HOST, host);
            Ok(())
        }
        _ => Err("its target is neither a path nor an http(s):// URL"),
    }
}

fn is_host(text: &[u8]) -> bool {
    Authority::try_from(text).is_ok_and(|authority| {
        let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
        let rest = authority.as_str().strip_prefix(authority.host());
        !authority.host().is_empty()
            && rest
                .is_some_and(|rest| rest.is_empty() || rest.strip_prefix(':').is_some_and(is_port))
    })
}
