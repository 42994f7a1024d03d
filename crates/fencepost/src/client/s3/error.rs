//! Gives each of S3's errors its kind and its way out.

use bytes::Bytes;
use http::Response;
use serde::Deserialize;

use super::Bucket;
use crate::client::excerpt;
use crate::client::https::header;
use crate::{Error, ErrorKind};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Body {
    code: String,
    message: String,
    region: Option<String>,
}

fn body(reply: &Response<Bytes>) -> Body {
    quick_xml::de::from_reader(&reply.body()[..]).unwrap_or_default()
}

/// The code of an error, such as `NoSuchKey`, or nothing.
pub(crate) fn code(reply: &Response<Bytes>) -> String {
    body(reply).code
}

impl Bucket {
    /// The error for a reply that is no success. The request needed the IAM action `right`.
    pub(crate) fn refusal(&self, reply: &Response<Bytes>, right: &str) -> Error {
        let (status, body) = (reply.status(), body(reply));
        let said = match body.code.as_str() {
            "" => status.to_string(),
            code => excerpt(&format!("{code}: {}", body.message)),
        };
        let error = |kind, what: &str| Error::new(kind, format_args!("{self} {what} ({said})"));
        let region = header(reply.headers(), "x-amz-bucket-region").or(body.region.as_deref());
        let other_region = region.filter(|region| *region != self.location.region);
        match (status.as_u16(), body.code.as_str(), other_region) {
            (_, "NoSuchBucket", _) => error(ErrorKind::Unfit, "does not exist")
                .hint("create the bucket, or check its name and the endpoint"),
            (301 | 307 | 400, _, Some(region)) => error(ErrorKind::Unfit, "is in another region")
                .hint(format_args!("set AWS_REGION={}", excerpt(region))),
            (_, "RequestTimeTooSkewed", _) => error(ErrorKind::Denied, "rejected this host's time")
                .hint("set this host's clock right"),
            (401, ..)
            | (
                _,
                "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken",
                _,
            ) => error(ErrorKind::Denied, "rejected the credentials").hint(
                "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or the profile",
            ),
            (403, ..) => error(ErrorKind::Denied, "denied permission")
                .hint(format_args!("the policy must allow {right}")),
            (429, ..) | (_, "SlowDown" | "RequestLimitExceeded" | "TooManyRequests", _) => {
                error(ErrorKind::Unreachable, "is throttling requests")
                    .hint("use longer leases or fewer waiters, or raise the server's limit")
                    .server_full()
            }
            (501, ..) => error(ErrorKind::Unfit, "does not support a request")
                .hint("the server must take If-Match and If-None-Match on PUT"),
            (507, ..) => error(ErrorKind::Io, "is full"),
            (408 | 409 | 499 | 500.., ..) | (_, "RequestTimeout" | "IncompleteBody", _) => {
                error(ErrorKind::Unreachable, "cannot serve now")
            }
            (_, "", _) => self.not_s3(&format!("is {status}, with no error code")),
            _ => error(ErrorKind::Unfit, "refused a request"),
        }
    }
}
