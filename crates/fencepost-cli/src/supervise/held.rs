//! What a command runs under: one grant, or a set of them.

use std::time::Duration;

use fencepost::{Error, Guard, GuardSet, Purpose, Result};

/// The methods are those of [`Guard`]. A set is as good as its worst grant.
pub(crate) trait Held {
    fn ttl(&self) -> Duration;
    fn remaining(&self) -> Duration;
    fn is_held(&self) -> bool;
    fn renewal_error(&self) -> Option<Error>;
    async fn lost(&self) -> Error;
    async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T>;
}

impl<P: Purpose> Held for Guard<P> {
    fn ttl(&self) -> Duration {
        Self::ttl(self)
    }

    fn remaining(&self) -> Duration {
        Self::remaining(self)
    }

    fn is_held(&self) -> bool {
        Self::is_held(self)
    }

    fn renewal_error(&self) -> Option<Error> {
        Self::renewal_error(self)
    }

    async fn lost(&self) -> Error {
        Self::lost(self).await
    }

    async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        Self::while_held(self, work).await
    }
}

impl<P: Purpose> Held for GuardSet<P> {
    fn ttl(&self) -> Duration {
        let each = self.guards().iter().map(Guard::ttl);
        each.min().unwrap_or_default()
    }

    fn remaining(&self) -> Duration {
        Self::remaining(self)
    }

    fn is_held(&self) -> bool {
        Self::is_held(self)
    }

    fn renewal_error(&self) -> Option<Error> {
        self.guards().iter().find_map(Guard::renewal_error)
    }

    async fn lost(&self) -> Error {
        Self::lost(self).await
    }

    async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        Self::while_held(self, work).await
    }
}
