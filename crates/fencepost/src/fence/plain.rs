//! The fences' own clients, for the drill and the benchmark, which act as an application would.

use super::{mysql, s3, sqlite};
use crate::Result;
use crate::client::mysql::Database;

/// Runs `statements` on a new connection to MySQL or SQLite, and returns the first value that the
/// last one selects. A fence's refusal has its usual kind.
pub async fn query(url: &str, statements: &[String]) -> Result<Option<String>> {
    if sqlite::is_url(url) {
        return sqlite::query(url, statements.to_vec()).await;
    }
    let database = Database::new(url)?;
    let mut session = mysql::Session::open(&database).await?;
    let rows = session.rows::<String>(&statements.join("; ")).await;
    Ok(session.close(rows).await?.pop())
}

/// An object in a bucket, with no fence before it.
#[derive(Debug)]
pub struct Object(s3::Object);

impl Object {
    pub fn new(url: &str) -> Result<Self> {
        s3::Object::new(url).map(Self)
    }

    pub async fn get(&self) -> Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        Ok(self.0.download(&mut content).await?.then_some(content))
    }

    pub async fn put(&self, content: &[u8]) -> Result<()> {
        self.0.put_unfenced(content.to_vec().into()).await
    }

    pub async fn delete_with_mark(&self) -> Result<()> {
        self.0.delete_with_mark().await
    }
}
