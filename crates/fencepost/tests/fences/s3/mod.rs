//! What is particular to the S3 fence.

mod faults;
mod objects;
mod proxy;

use fencepost::fence::{self, Fence, plain};
use testkit::process::output;
use testkit::s3::S3;

/// The object `state.json`, in a folder of its own.
pub(crate) struct Site {
    pub(crate) server: &'static S3,
    pub(crate) fence: Box<dyn Fence>,
    folder: String,
}

impl Site {
    pub(crate) fn on(server: &'static S3) -> Self {
        let folder = testkit::unique("fenced");
        let fence =
            fence::open(server.url_via(server.port(), &format!("{folder}/state.json"))).unwrap();
        Self {
            server,
            fence,
            folder,
        }
    }

    fn url_via(&self, port: u16) -> String {
        self.server
            .url_via(port, &format!("{}/state.json", self.folder))
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{}/{name}", S3::BUCKET, self.folder)
    }

    /// Returns the reply's headers and body.
    pub(crate) fn curl(&self, method: &str, name: &str) -> String {
        output(
            self.server
                .curl(&[self.path(name)])
                .args(["--include", "--request", method]),
        )
    }

    /// What an ordinary reader sees.
    pub(crate) async fn content(&self) -> Option<String> {
        let object = plain::Object::new(&self.url_via(self.server.port())).unwrap();
        object
            .get()
            .await
            .unwrap()
            .map(|content| String::from_utf8(content).unwrap())
    }
}
