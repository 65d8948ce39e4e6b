//! SQL on a D1 database. A request of several statements is one transaction.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::api::Api;
use crate::error::{Class, Error, Result};
use crate::tenant::blueprint::sql::{Statement, quote_name};
use crate::tenant::provider::{Row, Session, Tracked, column};
use crate::tenant::scope::{Scope, passing};

/// A request has 30 seconds, so only this much SQL is sent together by choice.
const MOST_BYTES_TOGETHER: usize = 90_000;

/// Foreign keys that act on the child's rows when the parent's go.
const CASCADES: &str = "SELECT lower(t.name) AS child, lower(k.\"table\") AS parent
    FROM sqlite_master t, pragma_foreign_key_list(t.name) k
    WHERE t.type = 'table' AND t.name NOT GLOB '_cf_*' AND t.name NOT GLOB 'sqlite_*'
        AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')";

/// Breaks a NOT NULL constraint, and so the transaction, if any foreign key is broken.
const CHECK_KEYS: &str =
    "INSERT INTO _sprag_migrations (name) SELECT NULL FROM pragma_foreign_key_check";

pub(super) struct D1 {
    pub api: Arc<Api>,
    pub path: String,
}

#[derive(Deserialize)]
struct Answer {
    results: Option<Vec<Map<String, Value>>>,
    success: Option<bool>,
}

impl D1 {
    fn request(&self, scope: &Scope, body: &Value) -> Result<Vec<Answer>> {
        let answers: Vec<Answer> = self.api.post(scope, &format!("{}/query", self.path), body)?;
        if answers.is_empty() || answers.iter().any(|answer| answer.success == Some(false)) {
            return Err(passing("cloudflare", "D1 reports that a statement did not succeed"));
        }
        Ok(answers)
    }

    /// D1 cannot turn foreign keys off, so dropping a table, even to rebuild it, deletes or
    /// changes the rows that cascade from it.
    fn refuse_cascades(&mut self, scope: &Scope, dropped: &[&str]) -> Result<()> {
        let order = |table: &str| dropped.iter().position(|each| *each == table);
        for key in self.run(scope, &[CASCADES.into()])?.concat() {
            let (child, parent) = (column(&key, "child"), column(&key, "parent"));
            let Some(parent_at) = order(parent) else { continue };
            let has_rows = format!("SELECT 1 FROM {} LIMIT 1", quote_name(child));
            let child_goes_first = order(child).is_some_and(|child_at| child_at < parent_at);
            if !child_goes_first && !self.run(scope, &[has_rows])?.concat().is_empty() {
                let message =
                    format!("on D1, dropping {parent} would cascade to the rows of {child}");
                return Err(Error::refused("cascade", message).with_hint(format!(
                    "in that file copy {child} aside and drop it first, then restore it; then retry"
                )));
            }
        }
        Ok(())
    }
}

fn dropped_tables<'a>(tracked: &Tracked<'a>) -> Vec<&'a str> {
    tracked.script.statements.iter().filter_map(Statement::dropped_table).collect()
}

impl Session for D1 {
    fn run(&mut self, scope: &Scope, statements: &[String]) -> Result<Vec<Vec<Row>>> {
        let batch: Vec<_> = statements.iter().map(|sql| json!({ "sql": sql })).collect();
        let answers = self.request(scope, &json!({ "batch": batch }))?;
        if answers.len() != statements.len() {
            return Err(passing("bad_reply", "D1 did not answer every statement"));
        }
        let cell = |(name, value)| match value {
            Value::Null => (name, String::new()),
            Value::String(text) => (name, text),
            other => (name, other.to_string()),
        };
        let row = |row: Map<String, Value>| row.into_iter().map(cell).collect();
        let rows = |answer: Answer| answer.results.into_iter().flatten().map(row).collect();
        Ok(answers.into_iter().map(rows).collect())
    }

    /// Joined into one query with no BEGIN, which is how Wrangler gets its rollback.
    fn transact(&mut self, scope: &Scope, statements: &[String]) -> Result<()> {
        self.request(scope, &json!({ "sql": statements.join(";\n") })).map(drop)
    }

    fn apply(&mut self, scope: &Scope, tracked: &Tracked) -> Result<()> {
        let (dropped, mut statements) = (dropped_tables(tracked), tracked.statements(scope));
        if !dropped.is_empty() {
            self.refuse_cascades(scope, &dropped)?;
            // Between the drop and the rename the children have no parent.
            statements.insert(0, "PRAGMA defer_foreign_keys = on".into());
            statements.extend([CHECK_KEYS.into(), "PRAGMA defer_foreign_keys = off".into()]);
        }
        self.transact(scope, &statements).map_err(|error| {
            if !error.to_string().contains("NOT NULL constraint failed: _sprag_migrations") {
                return error;
            }
            Error::failed("foreign_key_violated", "it would leave rows without their parent row")
        })
    }

    fn apply_together(&mut self, scope: &Scope, all: &[Tracked]) -> Result<bool> {
        let statements: Vec<_> = all.iter().flat_map(|tracked| tracked.statements(scope)).collect();
        if statements.iter().map(String::len).sum::<usize>() > MOST_BYTES_TOGETHER
            || all.iter().any(|tracked| !dropped_tables(tracked).is_empty())
        {
            return Ok(false);
        }
        match self.transact(scope, &statements) {
            // All were rolled back. Singly, the good ones commit and the bad one is named.
            Err(error) if error.class() != Class::Unavailable => Ok(false),
            applied => applied.map(|()| true),
        }
    }
}
