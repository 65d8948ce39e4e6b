//! Looking over the whole fleet, for what has not ended well.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reads::{self, TenantList};
use super::rollouts::up_to_date;
use crate::control::Caller;
use crate::error::Result;
use crate::store::{Page, Projection, Tx, page_size, params};
use crate::tenant::records::{RolloutId, words};
use crate::tenant::rollout::Rollout;
use crate::tenant::status::{OPEN, Operation, OperationStatus, Tenant, TenantRow};

/// The operations in one state that no later one has followed. It reads indexes only.
const LATEST: &str = "FROM projections AS own WHERE kind = $1 AND state = $2 AND NOT EXISTS (
    SELECT 1 FROM projections WHERE kind = $1 AND parent = own.parent AND position > own.position)";

words! {
    /// How a tenant's latest operation stands.
    Unfinished { Failed, Open }
}

/// List the latest operations that have failed, or that are open. A ready tenant can have either.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListUnfinished {
    pub which: Unfinished,
    pub after: Option<String>,
    pub limit: Option<usize>,
}

/// Some of those operations, and how many there are.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct UnfinishedList {
    pub total: usize,
    #[serde(flatten)]
    pub page: Page<Operation>,
}

call!(ListUnfinished, "tenant/unfinished", Read, Viewer => UnfinishedList);

impl ListUnfinished {
    fn decide(self, tx: &Tx, _: &Caller) -> Result<UnfinishedList> {
        let state = match self.which {
            Unfinished::Failed => &OperationStatus::Failed.to_string(),
            Unfinished::Open => OPEN,
        };
        let counted =
            tx.query_one(&format!("SELECT count(*) {LATEST}"), params![Operation::KIND, state])?;
        let total = counted.map_or(Ok(0), |mut row| row.integer())? as usize;
        let (after, limit) = (self.after.unwrap_or_default(), page_size(self.limit));
        let statement = format!("SELECT name {LATEST} AND name > $3 ORDER BY name LIMIT $4");
        let rows =
            tx.query(&statement, params![Operation::KIND, state, &*after, limit as i64 + 1])?;
        let operations =
            rows.into_iter().map(|mut row| reads::operation(tx, &row.text()?.parse()?));
        Ok(UnfinishedList {
            total,
            page: Page::of(operations.collect::<Result<_>>()?, limit, Operation::name),
        })
    }
}

/// List the tenants whose ids start with a prefix, deleted ones too.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FindTenants {
    pub prefix: String,
    pub after: Option<String>,
    pub limit: Option<usize>,
}

call!(FindTenants, "tenant/find", Read, Viewer => TenantList);

impl FindTenants {
    fn decide(self, tx: &Tx, _: &Caller) -> Result<TenantList> {
        let (after, limit) = (self.after.unwrap_or_default(), page_size(self.limit));
        let found = tx.starting_with_after(&self.prefix, &after, limit as i64 + 1)?;
        let Page { items, next } = Page::of(found, limit, Tenant::name);
        Ok(TenantList { tenants: items.into_iter().map(TenantRow::from).collect(), next })
    }
}

/// Show one rollout; null if there is none of that number.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ShowRollout {
    pub id: RolloutId,
}

call!(ShowRollout, "tenant/rollout/show", Read, Viewer => Option<Rollout>);

impl ShowRollout {
    fn decide(self, tx: &Tx, _: &Caller) -> Result<Option<Rollout>> {
        tx.get(&self.id.to_string())?.map(|rollout| up_to_date(tx, rollout)).transpose()
    }
}
