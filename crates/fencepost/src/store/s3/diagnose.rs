//! The bucket's settings that locks depend on.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::S3;
use crate::client::s3::{Call, code};
use crate::{Finding, Result, Severity};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Versioning {
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Lifecycle {
    rule: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Rule {
    status: String,
    prefix: String,
    filter: Filter,
    expiration: Expiration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Filter {
    prefix: String,
    tag: Vec<serde::de::IgnoredAny>,
    and: Option<Box<Filter>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Expiration {
    days: Option<String>,
    date: Option<String>,
}

impl Rule {
    fn deletes_in(&self, folder: &str) -> bool {
        let filter = self.filter.and.as_deref().unwrap_or(&self.filter);
        let prefix = format!("{}{}", self.prefix, filter.prefix);
        self.status == "Enabled"
            && (self.expiration.days.is_some() || self.expiration.date.is_some())
            && filter.tag.is_empty()
            && (folder.starts_with(&prefix) || prefix.starts_with(folder))
    }
}

impl S3 {
    pub(super) async fn versioning(&self) -> Result<Finding> {
        let judge = |found: Versioning| match found.status.as_str() {
            "Enabled" => Finding::problem(
                "versioning",
                Severity::Warning,
                "the bucket keeps a version of every renewal, grant and release",
                format_args!("expire the noncurrent versions under {}", self.folder),
            ),
            _ => Finding::ok("versioning", "off"),
        };
        self.check("versioning", "s3:GetBucketVersioning", judge)
            .await
    }

    pub(super) async fn lifecycle(&self) -> Result<Finding> {
        let folder = &self.folder;
        let judge = |found: Lifecycle| match found.rule.iter().any(|rule| rule.deletes_in(folder)) {
            true => Finding::problem(
                "lifecycle",
                Severity::UnfitForCorrectness,
                format_args!(
                    "a lifecycle rule deletes objects under {folder}, and their tokens with them"
                ),
                "narrow the rule, or use another prefix",
            ),
            false => Finding::ok("lifecycle", "no rule deletes the store's objects"),
        };
        self.check("lifecycle", "s3:GetLifecycleConfiguration", judge)
            .await
    }

    async fn check<T: DeserializeOwned + Default>(
        &self,
        setting: &'static str,
        right: &str,
        judge: impl FnOnce(T) -> Finding,
    ) -> Result<Finding> {
        let query = [(setting, "")];
        let call = Call {
            query: &query,
            ..Call::default()
        };
        let reply = self.bucket.send(call).await?;
        match self.bucket.parse(&reply, right) {
            Ok(found) => Ok(judge(found)),
            Err(_) if code(&reply) == "NoSuchLifecycleConfiguration" => Ok(judge(T::default())),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(Finding::problem(
                setting,
                Severity::Unknown,
                format_args!("the server did not show this setting ({})", reply.status()),
                format_args!("allow {right}, or look at the bucket yourself"),
            )),
        }
    }
}
