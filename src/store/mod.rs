//! The transactional store: ledger, projections and blobs over one SQL database.
//!
//! Writes are totally ordered. Each is a closure that one thread runs inside a savepoint, and
//! those that wait together share a commit (see [`writer`]). Reads run on the caller's thread,
//! against a snapshot.

mod blobs;
mod ledger;
mod projection;
mod schema;
mod sql;
mod sqlite;
mod transaction;
mod writer;

use std::path::Path;
use std::sync::Arc;

pub(crate) use ledger::{Chain, Fold};
pub(crate) use projection::{Page, Projection, Select};
pub(crate) use sql::{Row, params};
pub(crate) use transaction::Tx;
pub(crate) use writer::Pending;

use crate::error::{Error, Result};
use sql::{Connection, Database};
use writer::Writer;

/// A handle on the store; clones share its connections.
#[derive(Clone)]
pub(crate) struct Store(Arc<Shared>);

struct Shared {
    writer: Writer,
    readers: r2d2::Pool<Readers>,
}

impl Store {
    /// Opens a SQLite store, creating or migrating it as needed.
    pub(crate) fn open_file(path: &Path) -> Result<Self> {
        Self::open(Arc::new(sqlite::Sqlite::new(path)))
    }

    fn open(database: Arc<dyn Database>) -> Result<Self> {
        let connection = database.connect()?;
        schema::migrate(&*connection)?;
        let readers = r2d2::Pool::builder()
            .min_idle(Some(0))
            .connection_timeout(std::time::Duration::from_secs(5))
            .error_handler(Box::new(r2d2::NopErrorHandler))
            .build_unchecked(Readers(Arc::clone(&database)));
        Ok(Self(Arc::new(Shared { writer: Writer::start(database, connection)?, readers })))
    }

    /// Queues a write. Its result arrives once it is durable; an `Err` leaves nothing behind.
    pub(crate) fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.0.writer.submit(work)
    }

    /// Reads from one consistent snapshot. This blocks the calling thread.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        let connection = self.0.readers.get().map_err(|cause| {
            Error::unavailable("store_unavailable", format!("cannot reach the store: {cause}"))
        })?;
        connection.begin_read()?;
        let result = Tx::begin(&**connection).and_then(|tx| work(&tx));
        let ended = connection.run("ROLLBACK");
        result.and_then(|value| ended.map(|()| value))
    }
}

struct Readers(Arc<dyn Database>);

impl r2d2::ManageConnection for Readers {
    type Connection = Box<dyn Connection>;
    type Error = Error;

    fn connect(&self) -> Result<Self::Connection> {
        self.0.connect()
    }

    fn is_valid(&self, connection: &mut Self::Connection) -> Result<()> {
        connection.run("")
    }

    fn has_broken(&self, connection: &mut Self::Connection) -> bool {
        connection.is_broken()
    }
}

#[cfg(test)]
impl Store {
    /// A new store in a directory that lasts as long as the guard.
    pub(crate) fn temporary() -> (Self, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        (Self::open_file(&dir.path().join("store.db")).unwrap(), dir)
    }
}

#[cfg(test)]
mod tests;
