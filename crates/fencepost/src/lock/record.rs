//! Each lock's record: a small text that anyone reads, and that only the holder writes.

use super::handle::unconfirmed;
use super::lease::revoked;
use crate::name::Name;
use crate::store::{Reply, Request};
use crate::{Error, ErrorKind, Guard, Lock, Mode, Purpose, Result, Store};

impl Store {
    pub(crate) async fn read_record(&self, name: &Name) -> Result<Option<String>> {
        let dispatcher = &self.shared().dispatcher;
        match dispatcher.send(Request::Read(name.clone())).await? {
            Reply::Record(record) => Ok(record),
            other => Err(dispatcher.unexpected(&other)),
        }
    }

    /// The host and process that this store's entries name.
    pub(crate) fn owner(&self) -> (&str, u32) {
        let owner = &self.shared().owner;
        (&owner.host, owner.pid)
    }
}

impl<P: Purpose> Lock<P> {
    /// Where this lock's record is, if its holder would be the only writer.
    pub(crate) fn record_place(&self) -> Result<(&Store, Name)> {
        if self.mode != Mode::Exclusive {
            let cause = format!("a job needs an exclusive lock, not {}", self.mode);
            return Err(Error::invalid(cause).hint("holders that overlap would each run it"));
        }
        Ok((&self.store, self.checked_name()?))
    }
}

impl<P: Purpose> Guard<P> {
    /// The store writes it only if this grant is still there.
    pub(crate) async fn write_record(&self, record: Option<String>) -> Result<()> {
        self.check()?;
        let (key, dispatcher) = (&self.place.key, &self.place.dispatcher);
        let write = Request::Write {
            key: key.clone(),
            token: self.place.membership().repeated(),
            record,
        };
        let answer = dispatcher.submit(write, None).answer().await;
        let answer = answer.map_err(|error| unconfirmed(error, "the record"))?;
        match answer.reply {
            Reply::Done => Ok(()),
            Reply::Absent if answer.repeated => Err(self
                .lose(revoked())
                .wrap(ErrorKind::OutcomeUnknown, "the record was not confirmed")),
            Reply::Absent => Err(self.lose(revoked())),
            other => Err(dispatcher.unexpected(&other)),
        }
    }
}
