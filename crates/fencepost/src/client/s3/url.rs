//! `s3://BUCKET/PATH`, and the endpoint and region that go with it.

use std::fmt;
use std::path::PathBuf;

use futures_util::FutureExt;
use http::Uri;
use reqsign::aws::SharedConfig;
use rustls::ClientConfig;

use crate::address::Address;
use crate::client::https::base_url;
use crate::client::{escape, variable};
use crate::tls::{self, Roots, Verify};
use crate::{Error, Result};

/// Leaves room for a name after it, within S3's 1,024 bytes.
const PATH_LIMIT: usize = 900;

/// There is no `Debug`, because of the secret key.
pub(crate) struct Location {
    bucket: String,
    /// Without slashes at either end.
    pub(crate) path: String,
    pub(super) region: String,
    endpoint: Uri,
    pub(super) address: Address,
    /// As typed, with the endpoint and the region added, so that it means the same to a process
    /// with other variables.
    pub(crate) full_url: String,
}

impl Location {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let address = Address::parse(url, 0, &["endpoint", "region"]).map_err(|error| {
            error.hint("the form is s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME]")
        })?;
        let bucket = match &address.endpoints[..] {
            [only] if only.port == 0 && is_bucket(&only.host) => only.host.clone(),
            _ => {
                return Err(Error::invalid("the S3 URL does not start with a bucket's name")
                    .hint("write s3://BUCKET, and name the server in AWS_ENDPOINT_URL or ?endpoint=URL"));
            }
        };
        if address.user.is_some() != address.password.is_some() {
            return Err(
                Error::invalid("the S3 URL has only half of its credentials")
                    .hint("write s3://KEY_ID:SECRET@BUCKET, or leave both to the AWS_* variables"),
            );
        }
        let path = address.path.clone();
        let is_odd =
            |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
        if path.len() > PATH_LIMIT || (!path.is_empty() && path.split('/').any(is_odd)) {
            return Err(Error::invalid("the S3 URL's path is not usable").hint(format_args!(
                "it takes up to {PATH_LIMIT} bytes, with no control character and no empty, . or .. part"
            )));
        }
        let (region, endpoint) = region_and_endpoint(&address)?;
        let mut full_url = url.trim_end_matches(['?', '&']).to_owned();
        for (name, value) in [("endpoint", &endpoint.to_string()), ("region", &region)] {
            if address.option(name).is_none() {
                let joint = if full_url.contains('?') { '&' } else { '?' };
                full_url += &format!("{joint}{name}={}", escape(value));
            }
        }
        Ok(Self {
            bucket,
            path,
            region,
            endpoint,
            address,
            full_url,
        })
    }

    /// Without a slash at its end. AWS wants the bucket in the host's name, unless a dot would
    /// keep that from matching its certificate. Other servers want it in the path.
    pub(super) fn bucket_url(&self) -> String {
        let (bucket, endpoint) = (&self.bucket, self.endpoint.to_string());
        let endpoint = endpoint.trim_end_matches('/');
        match endpoint.strip_prefix("https://") {
            Some(host) if host.ends_with(".amazonaws.com") && !bucket.contains(['.', '_']) => {
                format!("https://{bucket}.{host}")
            }
            _ => format!("{endpoint}/{bucket}"),
        }
    }

    pub(super) fn tls(&self) -> Result<ClientConfig> {
        let is_https = self.endpoint.scheme_str() == Some("https");
        let has_files = ["cacert", "cert"]
            .iter()
            .any(|name| self.address.option(name).is_some());
        if let Some(bundle) = variable("AWS_CA_BUNDLE").filter(|_| is_https && !has_files) {
            return tls::client_config(&Verify::Full(Roots::File(PathBuf::from(bundle))), None);
        }
        match self.address.tls(is_https)? {
            Some(_) if !is_https => Err(Error::invalid(
                "the S3 URL asks for TLS, and its endpoint starts with http://",
            )),
            Some(config) => Ok(config),
            // Never used, and it must not need the system's CAs.
            None => tls::client_config(&Verify::None, None),
        }
    }
}

fn is_bucket(name: &str) -> bool {
    (3..=63).contains(&name.len()) && name.parse::<std::net::IpAddr>().is_err()
}

/// From the URL, else the variables, else the profile.
fn region_and_endpoint(address: &Address) -> Result<(String, Uri)> {
    let given = |option: &str, variables: [&str; 2]| {
        let option = address.option(option).map(|value| value.trim().to_owned());
        option.or_else(|| variables.into_iter().find_map(variable))
    };
    let mut region = given("region", ["AWS_REGION", "AWS_DEFAULT_REGION"]);
    let mut endpoint = given("endpoint", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
    if region.is_none() || endpoint.is_none() {
        // It only reads files, and does that at once.
        let context = super::credentials::local_context();
        let Some(Ok(profile)) = SharedConfig::new().load(&context).now_or_never() else {
            return Err(
                Error::invalid("cannot read the AWS config or credentials file")
                    .hint("see whether `aws configure list` can"),
            );
        };
        if endpoint.is_none() && profile.get("services").is_some() {
            return Err(Error::invalid(
                "the AWS profile has a services section, which is not read",
            )
            .hint("name S3's endpoint in AWS_ENDPOINT_URL_S3 or ?endpoint=URL"));
        }
        region = region.or(profile.get("region").map(String::from));
        endpoint = endpoint.or(profile.get("endpoint_url").map(String::from));
    }
    let region = region.map_or("us-east-1".to_owned(), |name| name.to_ascii_lowercase());
    if !region
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '-')
        || region.is_empty()
    {
        return Err(
            Error::invalid("the AWS region has a stray character").hint("write it like eu-west-1")
        );
    }
    let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
    let endpoint = endpoint.unwrap_or(format!("https://s3.{region}.amazonaws.com{suffix}"));
    let endpoint = base_url(&endpoint).ok_or_else(|| {
        Error::invalid("the S3 endpoint is not a plain http:// or https:// URL")
            .hint("write it like https://minio.internal:9000, with no user or password")
    })?;
    Ok((region, endpoint))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.path.is_empty() { "" } else { "/" };
        let server = self.endpoint.authority().map_or("", |host| host.as_str());
        let path = crate::printable(&self.path);
        write!(f, "S3 bucket {}{slash}{path} at {server}", self.bucket)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn at(start: &str, endpoint: &str) -> Result<Location> {
        Location::parse(&format!("{start}?endpoint={endpoint}&region=EU-West-1"))
    }

    #[test]
    fn the_bucket_goes_where_the_server_wants_it() {
        let aws = "https://s3.eu-west-1.amazonaws.com";
        for (start, endpoint, expected) in [
            (
                "s3://Locks/",
                aws,
                "https://locks.s3.eu-west-1.amazonaws.com",
            ),
            ("s3://a.b", aws, "https://s3.eu-west-1.amazonaws.com/a.b"),
            (
                "s3://locks/a/b",
                "http://minio:9000/",
                "http://minio:9000/locks",
            ),
        ] {
            assert_eq!(at(start, endpoint).unwrap().bucket_url(), expected);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (start, endpoint, words) in [
            ("s3://minio:9000/locks", "http://h", "bucket's name"),
            ("s3://10.0.0.1/locks", "http://h", "bucket's name"),
            ("s3://", "http://h", "the form is"),
            ("s3://key@locks", "http://h", "half"),
            ("s3://locks/a//b", "http://h", "path"),
            ("s3://locks/a/../b", "http://h", "path"),
            ("s3://locks", "minio:9000", "endpoint"),
            ("s3://locks", "http://h:x", "endpoint"),
        ] {
            let error = at(start, endpoint).err().unwrap().to_string();
            assert!(error.contains(words), "{start} {endpoint}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_secret_is_never_shown(around in "[/?#@:,&=%a1]{0,3}", in_endpoint: bool) {
            let secret = format!("me:{around}hunter2{around}");
            let shown = match in_endpoint {
                true => at("s3://locks", &format!("http://{secret}%40h")),
                false => at(&format!("s3://{secret}@locks"), "http://h"),
            };
            let shown = shown.map_or_else(|error| error.to_string(), |found| found.to_string());
            prop_assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
