//! The store's format, and the migrations that lead to it.

use super::sql::Connection;
use crate::error::{Error, Result};

/// Entry `n` takes a store from format `n` to `n + 1`. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

const FORMAT: i64 = MIGRATIONS.len() as i64;

pub(super) fn migrate(connection: &dyn Connection) -> Result<()> {
    if pending(connection)?.next().is_none() {
        return Ok(());
    }
    connection.begin_write()?;
    // Asked again under the lock: a rival may have migrated meanwhile.
    let migrated = pending(connection)
        .and_then(|mut steps| steps.try_for_each(|(format, step)| connection.migrate(step, format)))
        .and_then(|()| connection.run("COMMIT"));
    if migrated.is_err() {
        let _ = connection.run("ROLLBACK");
    }
    migrated
}

fn pending(connection: &dyn Connection) -> Result<impl Iterator<Item = (i64, &'static str)>> {
    let found = connection.format()?;
    if found > FORMAT {
        let message =
            format!("the store has format {found}, and this sprag knows formats up to {FORMAT}");
        return Err(Error::failed("store_too_new", message)
            .with_hint("upgrade sprag; the store was not touched"));
    }
    Ok((1..).zip(MIGRATIONS.iter().copied()).filter(move |(format, _)| *format > found))
}
