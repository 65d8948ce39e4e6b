//! Reading the ledger through the controller.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::{Call, Caller, Mode, Registry, Role};
use crate::error::Result;
use crate::record::{Record, Reference, Subject};
use crate::store::{Page, Tx};

const HEADS_PER_PAGE: i64 = 1000;
const RECORDS_PER_PAGE: i64 = 100;

pub(crate) fn register(calls: &mut impl Registry) {
    calls.add::<ListHeads>().add::<ListRecords>();
}

/// List the head of every chain, by subject.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ListHeads {
    pub after: Option<String>,
}

impl Call for ListHeads {
    const PATH: &'static str = "ledger/heads";
    const MODE: Mode = Mode::Read;
    const ROLE: Role = Role::Viewer;
    type Reply = Page<Reference>;

    fn handle(self, tx: &Tx, _: &Caller) -> Result<Page<Reference>> {
        let items = tx.heads(&self.after.unwrap_or_default(), HEADS_PER_PAGE)?;
        let last = items.get(HEADS_PER_PAGE as usize - 1);
        Ok(Page { next: last.map(|head| head.id.to_string()), items })
    }
}

/// List the next records of one subject, oldest first. An empty list is the end.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ListRecords {
    pub subject: Subject,
    /// The last generation already seen; 0 to start.
    #[serde(default)]
    pub after: i64,
}

impl Call for ListRecords {
    const PATH: &'static str = "ledger/records";
    const MODE: Mode = Mode::Read;
    const ROLE: Role = Role::Viewer;
    type Reply = Vec<Record>;

    fn handle(self, tx: &Tx, _: &Caller) -> Result<Vec<Record>> {
        tx.records(&self.subject, self.after, RECORDS_PER_PAGE)
    }
}
