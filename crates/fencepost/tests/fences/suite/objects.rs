//! The suite on the S3 fence.

use fencepost::fence::Mark;
use fencepost::{Issuer, Result, Sequencer};
use testkit::s3::S3;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::s3::Site;
use crate::suite::Resource;

mod minio {
    suite!(super::Object<false>, ignore = "needs MinIO");
}

mod seaweedfs {
    suite!(super::Object<true>, ignore = "needs SeaweedFS");
}

struct Object<const SEAWEEDFS: bool>(Site);

impl<const SEAWEEDFS: bool> Resource for Object<SEAWEEDFS> {
    type Error = fencepost::Error;

    async fn create() -> Self {
        Self(Site::on(if SEAWEEDFS {
            S3::shared_seaweedfs()
        } else {
            S3::shared()
        }))
    }

    async fn enter(&self, grant: &Sequencer) -> Result<()> {
        self.0.fence.enter(grant).await.map(drop)
    }

    async fn write(&self, grant: &Sequencer, number: i64) -> Result<()> {
        self.0
            .fence
            .resume(grant)
            .await?
            .write(number.to_string().as_bytes())
            .await
    }

    async fn start_write(&self, grant: &Sequencer, number: i64) -> impl Future<Output = bool> {
        let object = self.0.fence.resume(grant).await.unwrap();
        let (mut sender, receiver) = tokio::io::duplex(1);
        // The padding fills the first part, so the upload has begun when the number is read.
        let mut content = tokio::io::repeat(b' ').take(8 << 20).chain(receiver);
        let write = tokio::spawn(async move { object.write_from(&mut content).await });
        sender
            .write_all(format!("{number}  ").as_bytes())
            .await
            .unwrap();
        async move {
            drop(sender);
            write.await.unwrap().is_ok()
        }
    }

    async fn read(&self) -> Option<i64> {
        self.0
            .content()
            .await
            .map(|text| text.trim().parse().unwrap())
    }

    async fn mark(&self) -> Result<Option<Mark>> {
        Ok(self.0.fence.marks().await?.pop())
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        self.0.fence.reset(issuer, lock).await
    }

    async fn damage_mark(&self) {
        self.0
            .server
            .put(&self.0.path(".state.json.fencepost"), "{}");
    }

    async fn delete(&self) {
        self.0.curl("DELETE", "state.json");
    }
}
