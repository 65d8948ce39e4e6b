//! What a controller holds while it decides.

use std::cell::{OnceCell, RefCell};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::epoch::{RESTORATION, Restoration};
use super::keys::Keys;
use super::sql::{Connection, Param, Row, params};
use crate::error::{Context, Error, Result};
use crate::record::{DigestKey, Timestamp};

const CLOCK: &str = "clock";

/// An open transaction, with the one time that its decisions go by.
pub(crate) struct Tx<'a> {
    connection: &'a dyn Connection,
    keys: &'a Keys,
    now: Timestamp,
    restoration: OnceCell<Option<Restoration>>,
    /// After a failed statement SQLite may have rolled back, and would commit the next by itself.
    fault: RefCell<Option<Error>>,
}

impl<'a> Tx<'a> {
    pub(super) fn begin(connection: &'a dyn Connection, keys: &'a Keys) -> Result<Self> {
        let (restoration, fault) = Default::default();
        let tx = Self { connection, keys, now: connection.clock()?, restoration, fault };
        // Time never steps back, or whatever had expired would come to life again.
        let latest = tx.meta(CLOCK)?.unwrap_or_default();
        Ok(Self { now: tx.now.max(latest), ..tx })
    }

    pub(super) fn remember_time(&self) -> Result<()> {
        self.set_meta(CLOCK, &self.now)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    /// Rises when the store is restored from a backup, and may have forgotten things.
    pub(crate) fn epoch(&self) -> Result<i64> {
        Ok(self.meta("epoch")?.unwrap_or(1))
    }

    /// How the present epoch began; `None` in the first.
    pub(crate) fn restoration(&self) -> Result<Option<Restoration>> {
        // Every use of a lease asks, so a group of writes looks it up once.
        match self.restoration.get() {
            Some(known) => Ok(*known),
            None => self.meta(RESTORATION).map(|found| *self.restoration.get_or_init(|| found)),
        }
    }

    pub(super) fn keys(&self) -> &Keys {
        self.keys
    }

    /// The store's secret for keyed digests, made at first use (so only inside a write).
    pub(crate) fn digest_key(&self) -> Result<DigestKey> {
        if let Some(key) = self.meta("digest_key")? {
            return Ok(key);
        }
        let key = DigestKey::generate();
        self.set_meta("digest_key", &key).map(|()| key)
    }

    pub(crate) fn query(&self, statement: &str, params: &[Param]) -> Result<Vec<Row>> {
        if let Some(fault) = &*self.fault.borrow() {
            return Err(fault.clone());
        }
        let rows = self.connection.query(statement, params);
        rows.inspect_err(|fault| *self.fault.borrow_mut() = Some(fault.clone()))
    }

    /// Runs `work`, which fails if any of its statements did, whatever it made of that.
    pub(super) fn run<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let result = work(self);
        self.fault.take().map_or(result, Err)
    }

    pub(crate) fn query_one(&self, statement: &str, params: &[Param]) -> Result<Option<Row>> {
        Ok(self.query(statement, params)?.pop())
    }

    pub(crate) fn execute(&self, statement: &str, params: &[Param]) -> Result<()> {
        self.query(statement, params).map(drop)
    }

    pub(crate) fn meta<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let row = self.query_one("SELECT value FROM meta WHERE name = $1", params![name])?;
        row.map(|mut row| row.json()).transpose()
    }

    pub(crate) fn set_meta(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.execute(
            "INSERT INTO meta (name, value) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            params![name, &*to_json(value)?],
        )
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).or_failed("encode JSON for the store")
}
