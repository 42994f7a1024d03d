//! A request that has passed the fence and has not ended.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::admission::Admission;

/// Newer holders wait until every clone is dropped.
#[derive(Clone)]
pub(super) struct InFlight(Arc<Registration>);

struct Registration {
    admission: Arc<Admission>,
    number: u64,
    cut_off: CutOff,
}

impl InFlight {
    pub(super) fn new(admission: Arc<Admission>, number: u64, cut_off: CutOff) -> Self {
        Self(Arc::new(Registration {
            admission,
            number,
            cut_off,
        }))
    }

    pub(super) fn cut_off(&self) -> CutOff {
        self.0.cut_off.clone()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.admission.end(self.number);
    }
}

/// The moment at which a holder that was shut out has used up the bound.
#[derive(Clone)]
pub(super) struct CutOff(watch::Receiver<Option<Instant>>);

impl CutOff {
    pub(super) fn new(moment: watch::Receiver<Option<Instant>>) -> Self {
        Self(moment)
    }

    pub(super) fn has_passed(&self) -> bool {
        let moment = *self.0.borrow();
        moment.is_some_and(|moment| moment <= Instant::now())
    }

    pub(super) async fn passes(mut self) {
        let moment = self.0.wait_for(Option::is_some).await.map(|set| *set);
        if let Ok(Some(moment)) = moment {
            sleep_until(moment).await;
        }
    }
}
